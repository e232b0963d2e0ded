import pytest

from fairgpu.errors import BadInput
from fairgpu.importers import records

JOBS = "JobID|User|Partition|Start|End|AllocTRES\n1|ada|gpu|1760000000|1760003600|cpu=4,gres/gpu=2,node=1\n"
SINFO_ALL = """\
AVAIL|TIMELIMIT|HOSTNAMES|STATE|TIMESTAMP|USER|NODES |GRES |NODELIST |PARTITION |PARTITION |STATE |USER |CLUSTER
up|1-00:00:00|g1|idle|Unknown|Unknown|1 |gpu:a100:8 |g1 |gpu* |gpu |idle~ |root(0) |N/A
"""


@pytest.mark.parametrize(
    ("text", "nodes"),
    [
        ("NodeName=g1 Gres=gpu:a100:2(S:0),gpu:a100:2(S:1)\nNodeName=g2 Gres=gpu:a100:4(S:0-1)\n", [("a100", 4)] * 2),
        ("NodeName=g1 Gres=gpu:t4:1(S:0),gpu:a100:4(S:0,1),gpu:t4:1(S:1),gpu_mem:9G\n", [("a100", 4), ("t4", 2)]),
        ('NodeName=g1 Gres="gpu:2,gpu:no_consume:2"\n#NodeName=g2 Gres=gpu:8\n', [("gpu", 4)]),
        (SINFO_ALL, [("a100", 8)]),
        ("sn,cpu_milli,gpu,model\nn0,64000,2,P100\nn1,96000,8,V100\nn2,96000,0,\n", [("v100", 8), ("p100", 2)]),
        ("node_name,gpu_model,gpu_capacity_num\n0,A10,4\n1,A10,2\n", [("a10", 4), ("a10", 2)]),
        ("Host;Owner;GPUs\nDGX 1;vision;8\nDGX 2;nlp;8\nTotal;;16\n", [("gpu", 8)] * 2),
        ("node,socket,gpus\ng1,0,2\ng1,1,2\n", [("gpu", 4)]),
        ("model,count,gpus_per_node\nH100,3,8\n", [("h100", 8)] * 3),
        ("NAME  GPUS\ng1    4\ncpu1  <none>\n", [("gpu", 4)]),
        ("g[1-2] 4 A100\n", [("a100", 4)] * 2),
        ("# ours\ng1 slots=8\ng2 gpu:2(S:0),gpu:2(S:1)\nc1 (null)\n", [("gpu", 8), ("gpu", 4)]),
    ],
)
def test_every_gpu_of_a_list_is_counted(read, text, nodes):
    assert read(JOBS, text).nodes == nodes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("NODELIST GRES\ng1 gpu:a100:2(S:0),gp\n", "line 2: .* is cut off"),
        ("NODELIST GRES\ng1 gpu:a100:2(S:0),gpu:a1\n", "line 2: .* is cut off"),
        ("NODELIST,GRES\ng1,gpu:a100:2,gpu:t4:2\n", "line 2: the row has 3 cells"),
        ("node,gpus\ng1,4\ng1,8\n", "line 3: 'g1' is listed with both 4 and 8"),
        ("node,gpus\ng1,lots\n", "line 2: gpus is 'lots'"),
        ("node,cards\ng1,4\n", "--column gpus=HEADER"),
        ("g1\ng2\n", "give --gpus-per-node"),
    ],
)
def test_refusals(read, text, message):
    with pytest.raises(BadInput, match=message):
        read(JOBS, text)


def test_options_complete_a_list(read):
    assert read(JOBS, "hostname\ng1\ng2\n", gpus_per_node=4).nodes == [("gpu", 4)] * 2
    assert read(JOBS, "box,cards\ng1,4\n", columns={"id": "box", "gpus": "cards"}).nodes == [("gpu", 4)]
    with pytest.raises(BadInput, match=r"no file has a column 'modle' .* Did you mean 'model'"):
        read(JOBS, "node,gpus,model\ng1,4,T4\n", columns={"pool": "modle"})


def test_a_job_whose_type_is_not_listed_is_counted(read):
    assert read(JOBS.replace("gpu=", "gpu:k80="), "g1 4 A100\n").adjusted == {records.OTHER_TYPE: 2}
