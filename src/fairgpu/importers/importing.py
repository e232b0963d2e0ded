"""The steps of an import: read every file, settle the accounts, the cluster and the clock, and assemble."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from fairgpu.errors import BadInput, did_you_mean
from fairgpu.importers.assemble import assemble, budgets_alone
from fairgpu.importers.cluster import guessed_cluster, listed_cluster
from fairgpu.importers.columns import require_headings
from fairgpu.importers.formats import read_source
from fairgpu.importers.job_csv import FIELDS
from fairgpu.importers.join_runs import join_runs
from fairgpu.importers.records import LOCAL, ZONED, Choices, Contents, GpuNode, Run, Source
from fairgpu.importers.sacct import ADVICE
from fairgpu.importers.slurm_accounts import FLAT
from fairgpu.sim.jobs_file import MAX_JOBS
from fairgpu.sim.scenario import Scenario
from fairgpu.slurm.account_tree import Account
from fairgpu.units import SECOND


@dataclass(frozen=True, slots=True)
class Imported:
    scenario: Scenario  # without jobs, if no file had any
    sources: list[Source]
    assumed: list[str]


def import_files(
    paths: Sequence[Path],
    columns: Mapping[str, str],
    nodes: int | None = None,
    gpus_per_node: int | None = None,
    saves: str = "never",
    gpu_tres: Iterable[int] = (),
) -> Imported:
    """`columns` gives headings for the fields of the tables. `nodes` overrides any list of nodes.

    `saves` is assumed of the jobs whose rows do not say when they save. `gpu_tres` are the TRES ids of GPUs.
    """
    for field in columns:
        if field not in FIELDS:
            raise BadInput(f"--column has no field {field!r}. {did_you_mean(field, list(FIELDS))}")
    choices = Choices(columns, frozenset(gpu_tres))
    read = {source: read_source(source, choices) for source in map(Source, dict.fromkeys(paths))}
    require_headings("no file has a", [heading for source in read for heading in source.headings], columns)
    for source, contents in read.items():
        if not (contents.runs or contents.accounts or contents.nodes):
            rows = "; ".join(f"{reason} ({skipped.count:,})" for reason, skipped in source.skipped.items())
            raise BadInput(f"{source.path} has no job that ran on GPUs. Its rows: {rows or 'none'}. {ADVICE}")
    assumed: list[str] = []
    runs = [run for contents in read.values() for run in contents.runs]
    if len(runs) > MAX_JOBS:
        raise BadInput(f"the files have more than the limit of {MAX_JOBS:,} runs: import a shorter period")
    accounts = _one_tree(read, assumed)
    if not runs and not accounts:
        raise BadInput(
            "the files list only nodes: add a file of jobs or of accounts. If one is a table of jobs, name its times "
            f"as in --column start=HEADER. {ADVICE}"
        )
    clock = _one_clock(runs) if runs else ""
    jobs = join_runs(runs, assumed) if runs else []
    listed = [node for contents in read.values() for node in contents.nodes]
    if listed and not nodes:
        _fill_in_sizes(listed, gpus_per_node)
        cluster = listed_cluster(listed, assumed)
    else:
        cluster = guessed_cluster(jobs, nodes, gpus_per_node, assumed)
    if jobs:
        scenario = assemble(jobs, accounts, cluster, saves, assumed)
        assumed.append(clock)
    else:
        scenario = budgets_alone(accounts, cluster, bool(listed or nodes), assumed)
    assumed += [f"{source.path}: {note}" for source in read for note in source.assumed]
    return Imported(scenario, list(read), assumed)


def _fill_in_sizes(listed: list[GpuNode], gpus_per_node: int | None) -> None:
    unsized = [node for node in listed if not node.gpus]
    if gpus_per_node and not unsized:
        raise BadInput("--gpus-per-node contradicts the list of nodes: leave it out, or give --nodes too")
    for node in unsized:
        if not gpus_per_node:
            raise BadInput(f"the list of nodes does not say how many GPUs {node.name[:60]!r} has: give --gpus-per-node")
        node.gpus = gpus_per_node


def _one_tree(read: dict[Source, Contents], assumed: list[str]) -> list[Account]:
    sources = sorted((source for source in read if read[source].accounts), key=lambda source: source.format == FLAT)
    if not sources:
        return []
    for other in sources[1:]:
        other.assumed = [f"It is not used, because {sources[0].path} gives the accounts."]
    assumed.append(f"Shares: as in {sources[0].path}.")
    return read[sources[0]].accounts


def _one_clock(runs: list[Run]) -> str:
    """Returns a note on how times were read. Refuses files that write times in different ways."""
    first, *others = {run.source.clock: run.source for run in runs}.values()
    if others:
        clocks = f"{first.path} has {first.clock}, but {others[0].path} has {others[0].clock}"
        raise BadInput(f"{clocks}: export both the same way")
    if first.clock == LOCAL:
        return "Time zone: none is given, so dates are taken as written. A change of the clocks shifts later arrivals."
    if first.clock == ZONED:
        earliest = datetime.fromtimestamp(max(min(run.submit for run in runs), 0) // SECOND, UTC)
        return f"Time zone: not needed. The history begins at {earliest:%Y-%m-%d %H:%M} UTC."
    return "Times: numbers are seconds since some start, unless their heading ends with another unit."
