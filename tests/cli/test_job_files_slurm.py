"""Which jobs run as under Slurm, what they are told of it, and which are refused for what their commands need."""

# ruff: noqa: C408

import re
from pathlib import Path

import pytest

from fairgpu.client import sources
from fairgpu.errors import BadInput
from fairgpu.slurm import directives
from tests.cli.test_job_files import in_a_folder, read, script  # noqa: F401


def slurm(lines, flags=""):
    found = script(lines, *flags.split())["slurm"]
    del found["submit_host"]
    return found


@pytest.mark.parametrize(
    ("lines", "flags", "wanted"),
    [
        ("--gres=gpu:2", "", {}),
        ("-G h100:4 --gpus-per-task=1", "", dict(gpus="h100:4", gpus_per_task="1", ntasks=4)),
        ("--gres=gpu:2 --ntasks-per-gpu=2", "", dict(ntasks=4, ntasks_per_gpu=2)),
        ("-N2 --ntasks-per-node=2 --mem=2G", "", dict(ntasks=4, ntasks_per_node=2, mem=2048)),
        ("-N1 -B 2:1", "", dict(ntasks=2)),
        ("--exclusive -G1 --mem=0", "", dict(gpus="1")),
        ("-n32 --gres=gpu", "", dict(ntasks=32, overcommit=True)),
        ("--tres-bind=gres/gpu:single:1", "", dict(gpu_bind="single:1")),
        ("-A vision -p h100 -q high", "", dict(account="vision", partition="h100", qos="high")),
        ("-e e -i i --open-mode=a", "", dict(error="e", input="i", open_mode="append")),
        ("--export=NONE", "", dict(export="NONE")),
        ("--export=A=secret,B", "", dict(export="A,B")),
        ("--export=ALL,A=1", "", {}),
        ("--signal=B:USR1@90", "", dict(warning=90, warn_script=True)),
        ("--signal=R:USR1", "", dict(warning=60, warn_script=False)),
        ("-G4 --gpus-per-task=1", "--gpus 2", dict(gpus="2", gpus_per_task="1", ntasks=2)),
        ("-n2 --gpus-per-task=2 --gpus-per-node=4", "--gpus 1", dict(ntasks=2, gpus_per_node="1")),
        ("-G4", "--gpus 0", {}),
        ("-n2 -c8 --mem-per-cpu=1G", "--cpus 4 --memory 1G", dict(ntasks=2, cpus_per_task=2, mem=1024)),
        ("-n8 --ntasks-per-node=4", "--nodes 1", dict(ntasks=4, ntasks_per_node=4)),
        ("-A vision -p h100", "--budget b --pool p", {}),
    ],
)
def test_what_the_job_is_told(lines, flags, wanted):
    assert slurm(lines, flags) == wanted


def test_a_script_that_moves_is_told_where_it_came_from(tmp_path):
    assert slurm("-D sub") == {"submit_dir": str(tmp_path)}


def test_variables_win_over_directives_but_not_over_flags(monkeypatch):
    for name, value in dict(TIMELIMIT="5", GPUS="2", NO_REQUEUE="yes", EXCLUSIVE="user").items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    with pytest.raises(BadInput, match=r"^SBATCH_EXCLUSIVE: --exclusive"):
        script("-G1")
    monkeypatch.delenv("SBATCH_EXCLUSIVE")
    options = script("-G1 -t9 --requeue", "--timeout", "1m")
    assert (options["gpus"], options["timeout"], options["requeue"]) == (2, 60, False)
    assert read("sh", "job.sh")["gpus"] is None


@pytest.mark.parametrize("name", sorted(directives.REFUSED.keys() - {"no-kill"}))
def test_an_option_that_cannot_be_kept_is_refused(name):
    with pytest.raises(BadInput, match=rf"^job\.sh, line 2: --{name}: "):
        script(f"--{name}=1")


def test_only_options_of_sbatch_are_passed_over():
    assert directives.HARMLESS.keys() | directives.REFUSED.keys() <= directives._TAKES.keys()


@pytest.mark.parametrize(
    ("words", "text", "wanted"),
    [
        (["./run"], "rm -r scratch/$SLURM_JOB_ID", True),
        (["bash", "-x", "run"], "srun python train.py", True),
        (["numactl", "./run"], "rm -r scratch/$SLURM_JOB_ID", True),
        (["numactl", "./run"], "true", False),
        (["taskset", "-c", "0", "./run"], "rm -r scratch/$SLURM_JOB_ID", True),
        (["nice", "-n", "5", "./run"], "rm -r scratch/$SLURM_JOB_ID", True),
        (["taskset", "-c", "0", "./run"], "python plain.py --data lib/paths --out ./lib", False),
        (["./run"], "xvfb-run ./tidy", True),
        (["./run"], "numactl --membind 0 -- ./tidy", True),
        (["./run"], "taskset -c 0 lib/sweep", True),
        (["./run"], "ls lib/paths; . lib/paths", True),
        pytest.param(["./run"], "".join(f"ls data/{n}\n" for n in range(2000)) + ". lib/paths", True, id="many"),
        pytest.param(["./run", *(f"data/{n}" for n in range(2000))], "true", False, id="glob"),
        (["./run"], "tar cf code.tar lib/template", False),
        (["python", "plain.py", "--record", "lib/template"], "", False),
        (["./run"], "chmod +x lib/*; taskset -c 0 lib/inner", True),
        (["./run"], ". lib/paths\nls lib/paths", True),
        (["./tidy"], "", True),
        (["tcsh", "tidy"], "", True),
        (["env", "A=1", "bash", "run"], "#SBATCH -G2\npython train.py", True),
        (["./run"], 'source "$(dirname "$0")/lib/paths"', True),
        (["./run"], "cd lib && true\nbash lib/outer.sh", True),
        (["sh", "-c", ". lib/paths; true"], "", True),
        (["sh", "-c", "echo $SLURM_JOB_ID"], "", True),
        (["srun", "hostname"], "", True),
        (["./run"], "python train.py", True),
        (["./run"], "python -u outer.py", True),
        (["./run"], "torchrun -m package.main", True),
        (["./run"], "python plain.py --config=settings.yaml", True),
        (["./run"], "python $PROGRAM", True),
        (["./run"], 'for each in "$SITE"/*; do . "$each"; done', True),
        (["./run"], "source $SITE/.bashrc", True),
        (["./run"], "cd /opt/site; source .bashrc", True),
        (["./run"], "source /only/in/the/image", True),
        (["./run"], 'eval "$(site-settings)"', True),
        (["./run"], "make clean", True),
        (["bash", "-lc", "true"], "", True),
        (["./run"], "# It once used srun and $SLURM_JOB_ID.\npython plain.py --out new.json $1", False),
        (["./run"], "/usr/bin/python3 -m torch.distributed.run plain.py", False),
        (["sh", "-c", "python train.py; exec $0"], "", False),
        (["./run"], "source .bashrc; ./run; cp lib/outer.sh .", False),
        (["python", "train.py"], "", False),
        (["python", "sbatch/train.py"], "", False),
    ],
)
def test_only_a_job_that_may_read_slurms_variables_gets_them(words, text, wanted):
    Path("lib").mkdir()
    Path("lib/paths").write_text("work=/scratch/${SLURM_JOB_ID}\n")
    Path("lib/outer.sh").write_text(". $HERE/paths\n")
    Path("lib/sweep").write_text("#!/usr/bin/env python3\nimport train\n")
    Path("lib/inner").write_text("#!/bin/sh\nrm -r scratch/$SLURM_JOB_ID\n")
    Path("lib/template").write_text("#!/bin/sh\n#SBATCH -N2\nstate=$(sacct -j 1)\n")
    Path(".bashrc").write_text("alias q='squeue --me'\n")
    Path("train.py").write_text("print(os.environ.get('SLURM_JOB_ID'))\n")
    Path("plain.py").write_text("import os, plain\nfrom lib import nothing\n")
    Path("outer.py").write_text("def main():\n    from package.deep import work\n")
    Path("package/deep").mkdir(parents=True)
    Path("package/deep/work.py").write_text("import os, train as t\n")
    Path("settings.yaml").write_text("work: /scratch/${oc.env:SLURM_JOB_ID,''}\n")
    Path("tidy").write_text("#!/bin/tcsh\nrm -r scratch/$SLURM_JOB_ID\n")
    Path("tidy").chmod(0o755)
    Path("run").write_text(f"#!/bin/bash\n{text}\n")
    Path("run").chmod(0o755)
    options = read(*words)
    assert ("slurm" in options, options["gpus"], options["output"], "script" in options) == (wanted, None, None, False)


@pytest.mark.parametrize(
    ("body", "line"),
    [
        ("srun torchrun train.py", 3),
        ("true\ntime /usr/bin/mpirun -np 2 ./a.out", 4),
        ('launch="srun -l"\n$launch torchrun train.py', 3),
        ("python train.py", 2),
        ("echo torchrun  # torchrun", 2),
        ("torchrun --standalone train.py", 2),
        ("torchrun --nnodes 2 --node_rank=0 train.py", 2),
    ],
)
def test_several_nodes_are_never_imitated(body, line):
    with pytest.raises(BadInput, match=rf"^job\.sh, line {line}: .*2 nodes.*bare `torchrun"):
        script("-N2", body=body)


def test_several_nodes_are_accepted_where_each_is_meant_to_run_the_script():
    assert script("-N2", body="echo no srun here\nuv run python -m torch.distributed.run train.py")["nodes"] == 2
    assert script("-N2", "--nodes", "3", body="python train.py")["nodes"] == 3
    with pytest.raises(BadInput, match=r"^the command: the job has 2 nodes, and srun"):
        read("--nodes", "2", "sh", "-c", "srun hostname")


@pytest.mark.parametrize(
    ("body", "line", "message"),
    [
        ("sbcast a /tmp/a", 3, "no sbcast"),
        ("cat <<END\n$x\nEND\nA=1 time srun -n2 \\\n  --task-prolog=x a", 6, "--task-prolog"),
        ("echo 'a\nb' \"$(scontrol update job=1 TimeLimit=9)\"", 4, "cannot `update`"),
        ("while squeue --me | grep -q R; do sleep 1; done", 3, "only its own job"),
        ("trap 'scontrol requeuehold 1' USR1", 3, "requeuehold"),
        ("bash -c 'true\nsalloc'", 4, "no salloc"),
        ("n=`sinfo -h | wc -l`", 3, "what sinfo reports"),
        ("sacct -j 1 | tail -1 > usage", 3, "what sacct reports"),
        ("sacct -n | xargs rm", 3, "what sacct reports"),
        ("sacct | grep -q COMPLETED && rm data", 3, "what sacct reports"),
        ("set -eo pipefail; sacct | tail -1", 3, "what sacct reports"),
        ("exec > >(tee log)\nsqueue --me", 4, "only its own job"),
        ("squeue --me | tail -1", 3, "only its own job"),
        ('echo "SLURM_JOBTMP=$SLURM_JOBTMP"\nrm -r $SLURM_JOBTMP/*', 4, "is not set here"),
        ('# export SLURM_JOBTMP=/tmp; [ -n "$SLURM_JOBTMP" ]\nrm -r $SLURM_JOBTMP/*', 4, "is not set here"),
        ("export SLURM_JOBTMP=$SLURM_JOBTMP", 3, "is not set here"),
        ("rm -r -v $SLURM_JOBTMP/*", 3, "is not set here"),
        ("[ -n $SLURM_JOBTMP ] && rm -r $SLURM_JOBTMP/*", 3, "is not set here"),
        ('[ -d "$SLURM_JOBTMP/data" ] || cp -r data $SLURM_JOBTMP/', 3, "is not set here"),
        ("mkdir $SLURM_NTASKS_PER_CORE", 3, "is not set here"),
        ("true\nrm -r $SLURM_JOBTMP/*", 4, "--env SLURM_JOBTMP=VALUE"),
    ],
)
def test_a_command_that_would_give_another_result_is_refused(body, line, message):
    with pytest.raises(BadInput, match=rf"^job\.sh, line {line}: .*{re.escape(message)}"):
        script("--ntasks-per-core=1", body=body)


@pytest.mark.parametrize(
    "body",
    [
        "# salloc\ntrue # it's not sbcast\necho salloc \"a; sbcast\" 'b | salloc' ${#x} $((1 << 2))\ntrue",
        "cat > next.sh <<-'END'\nsalloc\n\tEND",
        "case $1 in\nsalloc) true ;;\nesac",
        'sbcast() { cp "$@"; }\nsbcast a b',
        "SLURM_JOBTMP=$(mktemp -d); rm -r $SLURM_JOBTMP ${SLURM_SCRATCH:-work}",
        'if [ -n "$SLURM_JOBTMP" ]; then cd $SLURM_JOBTMP; fi',
        'if [ -d "$SLURM_JOBTMP" ] || [[ -n $SLURM_SCRATCH ]]; then cd $SLURM_JOBTMP; fi',
        ": ${SLURM_JOBTMP:=/tmp}; export SLURM_SCRATCH=${SLURM_SCRATCH:-work}; ls $SLURM_JOBTMP $SLURM_SCRATCH",
        "rm -r $SLURM_TMPDIR/*",
        "command -v salloc >/dev/null",
        "squeue -u $USER; scontrol update JobId=$SLURM_JOB_ID Comment=$URL",
        "srun --cpu_bind=v --accel-bind=gn python train.py",
        "seff $SLURM_JOB_ID; sacct 2>/dev/null | tail -1; sstat > usage || true",
        "srun $OPTIONS -n $N python train.py --prolog x",
        "scontrol show hostnames $SLURM_JOB_NODELIST > hosts",
        "echo $SLURM_NTASKS_PER_CORE; mkdir ${SLURM_NTASKS_PER_CORE:-1} $SLURM_THREADS_PER_CORE $SLURM_MINE",
    ],
)
def test_what_only_looks_unsupported_is_accepted(body):
    assert script("--ntasks-per-core=1", body=body)["script"].endswith(f"{body}\n")


@pytest.mark.parametrize("count", ["", "-n $SLURM_NTASKS"])
def test_mpi_ranks_are_refused_when_the_directives_count_them(count):
    with pytest.raises(BadInput, match=r"line 3: .*cannot join MPI ranks"):
        script("-n2", body=f"srun --mpi=pmix {count} ./solve")
    assert script("-n2", body="srun --mpi=pmix -n1 ./solve")["slurm"]["ntasks"] == 2


def test_a_word_too_long_for_a_path_is_not_looked_for():
    assert sources.paths("a/" * 3000, ".", sources.Source("job.sh", "")) == []


def test_a_sites_variable_may_be_given():
    assert script("-G1", "--env", "SLURM_JOBTMP=/work", body="ls $SLURM_JOBTMP")["env"] == ("SLURM_JOBTMP=/work",)


def test_without_directives_the_flag_for_output_still_appends():
    assert read("--output", "log", "sh", "-c", "srun true")["slurm"]["open_mode"] == "append"


@pytest.mark.parametrize("name", sorted(directives._TAKES))
def test_no_option_is_dropped_in_silence(name, capsys):
    """Each is refused, remarked on, or changes the job. A few say only how sbatch itself prints, or are the default."""
    value = {"signal": "USR1", "chdir": "sub", "export": "NONE"}.get(name, "2")
    plain, said = script("-N1 -G1"), capsys.readouterr().err
    try:
        options = script(f"-N1 -G1 --{name}" + f"={value}" * (directives._TAKES[name] == "="))
    except BadInput as error:
        assert str(error).startswith("job.sh, line 2: ")
        return
    is_noticed = {**options, "script": ""} != {**plain, "script": ""} or capsys.readouterr().err != said
    assert is_noticed != (name in ("parsable", "quiet", "verbose", "ignore-pbs", "oversubscribe", "requeue", "tmp"))
