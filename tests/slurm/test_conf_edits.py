"""Editing slurm.conf, and the files that `fairgpu slurm configure` writes. No Slurm is needed."""

import os
from pathlib import Path

import pytest

from fairgpu.config import load_config
from fairgpu.errors import BadInput, FairgpuError
from fairgpu.executors.slurm.records import Cluster, Gres, Partition, SlurmNode
from fairgpu.executors.slurm.setup import advice, bare, conf_edits, conf_file, controller
from fairgpu.executors.slurm.setup.conf_file import Conf

TWIN = "PartitionName=a-fairgpu Nodes=n[1-2] State=DOWN Alternate=a"
FILES = {
    "plain": "ClusterName=x\nPartitionName=a Nodes=n[1-2]\nPartitionName=b Nodes=n3\n",
    "no last line break": "ClusterName=x\nPartitionName=a Nodes=n[1-2]",
    "state": "PartitionName=a State=UP Nodes=n[1-2] Default=YES\n",
    "letter case": "partitionname=A Nodes=n3\nPARTITIONNAME=a Nodes=n[1-2] state=up hidden=yes\n",
    "crlf": "ClusterName=x\r\nPartitionName=a Nodes=n[1-2]\r\n\r\n",
    "comments": "#PartitionName=a Nodes=old\n\tPartitionName=a Nodes=n[1-2]  # State=DRAIN, caf\udce9 \\\nKillWait=3\n",
    "continued": "PartitionName=a \\ # why\n  Nodes=n[1\\\n-2] \\\r\n  Alternate=b\nKillWait=3\n",
    "spaces and quotes": 'PartitionName = "a" Nodes=n[1-2] State = UP\n',
    "defaults": "PartitionName=default MaxTime=1\nPartitionName=a Nodes=n[1-2]\nPartitionName=DEFAULT MaxTime=2\n",
    "appends": "PartitionName=a Nodes=n[1-2]\nJobFileAppend=1\n",
    "truncates": "jobfileappend=0 # ours\nPartitionName=a Nodes=n[1-2]\n",
}


def conf_of(text):
    return Conf(Path("/slurm.conf"), {Path("/slurm.conf"): text})


def text_of(conf):
    return conf.texts[conf.main]


def governed(conf, name="a"):
    return conf_edits.with_appending(conf_edits.with_gate(conf, name), name)


def released(conf, name="a"):
    return conf_edits.without_appending(conf_edits.without_gate(conf, name, keep_twin=False))


@pytest.mark.parametrize("text", FILES.values(), ids=FILES)
def test_the_gate_goes_in_once_and_comes_out_without_a_trace(text):
    old = conf_of(text)
    new = governed(old)
    assert TWIN in text_of(new).splitlines() and new.partitions["a"].state == "DOWN"
    assert new.partitions["a-fairgpu"].inherited == old.partitions["a"].inherited
    assert new.last_with("jobfileappend").find("jobfileappend").value == "1"
    assert all(new.partitions[name].values == old.partitions[name].values for name in old.partitions.keys() - {"a"})
    assert text_of(governed(new)) == text_of(new)
    assert text_of(released(new)) == text

    kept = conf_edits.without_gate(new, "a", keep_twin=True)
    assert {each.state for each in kept.partitions.values()} == {"UP"}
    assert "alternate" not in kept.partitions["a-fairgpu"].values
    assert text_of(released(kept)) == text == text_of(released(governed(kept)))


def test_the_twin_has_every_limit_but_is_neither_the_default_nor_hidden():
    conf = conf_of(
        'PartitionName=DEFAULT Hidden=YES\nPartitionName=a Nodes=ALL Default=YES QOS=q TRESBillingWeights="CPU=1"'
    )
    assert conf_edits.twin_line(conf, "a") == (
        'PartitionName=a-fairgpu Nodes=ALL QOS=q TRESBillingWeights="CPU=1" Hidden=NO State=DOWN Alternate=a'
    )


@pytest.mark.parametrize("text", ["PartitionName=a State=DRAIN", "PartitionName=DEFAULT State=DOWN\nPartitionName=a"])
def test_a_partition_that_was_closed_is_released_open(text):
    assert released(governed(conf_of(text))).partitions["a"].state == "UP"


def test_the_twin_follows_a_change_of_limits_and_lines_by_hand_are_accepted():
    changed = conf_of(text_of(governed(conf_of(FILES["state"]))).replace("Default=YES", "Default=YES MaxTime=5"))
    assert not conf_edits.has_gate(changed, "a")
    assert governed(changed).partitions["a-fairgpu"].values["maxtime"] == "5"
    assert text_of(released(governed(changed))) == FILES["state"].replace("YES", "YES MaxTime=5")

    by_hand = conf_of(f"PartitionName=a state=down Nodes=n[1-2]\nJobFileAppend=1\n{TWIN}\n")
    assert not governed(by_hand).changed_from(by_hand)
    assert text_of(released(by_hand)) == "PartitionName=a state=UP Nodes=n[1-2]\nJobFileAppend=1\n"


def test_two_partitions_are_released_in_either_order():
    both = governed(governed(conf_of(FILES["plain"])), "b")
    for first, second in ("ab", "ba"):
        one = conf_edits.without_gate(both, first, keep_twin=False)
        assert conf_edits.has_gate(one, second) and one.last_with("jobfileappend")
        assert text_of(released(one, second)) == FILES["plain"]


def test_only_the_included_file_changes_and_it_keeps_its_link_owner_and_mode(tmp_path):
    main, link, real = tmp_path / "slurm.conf", tmp_path / "lab.conf", tmp_path / "real"
    main.write_text("ClusterName=Lab\nPartitionName=DEFAULT MaxTime=5\ninclude %c.conf # ours\n")
    real.write_bytes(b"# caf\xe9\nPartitionName=a Nodes=n[1-2]\n")
    real.chmod(0o640)
    os.chown(real, owner := os.geteuid() or 4321, -1)
    link.symlink_to(real)
    old = Conf(main)
    new = governed(old)
    conf_file.save(new, old)
    assert new.changed_from(old) == [real] and link.is_symlink() and len(list(tmp_path.iterdir())) == 3
    assert (real.stat().st_uid, real.stat().st_mode & 0o777) == (owner, 0o640)
    assert real.read_bytes().startswith(b"# caf\xe9\n") and Conf(main).partitions["a-fairgpu"].values["maxtime"] == "5"

    real.write_text("PartitionName=b\n")
    with pytest.raises(FairgpuError, match="has changed meanwhile"):
        conf_file.save(old, new)
    with pytest.raises(FairgpuError, match="no line for the partition a"):
        governed(Conf(main))
    real.write_text("Include slurm.conf\n")
    with pytest.raises(BadInput, match="includes itself"):
        Conf(main)


@pytest.mark.parametrize(
    ("header", "managed"),
    [("# Ansible managed", True), ("## Managed by Puppet", True), ("# generated by configurator.html", False)],
)
def test_a_file_that_a_tool_writes_is_recognised(header, managed):
    assert conf_of(f"#\n{header}\n").is_managed(Path("/slurm.conf")) == managed


def cluster_of(config=(), **states):
    nodes = {
        "n1": SlurmNode("n1", frozenset(), 1, 1, gres=(Gres("gpu", None, 1),)),
        "n2": SlurmNode("n2", frozenset(), 1, 1),
    }
    partitions = {
        name: Partition(name, state, frozenset({"n2"} if name == "cpu" else nodes)) for name, state in states.items()
    }
    return Cluster({}, nodes, partitions, config=dict(config))


def test_a_reconfigure_may_neither_delete_nor_open_another_partition():
    def harm(config=(), **states):
        return controller.harm_of_reconfiguring(cluster_of(config, **states), conf_of(FILES["plain"]), ("a", ""))

    assert "delete the partition c" in harm(c="UP") and "open the partition b" in harm(b="DOWN")
    assert not harm(a="DOWN", b="UP") and not harm({"ReconfigFlags": "KeepPartState"}, b="DOWN")


def test_advice_names_the_open_partitions_on_the_same_gpus_and_keeps_the_sites_own_parameters():
    cluster = cluster_of({"PreemptType": "preempt/qos"}, a="UP", debug="UP", cpu="UP", shut="DOWN")
    (way,), (preempting,) = advice.ways_round(cluster, "a", []), advice.preemption(cluster, "a", [])
    assert "debug also reaches the GPUs of n1," in way.message and "a job in debug may" in preempting.message
    (slow,) = advice.latency({"SchedulerParameters": "bf_continue,defer,batch_sched_delay=9"})
    assert "`SchedulerParameters=bf_continue,batch_sched_delay=0,sched_min_interval=0`" in slow.remedy


def test_the_files_for_bare_servers_replace_nothing_unasked_and_keep_their_key(tmp_path):
    bare.write(tmp_path, bare.texts("head", "lab", "gpu"), overwrite=False)
    key, conf = tmp_path / bare.KEY, tmp_path / "etc/slurm/slurm.conf"
    secret = key.read_bytes()
    assert len(secret) == 1024 and key.stat().st_mode & 0o777 == 0o600
    assert list(Conf(conf).partitions) == ["gpu"] and load_config(tmp_path / "etc/fairgpu.yaml").budgets
    assert set(bare.write(tmp_path, bare.texts("head", "lab", "gpu"), overwrite=False).values()) == {"unchanged"}

    with pytest.raises(BadInput, match=r"nothing was written.*slurm\.conf"):
        bare.write(tmp_path, bare.texts("head", "lab", "h100"), overwrite=False)
    assert list(Conf(conf).partitions) == ["gpu"]
    bare.write(tmp_path, bare.texts("head", "lab", "h100"), overwrite=True)
    (copy,) = conf.parent.glob("slurm.conf.before-*")
    assert [list(Conf(each).partitions) for each in (conf, copy)] == [["h100"], ["gpu"]] and key.read_bytes() == secret
