"""The counter of lost work, in the cases that a live server seldom meets."""

import pytest

from fairgpu.controller.metrics import StepMetrics
from fairgpu.core.model import Attempt, Change, Event, Job
from fairgpu.units import HOUR, SECOND
from tests.support.core import request


@pytest.mark.parametrize(
    ("demoted", "changes", "funded", "spare"),
    [
        (80 * SECOND, [Change.ENDED], 20, 10),
        (10 * SECOND, [Change.ENDED], 0, 30),
        (95 * SECOND, [Change.ENDED], 30, 0),
        (None, [Change.RECLASSIFIED], 30, 0),
        (None, [Change.ENDED, Change.RECLASSIFIED], 30, 0),
    ],
)
def test_a_loss_counts_once_under_the_funding_that_it_had(demoted, changes, funded, spare):
    job, step_metrics = Job(1, request("a", 4, HOUR, nodes=2), 0, 0), StepMetrics()
    attempt = Attempt(job, 1, {}, 0, HOUR, demoted=demoted, notice=90 * SECOND, end=100 * SECOND, lost=30 * SECOND)
    step_metrics.committed([Event(change, job, attempt) for change in changes], [])
    for funding, seconds in ("funded", funded), ("spare", spare):
        labels = {"pool": "h100", "budget": "a", "funding": funding}
        assert step_metrics.registry.get_sample_value("fairgpu_lost_gpu_seconds_total", labels) == 8 * seconds
