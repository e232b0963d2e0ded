from pathlib import Path

import pytest

from fairgpu.importers import import_files
from fairgpu.importers.losses import Losses
from fairgpu.sim.scenario import load_scenario
from fairgpu.sim.scenario_writer import write_scenario

SAMPLES = Path(__file__).parent / "samples"


class Result:
    def __init__(self, imported):
        self.scenario = imported.scenario
        self.jobs = {job.id: job for job in self.scenario.jobs}
        self.shares = {budget.path: budget.share for budget in self.scenario.budgets}
        self.nodes = [(node.pool, node.gpus) for node in self.scenario.nodes]
        self.gpu_seconds = sum(job.nodes * job.gpus * job.duration for job in self.scenario.jobs) / 1000
        self.assumed = "\n".join(imported.assumed)
        self.skipped = {why: rows.lines for source in imported.sources for why, rows in source.skipped.items()}
        self.gpu_hours = round(self.gpu_seconds / 3600, 4)
        self.losses = Losses(imported)
        self.adjusted = {entry["reason"]: entry["gpu_hours"] for entry in self.losses.adjusted}


@pytest.fixture
def sample():
    return lambda name: (SAMPLES / name).read_text()


@pytest.fixture
def read(tmp_path):
    """Imports samples by name, or texts, and checks that the simulator reads back the same jobs."""

    def place(number, file):
        if isinstance(file, str) and "\n" not in file:
            return SAMPLES / file
        path = tmp_path / f"file{number}"
        path.write_bytes(file if isinstance(file, bytes) else file.encode())
        return path

    def run(*files, columns=None, **options):
        imported = import_files([place(*each) for each in enumerate(files)], columns or {}, **options)
        if imported.scenario.jobs:
            write_scenario(imported.scenario, tmp_path / "out", imported.assumed)
            assert load_scenario(tmp_path / "out").jobs == imported.scenario.jobs
        return Result(imported)

    return run
