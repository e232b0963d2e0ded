"""attempts.csv: one row per attempt and node, with times in seconds."""

from pathlib import Path

from fairgpu.figures.history import History
from fairgpu.tables.cells import text_cell
from fairgpu.units import SECOND


def write_attempts(history: History, path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        file.write("job,attempt,node,gpus,start,notice,end,outcome\n")
        for job in history.jobs:
            name = text_cell(job.id)
            for a in job.attempts:
                times = f"{seconds(a.start)},{'' if a.notice is None else seconds(a.notice)},{seconds(a.end)}"
                file.writelines(f"{name},{a.number},{node},{job.gpus},{times},{a.outcome}\n" for node in a.nodes)


def seconds(ms: int) -> str:
    whole, part = divmod(ms, SECOND)
    return f"{whole}.{part:03}".rstrip("0") if part else str(whole)
