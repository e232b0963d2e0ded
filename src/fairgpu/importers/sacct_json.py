"""`sacct --json`. Slurm 22.05 writes bare values; later releases wrap some as {set, infinite, number}."""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from fairgpu.errors import BadInput
from fairgpu.importers.gpu_counts import parse_tres
from fairgpu.importers.job_rows import collect, time_held
from fairgpu.importers.records import (
    NEVER_STARTED,
    ZONED,
    Contents,
    Run,
    Skip,
    Source,
    for_cell,
    label,
)
from fairgpu.importers.sacct import ADVICE, require_gpus
from fairgpu.units import MINUTE, SECOND

NO_VALUE = 0xFFFFFFFE  # and above it, Slurm's "infinite"

_JOBS = re.compile(r'"jobs"\s*:\s*\[\s*')
_GAP = re.compile(r"\s*,?\s*")


def read_sacct_json(source: Source, text: str) -> Contents:
    if not _JOBS.search(text):
        raise BadInput(f"{source.path} is JSON without a list of 'jobs', so it is not from sacct --json. {ADVICE}")
    source.clock = ZONED
    runs = collect(source, _jobs(source, text), partial(_run, source))
    require_gpus(source, runs)
    return Contents(runs=runs)


def _jobs(source: Source, text: str) -> Iterator[tuple[int, Any]]:
    """Decodes one job at a time, which saves memory and gives each its line number. Exports may be concatenated."""
    decoder, at, line, counted = json.JSONDecoder(), 0, 1, 0
    while opening := _JOBS.search(text, at):
        at = opening.end()
        while not text.startswith("]", at):
            line, counted = line + text.count("\n", counted, at), at
            try:
                job, end = decoder.raw_decode(text, at)
            except (ValueError, RecursionError) as error:
                problem = "the JSON is cut off, damaged or nested too deeply: export it again"
                raise source.error(getattr(error, "lineno", line), problem) from None
            yield line, job
            at = gap.end() if (gap := _GAP.match(text, end)) else end


def _run(source: Source, line: int, job: Any) -> Run:
    try:
        return _read_run(source, line, job)
    except (AttributeError, KeyError, TypeError):
        raise BadInput("the job lacks the job_id, time and tres that sacct --json gives each") from None


def _read_run(source: Source, line: int, job: dict[str, Any]) -> Run:
    times, allocated = job["time"], job["tres"]["allocated"]
    submit, start, end = ((_number(times.get(key)) or 0) * SECOND or None for key in ("submission", "start", "end"))
    if start is None or not allocated:
        raise Skip(NEVER_STARTED)
    tres = parse_tres(",".join(map(_entry, allocated))).held()
    gpus = tres.gpus or 0
    elapsed, limit = _number(times.get("elapsed")), _number(times.get("limit"))
    array, association = job.get("array") or {}, job.get("association") or {}
    task = _number(array.get("task_id")) if _number(array.get("job_id")) else None
    user, account = (label(job.get(key) or association.get(key) or "") for key in ("user", "account"))
    return Run(
        source,
        line,
        id=for_cell(str(job["job_id"])) if task is None else f"{_number(array['job_id'])}_{task}",
        user=user,
        account=account,
        submit=submit or start,
        start=start,
        duration=time_held(start, end, None if elapsed is None else elapsed * SECOND, gpus),
        gpus=gpus,
        nodes=tres.nodes or _number(job.get("allocation_nodes")) or 0,
        gpu_type=tres.gpu_type,
        partition=label(job.get("partition") or ""),
        limit=limit * MINUTE if limit else None,
        running=end is None,
    )


def _entry(resource: dict[str, Any]) -> str:
    kind = "/".join(filter(None, [resource["type"], resource.get("name")]))
    return f"{kind}={_number(resource.get('count')) or 0}"


def _number(value: Any) -> int | None:
    if isinstance(value, dict):
        value = value.get("number") if value.get("set", True) and not value.get("infinite") else None
    if isinstance(value, str) and value.isdecimal() and len(value) < 20:
        value = int(value)
    return int(value) if value is not None and 0 <= value < NO_VALUE else None
