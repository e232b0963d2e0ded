"""What the budgets had over a period. It is read off the event loop, and shared by everyone who is looking."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from math import ceil

from fastapi import Request

from fairgpu import wire
from fairgpu.controller import reports
from fairgpu.controller.controller import Controller
from fairgpu.controller.reports.capacity import Capacity
from fairgpu.figures.series import Series, Steps
from fairgpu.store.history import Cuts, Past, beginning

STEPS = 84  # two hours each, in a week
PATIENCE = 0.1  # seconds that a page waits for a newer reading
_reader = ThreadPoolExecutor(1, "budgets")


@dataclass(frozen=True, slots=True)
class Reading:
    figures: dict[str, wire.BudgetFigures]
    steps: Steps
    # GPU-milliseconds in each step:
    funded: dict[str, list[float]]  # by the budget that was charged
    spare: dict[str, list[float]]
    installed: list[float]


async def current(request: Request, period: int, pool: str | None) -> Reading:
    """A slow reading is renewed in the background, as is any once the tree changes. The last is shown meanwhile."""
    controller = request.app.state.controller
    reading: Reading = await request.app.state.shared.figures(
        ("budgets", period, pool),
        lambda: _reader.submit(_read, controller, period, pool),
        version=controller.lab.budgeting.version,
        wait_for_first=None,
        wait_for_newer=PATIENCE,
    )
    return reading


def _read(controller: Controller, period: int, pool: str | None) -> Reading:
    now, policy = controller.clock.now(), controller.policy
    with controller.store.reading() as db:
        since = min(max(now - period, beginning(db) or now), now - 1)
        steps = Steps.aligned(since, now, ceil((now - since) / STEPS), 0)
        past = Past(db, since, now, pool, None, policy.debug_runtime)
        funded: defaultdict[str, list[float]] = defaultdict(lambda: [0] * len(steps))
        spare: defaultdict[str, list[float]] = defaultdict(lambda: [0] * len(steps))
        for index, budget, held, paid, *_ in past.use(Cuts(steps.origin, steps.length)):
            funded[budget][index] += paid
            spare[budget][index] += held - paid
        installed = Series(steps, (span for spans in Capacity(past).installed.values() for span in spans)).totals()
    figures = reports.report(controller.store, policy, since, now, pool, None, None)["budgets"]
    return Reading(figures, steps, dict(funded), dict(spare), installed)
