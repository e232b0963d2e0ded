"""Any table of jobs that counts their GPUs, such as a public trace or the job table of Slurm's database."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from fairgpu.errors import BadInput
from fairgpu.importers.columns import find_columns, require_headings
from fairgpu.importers.gpu_counts import Tres, gpu_tres_ids, parse_gres, parse_tres, parts_per_gpu
from fairgpu.importers.job_rows import MAX_COUNT, MISSING, JobRows, Row
from fairgpu.importers.records import (
    GUESSED_TRES,
    NEVER_STARTED,
    ONLY_WAITED,
    UNCOUNTED,
    Choices,
    Contents,
    Skip,
    Source,
    for_cell,
)
from fairgpu.importers.sacct import ADVICE, require_gpus
from fairgpu.tables.cells import number_readings
from fairgpu.tables.table import Table, column_name
from fairgpu.text import some
from fairgpu.units import MINUTE

_USUAL = {
    "id": "id job_id job jobid_raw id_job job_number",
    "user": "user user_name user_id owner id_user",
    "budget": "budget account vc team project tenant group organization department namespace app_name",
    "submit": "submit submit_time submitted submitted_time submitted_at submission_time arrival arrival_time timestamp "
    "time_submit creation_time create_time created created_at creation_timestamp queued_at",
    "start": "start start_time started started_at time_start scheduled_time scheduled_at begin begin_time launch_time",
    "end": "end end_time ended ended_at finish_time finished finished_at time_end deletion_time deleted_at finish "
    "completion_time completed_at stop_time",
    "duration": "duration elapsed run_time duration_s duration_seconds run_time_s run_time_seconds elapsed_raw",
    "state": "state status job_state pod_phase phase",
    "gpus": "gpus gpu_num num_gpus num_gpu gpu_count n_gpus n_gpu total_gpus num_gpus_alloc alloc_gpus gpus_alloc "
    "allocated_gpus gpus_allocated req_gpus gpus_req requested_gpus gpus_requested request_gpus",
    "gpus_per_node": "gpus_per_node gpus_per_worker gpu_per_worker gpus_per_replica gpu_request plan_gpu",
    "gpu_fraction": "gpu_fraction gpu_milli gpu_millis milli_gpu milli_gpus",
    "tres": "tres_alloc tres_req",
    "nodes": "nodes node_num num_nodes node_count n_nodes nodes_alloc num_nodes_alloc",
    "limit": "limit time_limit time_limit_raw",
    "min_runtime": "min_runtime",
    "partition": "partition",
    "pool": "pool gpu_type gpu_model gpu_spec",
    "tag": "tag type job_type",
    "saves": "saves",
}
FIELDS = {field: names.split() for field, names in _USUAL.items()}
GPU_FIELDS = ("gpus", "gpus_per_node", "gpu_fraction", "tres")

# These headings can mean other things, so each is used only where the table leaves little doubt.
_NAMES = ["name", "job_name", "pod_name", "pod_id", "instance_sn", "instance_id", "task_id"]
_WORKERS = ["worker_num", "num_workers", "workers", "inst_num", "replicas"]

_RAN = re.compile(r"running|completed?|succe.*|pass|done|finished|terminated|timeout", re.IGNORECASE)
_WAITED = re.compile(r"pending|waiting|queued|held", re.IGNORECASE)


def read_job_csv(source: Source, table: Table, choices: Choices) -> Contents:
    columns = _columns(table, choices)
    reader = _CsvRows(source, table, columns)
    has = f"Its columns are {', '.join(heading[:30] for heading in table.headings[:30])}"
    if not (counts_gpus := columns.keys() & GPU_FIELDS) or not reader.has_times:
        require_headings(f"{source.path} has no", table.headings, choices.columns)
    if not counts_gpus:
        raise BadInput(f"{source.path} has no GPU counts: name their column with --column gpus=HEADER. {has}. {ADVICE}")
    if not reader.has_times:
        needs = "submit and duration, or start and end: name them as in --column duration=HEADER"
        raise BadInput(f"{source.path} does not say when jobs ran. It needs columns for {needs}. {has}")
    _explain(source, table, columns)
    if "tres" not in columns:
        return Contents(runs=reader.runs())
    reader.gpu_ids = gpu_tres_ids(source, _cells(table, columns["tres"]), choices.gpu_tres)
    require_gpus(source, runs := reader.runs())
    if reader.gpu_ids:
        source.assume(f"GPUs are the TRES with id {' or '.join(map(str, sorted(reader.gpu_ids)))}.")
    for run in runs if reader.gpu_ids - choices.gpu_tres else ():
        run.adjust(GUESSED_TRES, run.work)
    return Contents(runs=runs)


def _columns(table: Table, choices: Choices) -> dict[str, int]:
    columns = find_columns(table, FIELDS, choices.columns)
    chosen = find_columns(table, {}, choices.columns)
    if "budget" not in columns and (column := _teams(table, columns)) is not None:
        columns["budget"] = column
    if "id" not in columns and (column := _first(table, _NAMES)) is not None:
        names = list(_cells(table, column))
        if len(set(names)) == len(names):  # Rows that share an id would be joined into one job.
            columns["id"] = column
    if not columns.keys() & GPU_FIELDS and (column := _first(table, ["gpu"])) is not None:
        columns["gpus"] = column
    if columns.keys() >= {"min_runtime", "nodes", "gpus"} and "gpus" not in chosen:  # the jobs file of a scenario
        columns["gpus_per_node"] = columns.pop("gpus")
    counts = [field for field in ("gpus", "gpus_per_node", "tres") if field in columns]
    for field in sorted(counts, key=lambda field: field not in chosen)[1:]:
        del columns[field]
    if "tres" in columns:
        columns.pop("gpu_fraction", None)
    if "gpus_per_node" in columns and "nodes" not in columns and (column := _first(table, _WORKERS)) is not None:
        columns["nodes"] = column
    return columns


def _explain(source: Source, table: Table, columns: dict[str, int]) -> None:
    mapping = ", ".join(f"{field}={table.headings[columns[field]][:40]}" for field in FIELDS if field in columns)
    total = " Its GPU counts are totals over all of a job's nodes." if "gpus" in columns else ""
    source.assume(f"Its columns are read as {mapping}; --column FIELD=HEADER changes one.{total}")
    for heading in (table.headings[columns[field]] for field in GPU_FIELDS if field in columns):
        if (parts := parts_per_gpu(heading)) > 1:
            source.assume(f"In {heading[:40]}, {parts} is one GPU.")
    if unused := [heading for i, heading in enumerate(table.headings) if heading and i not in columns.values()]:
        unused.sort(key=lambda heading: "gpu" not in heading.lower())
        source.assume(f"These columns are not used: {some(unused)}.")


def _first(table: Table, names: list[str]) -> int | None:
    headings = list(map(column_name, table.headings))
    return next((headings.index(name) for name in map(column_name, names) if name in headings), None)


def _cells(table: Table, column: int) -> Iterator[str]:
    return (cells[column] for _, cells in table.rows() if column < len(cells))


def _teams(table: Table, columns: dict[str, int]) -> int | None:
    """Finds a `queue` or `cluster` column that names teams. In some traces, `queue` is instead a job's wait."""
    if (queue := _first(table, ["queue"])) is not None:
        cells = list(islice(_cells(table, queue), 100))
        if any(cell[:1].isalpha() for cell in cells) and not any(map(number_readings, cells)):
            return queue
    return None if "user" in columns else _first(table, ["cluster"])


class _CsvRows(JobRows):
    gpu_ids: frozenset[int] = frozenset()

    def __init__(self, source: Source, table: Table, columns: dict[str, int]) -> None:
        super().__init__(source, table, columns)
        self._amount = lru_cache(maxsize=1000)(self._read_amount)
        if "limit" in columns and _first(table, ["id_job", "time_submit"]) is not None:  # Slurm's database
            self.units[columns["limit"]] = MINUTE

    def row(self, cells: list[str]) -> Row:
        cells = self.table.fit(cells)
        return {field: cells[i].strip() for field, i in self.columns.items()}

    def resources(self, row: Row) -> Tres:
        # A pod may list several types of GPU that it accepts.
        nodes, gpu_type = self.whole(row, "nodes"), for_cell(row.get("pool", "")).lower().partition("|")[0]
        if "tres" in row:
            if row["tres"].lower() in MISSING:
                raise self.without_resources(row)
            tres = parse_tres(row["tres"], self.gpu_ids).held()
            return Tres(tres.gpus, tres.gpu_type or gpu_type, tres.nodes or nodes)
        field = "gpus" if "gpus" in row else "gpus_per_node"
        gpus, part = self._amount(field, row.get(field, "")), self._amount("gpu_fraction", row.get("gpu_fraction", ""))
        if part:  # It is the part of each GPU, unless it is more than one GPU and so must be the total.
            gpus = part if part > 1 or not gpus or gpus < 1 else gpus * part
        elif gpus is None and part is None:
            raise Skip(UNCOUNTED, None)
        if field in row and field == "gpus_per_node" and gpus:
            nodes = nodes or 1
            gpus *= nodes
        return Tres(gpus and round(gpus, 6), "" if gpu_type in MISSING else gpu_type, nodes).held()

    def _read_amount(self, field: str, cell: str) -> float | None:
        if field not in self.columns:
            return None
        heading = self.heading(field)
        if cell.lower() in MISSING:  # Alibaba leaves plan_gpu blank for a task without GPUs.
            return 0 if cell.lower() == "none" or column_name(heading) == "plangpu" else None
        if re.search(r"gpu[:=]", cell):
            return parse_tres(cell).gpus if "=" in cell else parse_gres(cell).total()
        parts = {"m": 1000, "%": 100}.get(cell[-1])  # as in 500m and 50%
        number = self.table.number(cell[:-1].strip() if parts else cell, self.columns[field])
        if number is None or not 0 <= number <= MAX_COUNT:
            raise BadInput(f"{heading} is {cell[:40]!r}, but must be a number of GPUs up to {MAX_COUNT:,}")
        return number / (parts or parts_per_gpu(heading))

    def require_started(self, row: Row, submit: int | None, end: int | None, elapsed: int | None, gpus: float) -> None:
        """Traces leave a start blank both for a job that only waited, and for one that began before they did."""
        state = row.get("state", "")
        if _RAN.fullmatch(state):
            return
        if _WAITED.fullmatch(state) or elapsed == 0:
            raise Skip(NEVER_STARTED)
        if submit is None and ("submit" in row or (end is not None and not state)):
            return
        wait = None if submit is None or end is None else end - submit
        if elapsed and elapsed != wait and not state.lower().startswith("cancel"):
            return
        if wait and wait > 0 and not state:
            raise Skip(ONLY_WAITED, gpus * wait)
        raise Skip(NEVER_STARTED)
