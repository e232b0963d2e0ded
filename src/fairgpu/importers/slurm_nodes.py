"""A cluster's nodes, from `scontrol show nodes` or `sinfo`."""

import re
from collections.abc import Iterable

from fairgpu.errors import BadInput
from fairgpu.importers.job_rows import find_columns
from fairgpu.importers.printed_table import PrintedTable
from fairgpu.importers.records import Contents, GpuNode, Source
from fairgpu.sim.scenario import MAX_GPUS_PER_NODE, MAX_NODES
from fairgpu.slurm.notation import expand_hosts

FIELDS = {"names": ["NODELIST", "HOSTNAMES"], "gres": ["GRES"], "partitions": ["PARTITION"]}
NODE_NAME = re.compile(r"^[ \t]*NodeName=(\S+)", re.IGNORECASE | re.MULTILINE)

_ADVICE = "Export the nodes with:\n  scontrol show nodes > nodes.txt"
_GPUS = re.compile(r"(?<![^,])gpu(?::([^:,]*))?:([0-9]{1,9})(?![^,])")


def read_scontrol(source: Source, text: str) -> Contents:
    before, *parts = NODE_NAME.split(text)
    entries, line, default = [], before.count("\n") + 1, ""
    for names, record in zip(parts[::2], parts[1::2], strict=True):
        settings = {key.lower(): value for key, value in re.findall(r"\s(Gres|Partitions)=(\S*)", record, re.I)}
        if names == "DEFAULT":  # as slurm.conf has it
            default = settings.get("gres", default)
        else:
            entries.append((line, names, settings.get("gres", default), settings.get("partitions", "")))
        line += record.count("\n")
    return _nodes(source, entries)


def read_sinfo(source: Source, table: PrintedTable) -> Contents:
    columns = find_columns(table, FIELDS, {})
    if not columns.keys() >= {"names", "gres"}:
        raise BadInput(f"{source.path} needs the columns NODELIST and GRES. {_ADVICE}")
    entries = []
    for line, cells in table.rows():
        if len(cells) <= max(columns.values()):
            raise source.error(line, f"the row has too few cells. {_ADVICE}")
        row = {field: cells[i].strip() for field, i in columns.items()}
        entries.append((line, row["names"], row["gres"], row.get("partitions", "")))
    return _nodes(source, entries)


def _nodes(source: Source, entries: Iterable[tuple[int, str, str, str]]) -> Contents:
    """A node is listed once for each of its partitions. One with two types of GPU becomes a node of each."""
    nodes: dict[tuple[str, str], GpuNode] = {}
    for line, names, gres, partitions in entries:
        found = _GPUS.findall(re.sub(r"\([^()]*\)", "", gres.lower()))  # without the sockets, as in (S:0-1)
        if not (sizes := {gpu_type: int(gpus) for gpu_type, gpus in found if int(gpus)}):
            if "gpu" in gres.lower() and not found:
                raise source.error(line, f"{gres[:60]!r} has no count of GPUs, or is cut off. {_ADVICE}")
            source.skip(line, "a node without GPUs")
            continue
        if max(sizes.values()) > MAX_GPUS_PER_NODE:
            raise source.error(line, f"a node has more than the limit of {MAX_GPUS_PER_NODE:,} GPUs")
        try:
            hosts = expand_hosts(names)
        except ValueError:
            problem = f"{names[:60]!r} is not a list of nodes, is cut off, or has more nodes than the limit"
            raise source.error(line, f"{problem}. {_ADVICE}") from None
        for name in hosts:
            for gpu_type, gpus in sizes.items():
                node = nodes.setdefault((name, gpu_type), GpuNode(name, gpu_type, gpus, set()))
                node.partitions.update(partitions.replace("*", "").split(","))
        if len(nodes) > MAX_NODES:
            raise source.error(line, f"there are more nodes than the limit of {MAX_NODES:,}")
    if not nodes:
        raise BadInput(f"{source.path} has no node with GPUs in its Gres: use --nodes and --gpus-per-node instead")
    return Contents(nodes=list(nodes.values()))
