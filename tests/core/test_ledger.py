from hypothesis import given, settings
from hypothesis import strategies as st

from fairgpu.core.books.accounts import Meter

steps = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 60), st.integers(-8, 8), st.booleans()), max_size=30)


@settings(derandomize=True, database=None, deadline=None)
@given(window=st.integers(1, 50), steps=steps)
def test_a_meter_equals_a_sum_over_every_instant_however_late_it_is_told(window, steps):
    meter, changes, now = Meter(window), [], 0
    for elapsed, ago, gpus, read in steps:
        now += elapsed
        meter.change(now - ago, gpus)
        changes.append((now - ago, gpus))
        assert meter.level == sum(gpus for _, gpus in changes)
        if read:
            assert meter.total(now) == sum(
                g for instant in range(now - window, now) for t, g in changes if t <= instant
            )
