"""The keys of the files that people write, and of those that `simulate` writes."""

import json
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from fairgpu.cli.commands.submit import submit
from fairgpu.cli.job_files import _read_job_file
from fairgpu.config import SECTIONS
from fairgpu.errors import BadInput
from fairgpu.sim import jobs_file, scenario
from fairgpu.sim.output import simulate_into
from fairgpu.sim.policies import POLICIES
from fairgpu.yaml_values import Value, parse_document

_SHAPES = {"": "{}", "[]": "[{}]", ".NAME": "{name: {}}"}
_SCENARIO = """
nodes: [{name: node, count: 1, gpus: 1}]
budgets: {BUDGET: {share: 1}}
jobs: jobs.csv
simulation: {until: 1h}
"""
_JOBS = "id,submit,budget,user,nodes,gpus,duration,min_runtime,tag\n1,0,BUDGET,ada,1,1,60,60,TAG\n"


class _Asked(Exception):
    """A reader wanted a mapping with these keys."""


def facts():
    sections = scenario._SECTIONS | {"faults": partial(scenario._faults, nodes=())}
    with TemporaryDirectory() as folder:
        file = Path(folder, "scenario.yaml")
        file.write_text(_SCENARIO)
        file.with_name("jobs.csv").write_text(_JOBS)
        yield from _keys("configuration", lambda value: value.fields(SECTIONS))
        yield from _keys("job file", lambda _: _read_job_file(file, submit))
        yield from _keys("scenario", lambda value: value.fields(sections, _asked(scenario.load_scenario, file)[1]))
        yield from _results(scenario.load_scenario(file), Path(folder, "out"))
    yield from ("jobs.csv", *(f"jobs.csv {column}" for column in jobs_file.REQUIRED + jobs_file.OPTIONAL))
    yield from (f"jobs.csv requires {column}" for column in jobs_file.REQUIRED)


def _keys(subject, reader, joint=" "):
    """Hand the reader an empty mapping in each shape, to hear which keys it knows. So no section can be forgotten."""
    yield subject
    for suffix, text in _SHAPES.items():
        if asked := _asked(reader, parse_document(text, "probe")):
            readers, required = asked
            yield from (f"{subject} requires {key}" for key in required)
            for key, inner in readers.items():
                yield from _keys(f"{subject}{suffix}{joint}{key}", inner, ".")
            return


def _asked(reader, value):
    def fields(_, readers, required=()):
        raise _Asked(readers, required)

    with patch.object(Value, "fields", fields), suppress(BadInput):
        try:
            reader(value)
        except _Asked as asked:
            return asked.args
    return None


def _results(loaded, out):
    yield from (f"simulate has the policy {name}" for name in POLICIES)
    simulate_into(out, loaded, [next(iter(POLICIES))], lambda *_: None)
    yield from (f"simulate writes {file.name}" for file in out.iterdir())
    columns = (out / "attempts.csv").read_text().splitlines()[0].split(",")
    yield from (f"attempts.csv column {number} is {name}" for number, name in enumerate(columns, 1))
    yield from _paths("summary.json ", json.loads((out / "summary.json").read_text()))


def _paths(prefix, mapping):
    for key, value in mapping.items():
        yield from _paths(f"{prefix}{key}.", value) if isinstance(value, dict) else [prefix + key]
