"""The tables that Slurm's `sacct` prints."""

import re
from collections.abc import Iterator, Mapping

from fairgpu.errors import BadInput
from fairgpu.importers.columns import find_columns
from fairgpu.importers.gpu_counts import Tres, parse_tres
from fairgpu.importers.job_rows import JobRows, Row
from fairgpu.importers.printed_table import PrintedTable
from fairgpu.importers.records import NO_GPUS, STEP, Contents, Run, Skip, Source
from fairgpu.tables.table import column_name
from fairgpu.text import some

COLUMNS = "JobID,User,Account,Partition,State,Submit,Start,End,Elapsed,Timelimit,AllocTRES"
COMMAND = f"SLURM_TIME_FORMAT=%s sacct -a -X -P --duplicates -S now-30days -o {COLUMNS} > jobs.txt"
ADVICE = f"To export jobs from Slurm, run:\n  {COMMAND}"

FIELDS = {
    "id": ["JobID", "JobIDRaw"],
    "user": ["User", "UID"],
    "budget": ["Account"],
    "partition": ["Partition"],
    "submit": ["Submit", "Eligible"],
    "start": ["Start"],
    "end": ["End"],
    "duration": ["ElapsedRaw", "Elapsed"],
    "limit": ["Timelimit", "TimelimitRaw"],
    "nodes": ["NNodes", "AllocNodes"],
    "tres": ["AllocTRES", "ReqTRES"],
}
FREE_TEXT = ("jobname", "constraints", "comment", "admincomment", "systemcomment", "submitline", "workdir", "extra")

# What the cells of a column look like, in the order that is assumed of a table without a header.
# A `?` marks a column that may be absent.
_NAME, _TRES = r"[\w.@$-]*", r"([\w/:.-]+=[\w.]+,?)*"
_MOMENT, _CLOCK = r"[0-9]{4}-[0-9T:-]{14}|[0-9]{10}|Unknown|None", r"([0-9]+-)?[0-9]+(:[0-9]{2}){1,2}"
_ID = r"[0-9]+([_+.][\w.%,:+\[\]-]+)?"
_STATES = "BOOT_FAIL|CANCELLED.*|COMPLET.*|DEADLINE|FAILED|NODE_FAIL|OUT_OF_M.*|PENDING|PREEMPTED|REQUEUED|RESIZING"
_ORDER = [
    ("JobID", _ID),
    ("JobIDRaw?", _ID),
    ("JobName?", ".*"),
    ("User", _NAME),
    ("Account", _NAME),
    ("Partition?", r"[\w.,-]*"),
    ("QOS?", _NAME),
    ("State", f"{_STATES}|REVOKED|RUNNING|SUSPENDED|TIMEOUT"),
    ("Submit", _MOMENT),
    ("Start", _MOMENT),
    ("End", _MOMENT),
    ("Elapsed", _CLOCK),
    ("ElapsedRaw?", "[0-9]+"),
    ("Timelimit", f"{_CLOCK}|UNLIMITED|Partition_Limit|INVALID|"),
    ("NNodes?", "[0-9]+K?"),
    ("NodeList?", r"[A-Za-z][\w.,\[\]-]*|None assigned"),
    ("ReqTRES?", _TRES),
    ("AllocTRES", _TRES),
    ("ExitCode?", "[0-9]+:[0-9]+"),
    ("JobName?", ".*"),
]
_SHAPES = {column_name(name): re.compile(shape) for name, shape in _ORDER}


def no_gpu_counts(source: Source, why: str) -> BadInput:
    return BadInput(f"{source.path} has no GPU counts: {why}. {ADVICE}")


def require_gpus(source: Source, runs: list[Run]) -> None:
    if not runs and NO_GPUS in source.skipped:
        why = "no job that ran lists gres/gpu. Slurm records GPUs only from when slurm.conf has"
        raise no_gpu_counts(source, f"{why} AccountingStorageTRES=gres/gpu")


def read_sacct(source: Source, table: PrintedTable, chosen: Mapping[str, str]) -> Contents:
    reader = _SacctRows(source, table, find_columns(table, FIELDS, chosen))
    if "tres" not in reader.columns:
        raise no_gpu_counts(source, "it has no AllocTRES column")
    if "id" not in reader.columns or not reader.has_times:
        raise BadInput(f"{source.path} needs the columns JobID, Submit, Start and End. {ADVICE}")
    try:
        runs = reader.runs()
    except BadInput as error:
        raise BadInput(f"{error}. {ADVICE}") from None
    except _CutOff:
        raise no_gpu_counts(source, "its column of resources is cut off") from None
    require_gpus(source, runs)
    if column_name(reader.heading("tres")) == "reqtres":
        source.assume("It has no AllocTRES column, so each job is taken to have held the GPUs that it asked for.")
    if len({run.id for run in runs}) == len(runs):
        source.assume("No job has two runs in it. Without --duplicates, sacct hides a requeued job's earlier runs.")
    if cut := sorted({name for run in runs for name in (run.user, run.account) if name.endswith("+")}):
        source.assume(f"Names that begin alike are taken as one where sacct cut them off ({some(cut)}): use sacct -P.")
    return Contents(runs=runs)


def name_columns(source: Source, table: PrintedTable, delimiter: str, lines: list[str]) -> None:
    """Names the columns of a table without a header, if its cells fit only one order of columns."""
    rows = [line.split(delimiter) for line in lines]
    if not any(row[-1] for row in rows):  # every row ends with a delimiter
        rows = [row[:-1] for row in rows]
    widths = [len(row) for row in rows]
    width = max(sorted(set(widths)), key=widths.count)
    columns = list(zip(*(row for row in rows if len(row) == width), strict=True))
    orders = [order for order in _orders(columns, _ORDER) if len(set(order)) == len(order)]
    if len({(order.index("User"), order.index("AllocTRES")) for order in orders}) != 1:
        raise BadInput(f"{source.path} has no header, and its cells do not show which column is which. {ADVICE}")
    order = min(orders, key=lambda order: ("Partition" not in order, "JobIDRaw" not in order))
    table.name_columns(delimiter, order)
    user, account = (columns[order.index(name)][0] for name in ("User", "Account"))
    source.assume(
        f"It has no header. Its columns are taken to be {','.join(order)}, "
        f"so that {user[:40]!r} is a user and {account[:40]!r} an account. If not, add a header line."
    )


def _orders(columns: list[tuple[str, ...]], order: list[tuple[str, str]]) -> Iterator[list[str]]:
    if not order:
        if not columns:
            yield []
        return
    name, shape = order[0]
    if columns and all(re.fullmatch(shape, cell.strip()) for cell in columns[0]):
        yield from ([name.rstrip("?"), *rest] for rest in _orders(columns[1:], order[1:]))
    if name.endswith("?"):
        yield from _orders(columns, order[1:])


class _CutOff(Exception):
    """A fixed-width column hides a job's GPUs."""


class _SacctRows(JobRows):
    def __init__(self, source: Source, table: PrintedTable, columns: dict[str, int]) -> None:
        super().__init__(source, table, columns)
        self._mend = table.mend
        names = list(map(column_name, table.headings))
        self._free_text = [names.index(name) for name in FREE_TEXT if name in names]
        # Dates are left out, because they have many spellings.
        checked = ("jobid", "user", "account", "state", "elapsedraw", "nnodes", "reqtres", "alloctres")
        self._shapes = [(i, _SHAPES[name]) for i, name in enumerate(names) if name in checked]

    def _plausible(self, cells: list[str]) -> bool:
        return all(shape.fullmatch(cells[i].strip()) for i, shape in self._shapes)

    def row(self, cells: list[str]) -> Row:
        cells = self._mend(cells, self._free_text, self._plausible)
        if "." in (job_id := cells[self.columns["id"]]) and "[" not in job_id:
            raise Skip(STEP)
        row = {field: cells[i].strip() for field, i in self.columns.items()}
        if row["id"].endswith("+"):  # cut off, so rows that share it need not be one job
            row["id"] = ""
        for field in ("duration", "limit"):
            if row.get(field, "").count(":") == 1:  # Slurm may leave out the hours
                row[field] = f"0:{row[field]}"
        return row

    def resources(self, row: Row) -> Tres:
        text = row["tres"]
        if not text:
            raise self.without_resources(row)
        if text.endswith("+") and "gres/gpu=" not in (text := text.rpartition(",")[0]):
            raise _CutOff
        tres = parse_tres(text).held()
        return tres if tres.nodes else tres._replace(nodes=self.whole(row, "nodes"))
