"""A cluster's nodes, from `scontrol show nodes`, `sinfo`, or a plain list."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fairgpu.errors import BadInput
from fairgpu.importers import job_csv
from fairgpu.importers.columns import find_columns, is_totals
from fairgpu.importers.gpu_counts import parse_gres
from fairgpu.importers.job_rows import MISSING
from fairgpu.importers.printed_table import PrintedTable
from fairgpu.importers.records import TOTALS, Contents, GpuNode, Source, for_cell
from fairgpu.sim.scenario import MAX_GPUS_PER_NODE, MAX_NODES
from fairgpu.slurm.notation import expand_hosts
from fairgpu.tables.table import column_name

HOSTS = ["nodelist", "hostnames", "hostname", "node", "node_name", "node_id", "host", "machine", "server", "sn"]
_CAPACITY = ["gpu_capacity", "gpu_capacity_num", "cap_gpu", "nvidia.com/gpu", "gpu"]
FIELDS = {
    "id": [*HOSTS, "name"],
    "gres": ["gres"],
    "gpus": ["gpus_per_node", *job_csv.FIELDS["gpus"], *_CAPACITY],
    "pool": ["gpu_type", "gpu_model", "gpu_name", "gpu_product", "model", "pool", "type"],
    "nodes": ["nodes", "count", "num_nodes", "node_count"],
    "partition": ["partition", "partitions"],
    "socket": ["socket", "numa", "numa_node"],
}
NODE_NAME = re.compile(r"^[ \t]*NodeName=(\S+)", re.IGNORECASE | re.MULTILINE)

_ADVICE = "Export the nodes with:\n  scontrol show nodes > nodes.txt"
_BARE = re.compile(
    r"(?P<names>[A-Za-z](?:[\w.-]|\[[0-9,-]+\])*)"
    r"(?:[\s,;|]+(?:(?P<gres>gpu:\S+|\(null\))"
    r"|(?:slots=|gpus=)?(?P<gpus>[0-9]{1,9})(?:[\s,;|]+(?P<pool>[A-Za-z][\w -]*))?))?"
)


class _Entry(NamedTuple):
    line: int
    names: str
    sizes: Mapping[str, int]  # by type of GPU; a size of 0 is one that the list does not give
    partitions: str = ""
    socket: str = ""  # A node's rows for different sockets add up.
    copies: int = 1  # how many nodes a single name stands for


def read_scontrol(source: Source, text: str) -> Contents:
    before, *parts = NODE_NAME.split(re.sub(r"(?<!\S)#.*", "", text))  # slurm.conf may have comments
    entries, line, default = [], before.count("\n") + 1, ""
    for names, record in zip(parts[::2], parts[1::2], strict=True):
        settings = {key.lower(): value for key, value in re.findall(r'\s(Gres|Partitions)="?([^\s"]*)', record, re.I)}
        if names.upper() == "DEFAULT":  # as slurm.conf has it
            default = settings.get("gres", default)
        else:
            sizes = _gres(source, line, settings.get("gres", default))
            entries.append(_Entry(line, names, sizes, settings.get("partitions", "")))
        line += record.count("\n")
    return _nodes(source, entries)


def is_bare_list(text: str) -> bool:
    """Whether each line is a node's name, perhaps with its GPUs, as in `gpu01 8` or a hostfile."""
    lines = _bare_lines(text).values()
    return bool(lines) and all(_BARE.fullmatch(line) and re.search("[0-9]", line) for line in lines)


def read_bare_list(source: Source, text: str) -> Contents:
    entries = []
    for line, content in _bare_lines(text).items():
        if not (match := _BARE.fullmatch(content)):
            raise source.error(line, "this is not a node's name and its number of GPUs, as in: gpu01 8")
        sizes = {"": 0}
        if match["gres"] or match["gpus"]:
            sizes = _gres(source, line, match["gres"] or f"gpu:{match['pool'] or ''}:{match['gpus']}")
        entries.append(_Entry(line, match["names"], sizes))
    return _nodes(source, entries)


def _bare_lines(text: str) -> dict[int, str]:
    lines = enumerate((line.partition("#")[0].strip() for line in text.split("\n")), 1)
    headings = set(map(column_name, FIELDS["id"]))
    return {number: line for number, line in lines if line and column_name(line) not in headings}


def read_node_table(source: Source, table: PrintedTable, chosen: Mapping[str, str]) -> Contents:
    chosen = {"gpus" if field == "gpus_per_node" else field: heading for field, heading in chosen.items()}
    columns = find_columns(table, FIELDS, {field: chosen[field] for field in chosen.keys() & FIELDS})
    if "gres" in columns:  # sinfo spells out every node, so its count of them adds nothing
        columns = {field: columns[field] for field in ("id", "gres", "partition") if field in columns}
    elif "gpus" in columns:
        mapping = ", ".join(f"{field}={table.headings[i][:40]}" for field, i in columns.items())
        source.assume(f"Its columns are read as {mapping}, with the GPUs of one node in each row.")
    if not (columns.keys() & {"id", "nodes"} and columns.keys() & {"gres", "gpus"}):
        needs = "the columns NODELIST and GRES, or others named as in --column id=HEADER --column gpus=HEADER"
        raise BadInput(f"{source.path} needs {needs}. {_ADVICE}")
    entries = []
    for line, cells in table.rows():
        if is_totals(cells):
            source.skipped[TOTALS].add(line, 0)
            continue
        try:
            entries.append(_table_entry(table, columns, line, cells))
        except BadInput as error:
            raise source.error(line, f"{error}. {_ADVICE}") from None
    return _nodes(source, entries)


def _table_entry(table: PrintedTable, columns: dict[str, int], line: int, cells: list[str]) -> _Entry:
    def whole(field: str) -> int:
        number = 0 if row[field].lower() in {*MISSING, "<none>"} else table.number(row[field], columns[field])
        if number is None or not 0 <= number <= MAX_NODES or number % 1:
            heading = table.headings[columns[field]][:40]
            raise BadInput(f"{heading} is {row[field][:40]!r}, but must be a whole number up to {MAX_NODES:,}")
        return int(number)

    if len(cells) <= max(i for field, i in columns.items() if field in ("id", "gres", "gpus")):
        raise BadInput("the row has too few cells")
    cells = table.fit([cell.strip() for cell in cells]) if table.is_csv else cells
    row = {field: cells[i].strip() if i < len(cells) else "" for field, i in columns.items()}
    if "gpu:" in (gres := row.get("gres", row.get("gpus", ""))) or "gres" in row:
        sizes = parse_gres(gres)
    else:
        gpu_type = for_cell(row.get("pool", "")).lower()
        sizes = +Counter({"" if gpu_type in MISSING else gpu_type: whole("gpus")})
    names = re.sub(r"(?<!,)\s+", "_", row.get("id", "")) or f"line-{line}"
    copies = whole("nodes") if row.get("nodes") else 1
    return _Entry(line, names, sizes, row.get("partition", ""), row.get("socket", ""), copies)


def _gres(source: Source, line: int, text: str) -> Counter[str]:
    try:
        return parse_gres(text)
    except BadInput as error:
        raise source.error(line, f"{error}. {_ADVICE}") from None


def _hosts(source: Source, entry: _Entry) -> list[str]:
    try:
        hosts = expand_hosts(entry.names)
    except ValueError:
        problem = f"{entry.names[:60]!r} is not a list of nodes, is cut off, or has more nodes than the limit"
        raise source.error(entry.line, f"{problem}. {_ADVICE}") from None
    return [f"{hosts[0]}/{i}" for i in range(entry.copies)] if len(hosts) == 1 != entry.copies else hosts


def _nodes(source: Source, entries: Iterable[_Entry]) -> Contents:
    """A node is listed once for each of its partitions. One with two types of GPU becomes a node of each."""
    nodes: dict[tuple[str, str], GpuNode] = {}
    seen: dict[tuple[str, str, str], int] = {}
    for entry in entries:
        if not entry.sizes:
            source.skipped["a node without GPUs"].add(entry.line, 0)
            continue
        for name in _hosts(source, entry):
            for gpu_type, gpus in entry.sizes.items():
                node = nodes.setdefault((name, gpu_type), GpuNode(name, gpu_type, 0, set()))
                if (key := (name, gpu_type, entry.socket)) not in seen:
                    node.gpus += gpus
                elif not entry.partitions:
                    source.assume("A node that is listed twice counts once.")
                if seen.setdefault(key, gpus) != gpus:
                    problem = f"{name[:60]!r} is listed with both {seen[key]} and {gpus} GPUs: keep one row for it"
                    raise source.error(entry.line, problem)
                if node.gpus > MAX_GPUS_PER_NODE:
                    raise source.error(entry.line, f"a node has more than the limit of {MAX_GPUS_PER_NODE:,} GPUs")
                node.partitions.update(entry.partitions.replace("*", "").split(","))
        if len(nodes) > MAX_NODES:
            raise source.error(entry.line, f"there are more nodes than the limit of {MAX_NODES:,}")
    if not nodes:
        raise BadInput(f"{source.path} has no node with GPUs: use --nodes and --gpus-per-node instead")
    return Contents(nodes=list(nodes.values()))
