"""attempts.csv: one row per attempt and node, with times in seconds."""

from pathlib import Path

from fairgpu.figures.history import History
from fairgpu.tables.cells import text_cell
from fairgpu.units import exact_seconds


def write_attempts(history: History, path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        file.write("job,attempt,node,gpus,start,notice,end,outcome\n")
        for job in history.jobs:
            name = text_cell(job.id)
            for attempt in job.attempts:
                notice = "" if attempt.notice is None else exact_seconds(attempt.notice)
                rest = f"{exact_seconds(attempt.start)},{notice},{exact_seconds(attempt.end)},{attempt.outcome}"
                file.writelines(f"{name},{attempt.number},{node},{job.gpus},{rest}\n" for node in attempt.nodes)
