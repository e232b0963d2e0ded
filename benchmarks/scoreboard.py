"""Every policy on every scenario in a folder, with what each simulation costs.

    python benchmarks/scoreboard.py FOLDER --out DIR [--policy NAME]... [--saves notice|DURATION|never|mixed]

FOLDER holds one subfolder per scenario. Each run's results are kept in DIR/SCENARIO/POLICY. With --saves, every
job saves as it says, and that copy of the scenario is kept in DIR/SCENARIO.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from fairgpu.errors import BadInput
from fairgpu.sim.habits import with_habits
from fairgpu.sim.policies import POLICIES
from fairgpu.sim.scenario import load_scenario
from fairgpu.sim.scenario_writer import write_scenario
from fairgpu.units import SECOND, format_duration

COLUMNS = [
    "Delivered",
    "Worst budget",
    "Occupancy",
    "Goodput",
    "Lost",
    "Median wait",
    "Debug p90",
    "Large served",
    "Stops",
]


def row(scenario: Path, policy: str, out: Path) -> list[str]:
    command = [sys.executable, "-m", "fairgpu", "simulate", str(scenario), "--out", str(out), "--policy", policy]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    summary = json.loads((out / "summary.json").read_text())
    if summary["violations"]:
        sys.exit(f"{policy} broke a rule on {scenario}: {summary['first_violations'][0]}")
    debug, large = summary["wait"].get("debug"), summary["served"].get("large")
    return [
        f"`{policy}`",
        *(f"{summary[key]:.1%}" for key in ("delivered", "delivered_worst", "occupancy", "goodput", "lost")),
        format_duration(summary["wait"]["all"]["p50"] * SECOND),
        format_duration(debug["p90"] * SECOND) if debug else "",
        "" if large is None else f"{large:.1%}",
        f"{summary['preemptions']:,}",
        f"{usage.ru_utime + usage.ru_stime:.0f} s, {usage.ru_maxrss // 1024} MB",
    ]


def copy_with_saves(source: Path, saves: str, out: Path) -> Path:
    try:
        write_scenario(with_habits(load_scenario(source), saves), out / source.name)
    except BadInput as error:
        sys.exit(str(error))
    return out / source.name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--policy", action="append", choices=list(POLICIES))
    parser.add_argument("--saves", metavar="WHEN")
    options = parser.parse_args()
    scenarios = sorted(file.parent for file in options.folder.glob("*/scenario.yaml"))
    if not scenarios:
        parser.error(f"no subfolder of {options.folder} holds a scenario.yaml")
    if options.saves and options.out.resolve() == options.folder.resolve():
        parser.error("--saves would overwrite the scenarios: choose another folder for --out")
    for source in scenarios:
        scenario = copy_with_saves(source, options.saves, options.out) if options.saves else source
        print(f"\n| {scenario.name} | {' | '.join(COLUMNS)} | CPU, memory |\n|---|{'--:|' * (len(COLUMNS) + 1)}")
        for policy in options.policy or POLICIES:
            print(f"| {' | '.join(row(scenario, policy, options.out / scenario.name / policy))} |", flush=True)


if __name__ == "__main__":
    main()
