import io
from contextlib import redirect_stdout
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from fairgpu.cli import describe
from fairgpu.cli.table import print_table
from fairgpu.cli.text import plain

REASON = "all of the pool's GPUs are held by jobs that are still protected; the first comes free in 12m"


def table(headers, rows, width):
    with patch("fairgpu.cli.table.terminal_width", return_value=width), redirect_stdout(io.StringIO()) as out:
        print_table(headers, rows)
    return out.getvalue().splitlines()


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text(st.characters(exclude_categories=())))
def test_any_text_becomes_one_harmless_line(text):
    assert plain(text).isprintable()
    assert plain(plain(text)) == plain(text)
    assert len(table(["NAME", "STATUS"], [[text, text]], None)) == 2


def test_control_codes_are_spelled_out_and_other_scripts_are_kept():
    assert plain("\x1b[2J\x9b\u202e\udcff\n") == r"\x1b[2J\x9b\u202e\udcff\n"
    assert plain("größe 訓練") == "größe 訓練"


def test_columns_line_up_with_wide_characters():
    assert table(["NAME", ">GPUS", "STATUS"], [["訓練する", 8, "a"], ["x", 128, ""]], None) == [
        "NAME      GPUS  STATUS",
        "訓練する     8  a",
        "x          128",
    ]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.integers(1, 60), st.integers(80, 200))
def test_a_terminal_loses_no_word_and_gets_no_long_line(budget_length, width):
    row = [123456789, "b" * budget_length, REASON]
    lines = table(["ID", "BUDGET", "STATUS"], [row], width)
    assert max(map(len, lines)) <= width
    assert " ".join(lines[1:]).split() == " ".join(map(str, row)).split()


def test_a_promised_start_reads_differently_from_an_estimate():
    def status(firm):
        start = {"at": "2040-06-15T12:00:00.000Z", "firm": firm}
        return describe.status(
            {"state": "queued", "tasks": None, "reason": "the pool is full", "expected_start": start}
        )

    assert status(firm=True).startswith("the pool is full; starts by 2040-06-1")
    assert status(firm=False).startswith("the pool is full; starts ~2040-06-1")
