"""Any table of jobs with a column that counts GPUs, such as the public Philly, Helios and Acme traces."""

from collections.abc import Mapping
from itertools import islice

from fairgpu.errors import BadInput
from fairgpu.importers.job_rows import JobRows, Row, find_columns
from fairgpu.importers.records import NO_GPUS, Contents, Skip, Source, Tres, for_cell
from fairgpu.importers.sacct import ADVICE
from fairgpu.tables.cells import number_readings
from fairgpu.tables.table import Table
from fairgpu.text import some

_USUAL = {
    "id": "id job_id job jobid_raw",
    "user": "user user_name user_id owner",
    "budget": "budget account vc team project tenant group",
    "submit": "submit submit_time submitted submitted_time submitted_at submission_time arrival arrival_time timestamp",
    "start": "start start_time started started_at",
    "end": "end end_time ended ended_at finish_time finished finished_at",
    "duration": "duration elapsed run_time duration_s duration_seconds run_time_s run_time_seconds elapsed_raw",
    "gpus": "gpus gpu_num num_gpus num_gpu gpu_count n_gpus total_gpus",
    "gpus_per_node": "gpus_per_node",
    "nodes": "nodes node_num num_nodes node_count n_nodes",
    "limit": "limit time_limit time_limit_raw",
    "min_runtime": "min_runtime",
    "pool": "pool gpu_type gpu_model",
    "tag": "tag type",
    "saves": "saves",
}
FIELDS = {field: names.split() for field, names in _USUAL.items()}


def read_job_csv(source: Source, table: Table, chosen: Mapping[str, str]) -> Contents:
    columns = find_columns(table, FIELDS, chosen)
    if "budget" not in columns and (column := _teams(table)) is not None:
        columns["budget"] = column
    if columns.keys() >= {"min_runtime", "nodes", "gpus"} and "gpus" not in chosen:  # the jobs file of a scenario
        columns["gpus_per_node"] = columns.pop("gpus")
    if "gpus_per_node" in chosen and "gpus" not in chosen:
        columns.pop("gpus", None)
    reader = _CsvRows(source, table, columns)
    has = f"Its columns are {', '.join(heading[:30] for heading in table.headings[:30])}"
    if not columns.keys() & {"gpus", "gpus_per_node"}:
        raise BadInput(f"{source.path} has no GPU counts: name their column with --column gpus=HEADER. {has}. {ADVICE}")
    if not reader.has_times:
        needs = "submit and duration, or start and end: name them as in --column duration=HEADER"
        raise BadInput(f"{source.path} does not say when jobs ran. It needs columns for {needs}. {has}")
    mapping = ", ".join(f"{field}={table.headings[columns[field]][:40]}" for field in FIELDS if field in columns)
    total = " Its GPU counts are totals over all of a job's nodes." if "gpus" in columns else ""
    source.assume(f"Its columns are read as {mapping}; --column FIELD=HEADER changes one.{total}")
    if unused := [heading for i, heading in enumerate(table.headings) if heading and i not in columns.values()]:
        source.assume(f"These columns are not used: {some(unused)}.")
    return Contents(runs=reader.runs())


def _teams(table: Table) -> int | None:
    """Finds a `queue` or `cluster` column that names teams. In some traces, `queue` is instead a job's wait."""
    if (queue := table.column("queue")) is not None:
        cells = [cells[queue] for _, cells in islice(table.rows(), 100) if queue < len(cells)]
        if any(cell[:1].isalpha() for cell in cells) and not any(map(number_readings, cells)):
            return queue
    return table.column("cluster") if table.column("user") is None else None


class _CsvRows(JobRows):
    def row(self, cells: list[str]) -> Row:
        cells = self.table.fit(cells)
        return {field: cells[i].strip() for field, i in self.columns.items()}

    def resources(self, row: Row) -> Tres:
        field = "gpus" if "gpus" in row else "gpus_per_node"
        if not row[field]:
            raise BadInput("the count of GPUs is empty")
        nodes, gpus = self.whole(row, "nodes"), self.whole(row, field)
        if not gpus:
            raise Skip(NO_GPUS)
        if field == "gpus_per_node":
            nodes = nodes or 1
            gpus *= nodes
        return Tres(gpus, for_cell(row.get("pool", "")).lower(), nodes)
