"""The cells that dateutil would misread if it were left to itself."""

from datetime import datetime

import pytest

from fairgpu.tables.cells import DAY_FIRST, MONTH_FIRST, date_readings


@pytest.mark.parametrize(
    ("cell", "day_first", "month_first"),
    [
        ("03/04/2026", "2026-04-03", "2026-03-04"),
        ("13/04/2026 1:30 p.m.", "2026-04-13T13:30", None),
        ("4/13/26", None, "2026-04-13"),
        ("2026/03/04 9:30 GMT+2", "2026-03-04T09:30+02:00", "2026-03-04T09:30+02:00"),
        ("03.04.2026 09.30", "2026-04-03T09:30", "2026-04-03T09:30"),
        ("Tues 3 Feb 2026", "2026-02-03", "2026-02-03"),
        *((cell, None, None) for cell in ("32 Jan 05", "Jan 45 26", "2026/1/2 9:30 10:30", "2026/1/2 9:30 10h")),
        *((cell, None, None) for cell in ("26-03-01", "45/04/13", "13/04/2026 9:30 CST", "1,234", "1h 30m 20")),
    ],
)
def test_the_readings_of_a_date(cell, day_first, month_first):
    expected = {DAY_FIRST: day_first, MONTH_FIRST: month_first}
    assert date_readings(cell) == {key: datetime.fromisoformat(text) for key, text in expected.items() if text}
