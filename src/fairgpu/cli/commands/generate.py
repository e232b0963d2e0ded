"""`fairgpu generate`."""

import math
import shlex
from collections import Counter
from pathlib import Path

import click

from fairgpu.cli.params import HABITS, json_option
from fairgpu.cli.table import print_table
from fairgpu.cli.text import exit_if_json, paragraph, say
from fairgpu.errors import BadInput
from fairgpu.units import HOUR, count


@click.command(context_settings={"show_default": True})
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="Folder for the scenario.")
@click.option("--seed", type=click.IntRange(min=0), default=1, metavar="N", help="The same seed gives the same files.")
@click.option("--gpus", type=click.IntRange(1, 16_384), default=128, metavar="N", help="Total GPUs, 8 to a node.")
@click.option("--days", type=click.IntRange(1, 730), default=28, metavar="N", help="How long jobs keep coming.")
@click.option(
    "--load", type=click.FloatRange(0.01, 10), default=1.2, metavar="X", help="Demand as a multiple of capacity."
)
@click.option("--saves", type=HABITS, default="mixed", help="When jobs save: notice, a duration, never, or mixed.")
@json_option
def generate(out: Path, seed: int, gpus: int, days: int, load: float, saves: str) -> None:
    """Make up a scenario, if you have no history to replay.

    It has budgets, users, daily cycles, bursts, failing nodes, people who sit on idle GPUs, and people who mark every
    job as urgent. As in a real lab, many of its jobs save their work seldom or never.

    \b
    Examples:
      fairgpu generate --out lab
      fairgpu generate --out busy --gpus 512 --load 1.5 --seed 7
      fairgpu generate --out careful --saves notice
    """
    from fairgpu.sim import generator
    from fairgpu.sim.folder import prepare_folder
    from fairgpu.sim.habits import describe_habits, with_habits
    from fairgpu.sim.scenario_writer import JOBS_FILE, SCENARIO_FILE, write_scenario

    if math.isnan(load):
        raise BadInput("--load must be a number, such as 1.2")
    scenario = with_habits(generator.generate(seed, gpus, days, load), saves, seed)
    prepare_folder(out, [SCENARIO_FILE, JOBS_FILE], replace=False)
    recipe = f"fairgpu generate --seed {seed} --gpus {gpus} --days {days} --load {load} --saves {shlex.quote(saves)}"
    write_scenario(scenario, out, [f"Made up by: {recipe}"])

    jobs = Counter(job.tag for job in scenario.jobs)
    work: Counter[str] = Counter()
    for job in scenario.jobs:
        work[job.tag] += round(job.nodes * job.gpus * job.duration)
    tags = {tag: {"jobs": n, "gpu_hours": work[tag] / HOUR} for tag, n in jobs.most_common()}
    exit_if_json({"scenario": str(out / SCENARIO_FILE), "jobs": jobs.total(), "tags": tags})
    budgets = count(len(scenario.budgets.leaves()), "budget")
    say(f"Wrote {count(jobs.total(), 'job')} from {budgets}, for {count(gpus, 'GPU')} over {count(days, 'day')}.")
    paragraph(describe_habits(scenario))
    say()
    rows = [[tag, f"{n:,}", f"{work[tag] / HOUR:,.0f}", ""] for tag, n in jobs.most_common()]
    print_table(["TAG", ">JOBS", ">GPU-HOURS", ""], rows)
    say()
    say(f"Next: {shlex.join(['fairgpu', 'simulate', str(out), '--out', str(out / 'results'), '--policy', 'all'])}")
