import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairgpu.errors import BadInput
from fairgpu.units import (
    DAY,
    HOUR,
    LONGEST,
    MINUTE,
    SECOND,
    count,
    format_duration,
    format_size,
    parse_duration,
    parse_size,
)

seeded = settings(derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize(
    ("text", "ms"),
    [("0", 0), ("250ms", 250), ("90s", 90_000), (" 1.5 Hours ", 5_400_000), ("2w", 14 * DAY), ("8:00:00", 8 * HOUR)],
)
def test_durations(text, ms):
    assert parse_duration(text) == ms


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("15", "needs a unit"),
        ("3651d", "limit"),
        ("9" * 5000 + "s", "too long"),
        *[(text, "not a duration") for text in ["", "-1h", "1h30", "1:30", "1:60:00", "nans", "1,5h", "3 months"]],
    ],
)
def test_bad_durations(text, message):
    with pytest.raises(BadInput, match=message):
        parse_duration(text)


@seeded
@given(st.integers(0, 3000), st.integers(0, 23), st.integers(0, 59), st.integers(0, 59))
def test_units_and_clocks_agree(d, h, m, s):
    expected = d * DAY + h * HOUR + m * MINUTE + s * SECOND
    assert parse_duration(f"{d}d{h}h {m}m{s}s") == parse_duration(f"{d}-{h:02}:{m:02}:{s:02}") == expected


@seeded
@given(st.integers(0, LONGEST) | st.integers(0, 2 * MINUTE))
def test_a_formatted_duration_reads_back_close(ms):
    back = parse_duration(format_duration(ms))
    assert abs(back - ms) <= max(100, ms * 0.05)
    assert bool(back) == bool(ms)


@pytest.mark.parametrize(("text", "size"), [("0", 0), ("512M", 512 << 20), ("64 gb", 64 << 30), ("1.5TiB", 3 << 39)])
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(("text", "message"), [("64", "needs a unit"), ("-1G", "not a size"), ("G", "not a size")])
def test_bad_sizes(text, message):
    with pytest.raises(BadInput, match=message):
        parse_size(text)


@seeded
@given(st.integers(0, 1 << 55) | st.integers(0, 4096))
def test_a_formatted_size_reads_back_close(size):
    assert abs(parse_size(format_size(size)) - size) <= max(103, size * 0.05)


@pytest.mark.parametrize(
    ("number", "text"), [(1, "1 GPU"), (0, "0 GPUs"), (1.5, "1.5 GPUs"), (1_234_567, "1,234,567 GPUs")]
)
def test_counts(number, text):
    assert count(number, "GPU") == text
