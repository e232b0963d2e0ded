"""Slurm's accounts, partitions and types of GPU, as this server's budgets and pools."""

import re
from collections.abc import Collection, Mapping

from fairgpu.cli.job_files.sbatch.directives import Directive, Header
from fairgpu.errors import did_you_mean
from fairgpu.names import OWN_JOBS, valid_name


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
    """The type of GPU decides. Otherwise the first of `places` to name any pool does."""
    chosen = _named(gpu_type.value, known) if gpu_type else []
    if gpu_type and not chosen:
        if len(known) > 1:
            hint = did_you_mean(gpu_type.value, sorted(known))
            raise gpu_type.error(f"there is no pool {gpu_type.value[:60]!r}. {hint} A --pool before the script wins")
        header.remark(gpu_type, f"ignoring the type {gpu_type.value[:60]!r}: this server has only one pool of GPUs")
    for place in places:
        named = [pool for word in re.split(r"[,|]", place.value.strip("[]")) for pool in _named(word, known)]
        if not named:
            header.ignore(place, f"it names no pool ({', '.join(sorted(known)[:12])})")
        elif chosen and not set(named) & set(chosen):
            header.ignore(place, f"the job is already in pool {chosen[0]}")
        else:
            chosen = [pool for pool in dict.fromkeys(named) if pool in chosen or not chosen]
    return chosen


def _named(word: str, known: Collection[str]) -> list[str]:
    """`a100` names the pool `A100`, or failing that `NVIDIA-A100-80GB`, but never `a1000`."""

    def spaced(name: str) -> str:
        return f" {re.sub(r'[_.-]+', ' ', valid_name(name.lower()))} "

    same = [pool for pool in sorted(known) if spaced(pool) == spaced(word)]
    return same or [pool for pool in sorted(known) if spaced(word) in spaced(pool)]
