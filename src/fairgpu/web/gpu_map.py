"""The map of nodes and GPUs. It is drawn once for each snapshot."""

import re
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from markupsafe import Markup

from fairgpu import wire
from fairgpu.charts.svg import element
from fairgpu.text import used_outside
from fairgpu.units import WHOLE, count
from fairgpu.web.snapshot import Holder, Snapshot

_HOLDS = {"protected": "funded and protected", "unprotected": "funded, no longer protected", "spare": "spare work"}


class Tile(NamedTuple):
    node: wire.Node
    label: str
    gpus: Markup


@lru_cache(maxsize=1)
def tiles(snapshot: Snapshot) -> list[Tile]:
    """By pool, then by name as people count: gpu-2 comes before gpu-10."""
    cells: defaultdict[str, dict[int, Markup]] = defaultdict(dict)
    shared: defaultdict[tuple[str, int], list[Holder]] = defaultdict(list)
    for holder in snapshot.holders:
        cell = _held(holder, snapshot)
        for name, devices in holder.slots.items():
            if holder.record.job.request.each.fraction:
                shared[name, devices[0]].append(holder)
            else:
                cells[name] |= dict.fromkeys(devices, cell)
    for (name, device), sharers in shared.items():
        cells[name][device] = _shared(sharers, snapshot)
    nodes = sorted(snapshot.nodes, key=lambda n: (n["pool"], re.sub(r"\d+", lambda d: d[0].zfill(20), n["name"])))
    return [Tile(node, node["name"].partition(".")[0], _row(node, cells[node["name"]])) for node in nodes]


def _held(holder: Holder, snapshot: Snapshot) -> Markup:
    """The queue page has the same links, so the keyboard is spared these."""
    record, request = holder.record, holder.record.job.request
    return element(
        "a",
        element("span", element("b", record.name), request.user),
        href=f"/jobs/{record.job.id}",
        class_=f"gpu {holder.hold}-gpu {snapshot.paint(request.budget)}",
        title=f"Job {record.job.id}: {record.name}\n{request.user}, {request.budget}\n"
        f"{count(request.size, 'GPU')}, {_HOLDS[holder.hold]}",
        tabindex=-1,
    )


def _shared(sharers: list[Holder], snapshot: Snapshot) -> Markup:
    """Side by side, each about as wide as its fraction."""
    slices = (
        element("div", _held(holder, snapshot), class_=f"tenths-{_tenths(holder)}")
        for holder in sorted(sharers, key=lambda holder: holder.record.job.id)
    )
    return element("div", *slices, class_="gpu shared-gpu")


def _tenths(holder: Holder) -> int:
    return min(max((holder.record.job.request.centigpus + 5) * 10 // WHOLE, 1), 9)


def _row(node: wire.Node, held: dict[int, Markup]) -> Markup:
    unheld = [device for device in node["gpu_indices"] if device not in held]
    # A cluster says only how many are taken, so those are drawn last.
    titles = {aside["gpu"]: used_outside(aside["gpu"], aside["users"]) for aside in node["set_aside"]}
    titles = titles or dict.fromkeys(unheld[::-1][: node["taken_gpus"]], "Held outside fairgpu")
    cells = dict.fromkeys(unheld, element("i", class_="gpu"))
    cells |= {device: element("i", class_="gpu taken-gpu", title=title) for device, title in titles.items()}
    return element("div", *(cell for _, cell in sorted((cells | held).items())), class_="gpus", aria_hidden="true")
