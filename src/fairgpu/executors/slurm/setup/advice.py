"""The settings of Slurm that weaken governing. They are the site's own decisions, so fairgpu only points them out."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from fairgpu.executors.slurm.records import TWIN_SUFFIX, Cluster, twin_of
from fairgpu.executors.slurm.setup.controller import Config
from fairgpu.slurm.notation import compress_hosts

_PROMPT = ("batch_sched_delay=0", "sched_min_interval=0")


class Advice(NamedTuple):
    message: str
    remedy: str


def is_set(config: Config, key: str) -> bool:
    return config.get(key, "none").rpartition("/")[2].lower() not in ("none", "(null)", "off", "no", "0", "")


def ways_round(cluster: Cluster, name: str, governed: Collection[str]) -> Iterator[Advice]:
    for other, nodes in _open_beside(cluster, name, governed).items():
        yield Advice(
            f"The partition {other} also reaches the GPUs of {nodes}, so its jobs start without waiting for their "
            "turn. They are charged to their budgets, but fairgpu never stops them.",
            f"Run `fairgpu slurm govern {other}`, or take those nodes out of it in slurm.conf.",
        )


def preemption(cluster: Cluster, name: str, governed: Collection[str]) -> Iterator[Advice]:
    if not is_set(cluster.config, "PreemptType"):
        return
    others = ", ".join(_open_beside(cluster, name, governed))
    if others:
        yield Advice(
            f"Slurm's own preemption is on ({cluster.config['PreemptType']}), so a job in {others} may stop one of "
            f"{name} within its minimum runtime.",
            f"Govern {others} too, or set `PreemptType=preempt/none` and `PreemptMode=OFF` in slurm.conf.",
        )


def latency(config: Config) -> Iterator[Advice]:
    given = config["SchedulerParameters"].split(",") if is_set(config, "SchedulerParameters") else []
    slow = ("batch_sched_delay", "sched_min_interval", "defer", "defer_batch")
    others = [each for each in given if each.partition("=")[0].lower() not in slow]
    if {each.lower() for each in given if each not in others} != set(_PROMPT):
        yield Advice(
            "Slurm's scheduler may wait seconds before it starts a job that fairgpu has let through.",
            f"Set `SchedulerParameters={','.join([*others, *_PROMPT])}` in slurm.conf.",
        )


def submit_plugins(config: Config, name: str) -> Iterator[Advice]:
    if is_set(config, "JobSubmitPlugins"):
        yield Advice(
            f"The site's JobSubmitPlugins ({config['JobSubmitPlugins']}) also see each move of a job to "
            f"{twin_of(name)}, and can refuse it.",
            f"Check that they treat {twin_of(name)} as they treat {name}.",
        )


def _open_beside(cluster: Cluster, name: str, governed: Collection[str]) -> dict[str, str]:
    """Map each partition in which Slurm starts users' jobs on this one's GPUs to those nodes."""
    ours = {node for node in cluster.partitions[name].nodes if node in cluster.nodes}
    with_gpus = {node for node in ours if any(gres.name == "gpu" for gres in cluster.nodes[node].gres)}
    return {
        other.name: compress_hosts(sorted(shared), sort=True)
        for other in cluster.partitions.values()
        if other.name not in (name, twin_of(name), *governed)
        and (other.state == "UP" or (other.state == "DRAIN" and not other.name.endswith(TWIN_SUFFIX)))
        and other.settings.get("RootOnly") != "YES"
        and (shared := with_gpus & other.nodes)
    }
