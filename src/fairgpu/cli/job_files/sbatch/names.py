"""Slurm's accounts, partitions, nodes and types of GPU, as this server's budgets and pools."""

import re
from collections.abc import Collection, Mapping

from fairgpu.cli.job_files.sbatch import values
from fairgpu.cli.job_files.sbatch.directives import Directive, Header
from fairgpu.errors import did_you_mean
from fairgpu.names import OWN_JOBS, valid_name
from fairgpu.wire import Node


def budget(header: Header, account: Directive, is_leaf: Mapping[str, bool]) -> str | None:
    """By its path or its last name, as `fairgpu import` would have written them."""
    wanted = "/".join(valid_name(part) for part in account.value.lower().strip("/").split("/"))
    found = [path for path in is_leaf if path.lower() == wanted]
    found = found or [path for path in is_leaf if path.lower().endswith(f"/{wanted}")]
    if len(found) > 1:
        raise account.error(f"{account.value[:60]!r} could be {', '.join(found[:12])}: give the whole path")
    if found:
        return own if (own := f"{found[0]}/{OWN_JOBS}") in is_leaf else found[0]
    leaves = [path for path, leaf in is_leaf.items() if leaf]
    if len(leaves) > 1:
        hint = did_you_mean(account.value, leaves)
        raise account.error(f"there is no budget {account.value[:60]!r}. {hint} A --budget before the script wins")
    header.ignore(account, "no budget has that name, and there is only one")
    return None


def pools(header: Header, gpu_type: Directive | None, places: list[Directive], known: Collection[str]) -> list[str]:
    """Each option narrows the choice. A name that fits no pool is refused, unless only one is left to choose."""
    chosen: list[str] = []
    unknown = []
    for line in filter(None, (gpu_type, *places)):
        named = _pools_in(line, known)
        if not named:
            unknown.append(line)
        elif not (chosen := [pool for pool in named if pool in (chosen or known)]):
            raise line.error(f"pool {named[0]} is ruled out by the type of GPU or by --constraint: change one of them")
    for line in unknown:
        # A partition often stands for a length of queue, and then the job's other options name its hardware.
        if len(known) > 1 and not (chosen and line.name == "partition"):
            hint = did_you_mean(line.value, sorted(known))
            raise line.error(f"there is no pool {line.value[:60]!r}. {hint} A --pool before the script wins")
        why = "the job's pool is already chosen" if chosen else "this server has only one pool of GPUs"
        if line is gpu_type:
            header.remark(line, f"ignoring the type {line.value[:60]!r}: {why}")
        else:
            header.ignore(line, why)
    return chosen


def pools_of_hosts(header: Header, line: Directive, nodes: list[Node], chosen: list[str], is_fixed: bool) -> list[str]:
    """A job chooses pools and not nodes, so --nodelist and --exclude can be kept only if they name whole pools."""
    hosts = set(line.read(values.hosts))
    pools = chosen or sorted({node["pool"] for node in nodes})
    named = {node["name"] for node in nodes if {node["name"], node["name"].partition(".")[0]} & hosts}
    if line.name == "nodelist" and len(named) < len(hosts):
        raise line.error("it names a node that is not in `fairgpu node list`: correct it, or remove it")
    barred = {node["pool"] for node in nodes if (node["name"] in named) == (line.name == "exclude")}
    if barred.isdisjoint(pools):
        header.ignore(line, "it rules out no node that the job could get")
        return chosen
    if is_fixed or barred.issuperset(pools):
        raise line.error(
            "a job chooses pools, and every pool that it could get has a node that this rules out: remove it"
        )
    return [pool for pool in pools if pool not in barred]


def _pools_in(line: Directive, known: Collection[str]) -> list[str]:
    """Any of a list of partitions will do. In a constraint `|` means any, and `&` or a comma means all."""
    found = []
    for choice in re.sub(r"[][()]|\*[0-9]+", "", line.value).split("," if line.name == "partition" else "|"):
        first, *rest = (_named(word, known) for word in re.split("[&,]", choice))
        found += [pool for pool in first if all(pool in others for others in rest)]
    return list(dict.fromkeys(found))


def _named(word: str, known: Collection[str]) -> list[str]:
    """`a100` names the pool `A100`, or failing that `NVIDIA-A100-80GB`, but never `a1000`."""

    def spaced(name: str) -> str:
        return f" {re.sub(r'[_.-]+', ' ', valid_name(name.lower()))} "

    same = [pool for pool in sorted(known) if spaced(pool) == spaced(word)]
    return same or [pool for pool in sorted(known) if spaced(word) in spaced(pool)]
