"""What jobs and Prometheus see of a running server."""

import re
from pathlib import Path

import fairgpu
from fairgpu.controller.metrics import GAUGES, StepMetrics
from fairgpu.executors.local.run_request import run_request
from tests.support.launches import changed, make_launch

_INTERNAL = ("FAIRGPU_UMASK", "FAIRGPU_ENTRY_", "FAIRGPU_SLURM_")  # from one part of fairgpu to another


def environment():
    job = make_launch(cwd="/work", slots={"node": (0,)}, min_runtime=60)
    task = changed(job, array=(6, 0))
    script = changed(task, script="#!/bin/sh\n#SBATCH --array=0\n")
    of_job, of_task, of_script = (
        {name.decode() for name in run_request(launch, Path("/home"), b"id", Path("/home"), 20000).env}
        for launch in (job, task, script)
    )
    seen = of_job | of_task | of_script
    yield from (f"a job sees {name}" for name in of_job)
    yield from (f"a task sees {name}" for name in of_task - of_job)
    yield from (f"a script for Slurm sees {name}" for name in of_script if name.startswith("SLURM"))
    # Those that commands read, and that checks and repairs get.
    sources = (file.read_text() for file in Path(fairgpu.__file__).parent.rglob("*.py"))
    named = {name for text in sources for name in re.findall(r'"(FAIRGPU_[A-Z_]+)"', text)}
    others = (name for name in named if not name.startswith(_INTERNAL) and not any(n.startswith(name) for n in seen))
    yield from (f"fairgpu knows {name}" for name in others)


def metrics():
    for name, (labels, _) in GAUGES.items():
        yield from _metric(f"fairgpu_{name}", "gauge", labels.split())
    for family in StepMetrics().registry.collect():
        name = family.name + "_total" * (family.type == "counter")
        yield from _metric(name, family.type, {label for sample in family.samples for label in sample.labels})


def _metric(name, kind, labels):
    yield f"{name} is a {kind}"
    yield from (f"{name} has the label {label}" for label in labels)
