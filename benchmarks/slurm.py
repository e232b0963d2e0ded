"""A real Slurm and fairgpu, back to back, by one method. benchmarks/README.md describes it.

    python3 benchmarks/slurm.py [PHASE...] [--only slurm|fairgpu] [--size 0.1] [--venv DIR]

It needs root on Debian 12, where it installs Slurm's packages if they are missing, and takes about 6 minutes. fairgpu
is installed from this checkout into a temporary environment. TMPDIR chooses the disk that both write to.
"""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from side_by_side.tools import sh, tidy_up_if_terminated

HERE = Path(__file__).resolve().parent
LOCAL_SLURM = HERE.parent / "tests" / "support" / "local-slurm"
PHASES = ("start", "victim", "array", "loop", "queue")
TIME, RATE = "time", "rate"
ROWS = {
    "submit": ("Submission to start: `sbatch`, `fairgpu submit`", TIME),
    "run": ("Submission to start: `srun`, `fairgpu run`", TIME),
    "victim": ("Submission to start, when a victim must stop", TIME),
    "array": ("Short jobs, as an array on 8 GPUs", RATE),
    "loop": ("Short jobs, from a shell loop", RATE),
    "one client": ("Submissions by one client: `sbatch`, Python", RATE),
    "four clients": ("Submissions by four clients", RATE),
    "pass": ("A planning pass, with {queued:,} queued", TIME),
    "listing": ("`squeue`, `fairgpu queue`, with {queued:,} queued", TIME),
}
# Both schedulers copy the submitter's environment, so both get this one, of about 3 kB.
ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin", "LANG": "C.UTF-8"} | {f"SETTING_{n}": f"/opt/{n:058}" for n in range(40)}

Figures = dict[str, float]


def main() -> None:
    options = parse()
    tidy_up_if_terminated()
    print(machine(), flush=True)
    found: dict[str, Figures] = {"slurm": {}, "fairgpu": {}}
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        work.chmod(0o755)  # munge insists
        venv = options.venv.absolute() if options.venv else install(work / "venv")
        for name in [options.only] if options.only else found:
            command = [venv / "bin/python", "-m", "side_by_side.phases", name, str(options.size), *options.phases]
            with (slurm if name == "slurm" else fairgpu)(work / name) as wrapper:
                found[name] = measure(name, [*wrapper, *command])
    print_table(found["slurm"], found["fairgpu"], round(10_000 * options.size))


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("phases", nargs="*", default=PHASES, metavar="PHASE", help=f"of {', '.join(PHASES)}")
    parser.add_argument("--only", choices=["slurm", "fairgpu"])
    parser.add_argument("--size", type=float, default=1, help="scales the numbers of runs and jobs")
    parser.add_argument("--venv", type=Path, metavar="DIR", help="use the fairgpu that is installed there")
    options = parser.parse_args()
    if unknown := set(options.phases) - set(PHASES):
        parser.error(f"there is no phase {min(unknown)!r}: choose from {', '.join(PHASES)}")
    if not 0 < options.size <= 4:
        parser.error("--size must be above 0, and at most 4")
    if options.venv and not (options.venv / "bin/fairgpu").exists():
        parser.error(f"fairgpu is not installed in {options.venv}")
    if options.only != "fairgpu" and os.geteuid():
        parser.error("Slurm needs root: use sudo, or --only fairgpu")
    return options


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    disk = sh("df", "--output=fstype", tempfile.gettempdir()).split()[-1]
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, {memory:.0f} GiB, "
        f"{disk}, Python {platform.python_version()}, load {os.getloadavg()[0]:.1f}"
    )


def install(venv: Path) -> Path:
    """As users do. An editable install would lack compiled files, and search more folders."""
    sh(sys.executable, "-m", "venv", venv)
    sh(venv / "bin/pip", "install", "-c", HERE.parent / "constraints.txt", HERE.parent)
    return venv


@contextmanager
def slurm(folder: Path) -> Iterator[list[object]]:
    """Yields the words that run a command in the cluster."""
    try:
        sh(LOCAL_SLURM, "up", folder)
        print(sh(LOCAL_SLURM, "run", folder, "sinfo", "--version").strip(), flush=True)
        yield [LOCAL_SLURM, "run", folder]
    finally:
        sh(LOCAL_SLURM, "down", folder)


@contextmanager
def fairgpu(folder: Path) -> Iterator[list[object]]:
    folder.mkdir()
    yield ["env", "--chdir", folder, f"FAIRGPU_HOME={folder}/state"]


def measure(name: str, command: list[object]) -> Figures:
    os.sync()  # so that neither waits for what came before it to reach the disk
    figures, loads = {}, []
    words = [str(word) for word in command]
    process = subprocess.Popen(words, env=ENVIRONMENT | {"PYTHONPATH": str(HERE)}, stdout=subprocess.PIPE)
    try:
        for line in map(json.loads, process.stdout):
            figures[line["figure"]] = line["value"]
            loads.append(line["load"])
            print(f"  {name}, {line['figure']}: {line['value']:.4g}", file=sys.stderr)
    finally:
        process.wait()  # it needs its folder in order to tidy up
    if process.returncode:
        sys.exit(f"The measurement of {name} failed.")
    print(f"Load average with {name}: {min(loads):.1f} to {max(loads):.1f}", flush=True)
    return figures


def print_table(theirs: Figures, ours: Figures, queued: int) -> None:
    print("\n| Times are medians, with the p90 in brackets | Slurm | fairgpu | fairgpu is |\n|---|--:|--:|--:|")
    for figure, (title, kind) in ROWS.items():
        if figure in theirs or figure in ours:
            both = figure in theirs and figure in ours
            cells = [cell(theirs, figure, kind), cell(ours, figure, kind)]
            verdict = ratio(theirs[figure], ours[figure], kind) if both else ""
            print(f"| {title.format(queued=queued)} | {' | '.join(cells)} | {verdict} |")


def cell(figures: Figures, figure: str, kind: str) -> str:
    if (value := figures.get(figure)) is None:
        return ""
    if kind == RATE:
        return f"{number(value)} a second"
    p90 = figures.get(f"{figure} p90")
    return f"{number(value * 1000)} ms" + (f" ({number(p90 * 1000)})" if p90 else "")


def ratio(theirs: float, ours: float, kind: str) -> str:
    lead = ours / theirs if kind == RATE else theirs / ours
    return f"{lead:.1f} times as fast" if lead >= 1 else f"{1 / lead:.1f} times as slow"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 20 else f"{value:.1f}"


if __name__ == "__main__":
    main()
