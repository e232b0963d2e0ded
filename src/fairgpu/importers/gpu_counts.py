"""Amounts of GPUs, as traces and Slurm write them."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from fairgpu.errors import BadInput
from fairgpu.importers.records import NO_GPUS, SHARED, Skip, Source
from fairgpu.tables.table import column_name
from fairgpu.text import some

NODE_TRES, FIRST_SITE_TRES = 4, 1001  # Slurm fixes the low ids, and numbers a site's own resources as it meets them.
MOST_LIKELY_GPUS = 16  # on one node; a resource that comes in larger numbers is not guessed to be GPUs

_GPU_ENTRY = re.compile(r"gpu(?::(?!no_consume)([^:()]*))?(?::no_consume)?[:=]([0-9]{1,9})")


class Tres(NamedTuple):
    """What fairgpu uses of a Slurm TRES list, such as `cpu=2,gres/gpu:h100=6,gres/gpu=6,node=2`."""

    gpus: float | None  # on all nodes together; None if not mentioned
    gpu_type: str
    nodes: int
    shared: bool = False  # whether it has shards or MPS

    def held(self) -> "Tres":
        """Raises Skip unless it has GPUs."""
        if not self.gpus:
            raise Skip(SHARED, None) if self.shared else Skip(NO_GPUS)
        return self


@lru_cache(maxsize=100_000)
def parse_tres(text: str, gpu_ids: frozenset[int] = frozenset()) -> Tres:
    """Slurm's database writes ids in place of names, as in `1=2,4=2,1001=6`. `gpu_ids` are those of GPUs."""
    counts, shared = dict[str, int](), False
    names = {str(NODE_TRES): "node"} | dict.fromkeys(map(str, gpu_ids), "gres/gpu")
    for entry in filter(None, text.lower().replace(" ", "").split(",")):
        name, equals, number = entry.partition("=")
        name = names.get(name, name)
        wanted = name in ("node", "gres/gpu") or name.startswith("gres/gpu:")
        if not equals or (wanted and not (number.isdecimal() and len(number) < 8)):
            raise BadInput(f"{entry[:60]!r} is not a resource with a count, as in gres/gpu=2")
        if wanted:
            counts[name] = max(int(number), counts.get(name, 0))
        shared |= name.partition(":")[0] in ("gres/shard", "gres/mps") and number != "0"
    # An entry with a type counts the same GPUs as the entry without one.
    typed = {name.partition(":")[2]: number for name, number in counts.items() if ":" in name}
    gpus = counts.get("gres/gpu", sum(typed.values()) if typed else None)
    return Tres(gpus, max(typed, key=typed.__getitem__, default=""), counts.get("node", 0), shared)


def gpu_tres_ids(source: Source, cells: Iterable[str], named: frozenset[int]) -> frozenset[int]:
    """The ids of GPUs in a column of TRES: those that the user named, or else the site's only one."""
    most: dict[int, float] = {}  # on one node, by id
    for cell in set(cells):
        counts = {int(id): int(n) for id, n in re.findall(r"(?<![^, ])([0-9]{1,9}) *= *([0-9]{1,20})", cell)}
        for id, number in counts.items():
            if id >= FIRST_SITE_TRES and number:
                most[id] = max(most.get(id, 0), number / (counts.get(NODE_TRES) or 1))
    if not most or named & most.keys():
        return named
    if not named and len(most) == 1 and max(most.values()) <= MOST_LIKELY_GPUS:
        return frozenset(most)
    found = some([f"{id} (up to {most[id]:,.0f} on a node)" for id in sorted(most)])
    raise BadInput(
        f"{source.path} gives resources by their TRES ids, and has {found}. Name each id that counts GPUs, as in "
        f"--gpu-tres {min(most)}. `sacctmgr show tres` lists the ids"
    )


def parse_gres(text: str) -> Counter[str]:
    """The GPUs of each type in a list such as `gpu:a100:2(S:0),gpu:a100:2(S:1),shard:8`."""
    found: Counter[str] = Counter()
    entries = re.sub(r"\([^()]*\)|gres[/:]", "", text.lower()).split(",")
    for entry in map(str.strip, entries):
        if match := _GPU_ENTRY.fullmatch(entry):
            found[match[1] or ""] += int(match[2])
        elif re.match(r"gpu\b|gp?\+?$", entry) or (not entry and len(entries) > 1):
            raise BadInput(f"{text[:60]!r} has no count of GPUs, or is cut off")
    return +found


def parts_per_gpu(heading: str) -> int:
    """How many of a column's units make one GPU. Alibaba's `plan_gpu` is a percentage."""
    name = column_name(heading)
    if "milli" in name:
        return 1000
    return 100 if "%" in heading or re.search(r"percent|pct|^plangpu$", name) else 1
