"""Writes a scenario in the plainest forms, which scripts can read as well as `load_scenario`."""

import io
import textwrap
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import Any, TextIO

from ruamel.yaml import YAML

from fairgpu.budgets.settings import budgets_to_data
from fairgpu.core.policy import Policy
from fairgpu.errors import BadInput
from fairgpu.sim.jobs_file import REQUIRED
from fairgpu.sim.scenario import Scenario, SimNode
from fairgpu.tables.cells import text_cell
from fairgpu.text import one_line
from fairgpu.units import AT_NOTICE, exact_duration, exact_seconds, format_saves, format_size
from fairgpu.yaml_values import MAX_BYTES

SCENARIO_FILE, JOBS_FILE = "scenario.yaml", "jobs.csv"
_CELLS: dict[str, Callable[[Any], str]] = {"saves": format_saves}
_CELLS |= dict.fromkeys(["id", "user", "tag"], text_cell)
_CELLS |= dict.fromkeys(["submit", "duration", "min_runtime"], exact_seconds)


def write_scenario(scenario: Scenario, folder: Path, notes: Sequence[str] = ()) -> None:
    """Writes scenario.yaml, with the notes as comments at its top, and jobs.csv. Neither is left half written.

    The file can only name nodes GROUP-0, GROUP-1 and so on. If any is named otherwise, all are named after their pools.
    """
    text = _comments(notes) + _yaml(_sections(scenario))
    if len(text.encode()) > MAX_BYTES:
        raise BadInput(f"the scenario would be larger than the limit of {format_size(MAX_BYTES)}: use fewer budgets")
    folder.mkdir(parents=True, exist_ok=True)
    drafts = {name: folder / f".{name}.partial" for name in (JOBS_FILE, SCENARIO_FILE)}
    try:
        with drafts[JOBS_FILE].open("w", newline="", encoding="utf-8") as file:
            _write_jobs(scenario, file)
        drafts[SCENARIO_FILE].write_text(text, encoding="utf-8")
        for name, draft in drafts.items():
            draft.replace(folder / name)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def _comments(notes: Sequence[str]) -> str:
    lines = (line for note in notes for line in textwrap.wrap(one_line(note), 116, subsequent_indent="  ") or [""])
    return "".join(f"# {line}".rstrip() + "\n" for line in lines)


def _yaml(data: dict[str, Any]) -> str:
    yaml, stream = YAML(typ="safe", pure=True), io.StringIO()
    yaml.version = (1, 1)  # YAML 1.1 quotes the names that older readers would take for numbers or booleans.
    yaml.width = 120
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(data, stream)
    return stream.getvalue().removeprefix("%YAML 1.1\n---\n")


def _sections(scenario: Scenario) -> dict[str, Any]:
    groups = _groups(scenario.nodes)
    names = dict(zip((node.name for node in scenario.nodes), _node_names(groups), strict=True))
    policy = [key for key, ms in asdict(scenario.policy).items() if ms != getattr(Policy(), key)]
    times = [key for key in ("until", "measure_from", "stop_time", "restart_time") if getattr(scenario, key)]
    sections = {
        "nodes": groups,
        "budgets": budgets_to_data(scenario.budgets),
        "policy": _durations(scenario.policy, *policy),
        "jobs": JOBS_FILE,
        "faults": [
            {"node": names[f.node], **_durations(f, "at"), "kind": f.kind, **_durations(f, "repair_time")}
            for f in scenario.faults
        ],
        "simulation": _durations(scenario, *times),
    }
    return {key: section for key, section in sections.items() if section}


def _durations(source: object, *names: str) -> dict[str, str]:
    return {name: exact_duration(getattr(source, name)) for name in names}


def _groups(nodes: Sequence[SimNode]) -> list[dict[str, Any]]:
    own = _group_by(nodes, [node.name.rpartition("-")[0] or node.pool for node in nodes])
    if _node_names(own) == [node.name for node in nodes]:
        return own
    return _group_by(nodes, [node.pool for node in nodes])


def _group_by(nodes: Sequence[SimNode], stems: Sequence[str]) -> list[dict[str, Any]]:
    groups, taken, uses = [], set(), Counter[str]()
    for (stem, pool, gpus), run in groupby((stem, n.pool, n.gpus) for stem, n in zip(stems, nodes, strict=True)):
        name = stem
        while name in taken:
            uses[stem] += 1
            name = f"{stem[:56]}.{uses[stem] + 1}"
        taken.add(name)
        groups.append({"name": name, "count": len(list(run)), "gpus": gpus} | ({} if pool == name else {"pool": pool}))
    return groups


def _node_names(groups: list[dict[str, Any]]) -> list[str]:
    return [f"{group['name']}-{i}" for group in groups for i in range(group["count"])]


def _write_jobs(scenario: Scenario, file: TextIO) -> None:
    """An optional column is left out if it would hold only its default."""
    used = {
        "tag": any(job.tag for job in scenario.jobs),
        "pool": len({node.pool for node in scenario.nodes}) > 1,
        "priority": any(job.priority for job in scenario.jobs),
        "saves": any(job.saves != AT_NOTICE for job in scenario.jobs),
    }
    columns = [*REQUIRED, *(name for name in used if used[name])]
    file.write(",".join(columns) + "\n")
    for job in scenario.jobs:
        file.write(",".join([_CELLS.get(name, str)(getattr(job, name)) for name in columns]) + "\n")
