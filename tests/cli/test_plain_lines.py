"""The plainest command lines are read without click, which must never change what they mean."""

import io
from contextlib import redirect_stderr

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairgpu.cli.commands.run import run
from fairgpu.cli.commands.submit import given_options, submit
from fairgpu.cli.job_options import DEFAULTS, JOB_OPTIONS, read_plain

FLAGS = [flag for option in submit.params for flag in (*option.opts, *option.secondary_opts) if flag != "command"]
FLAG = st.sampled_from([*FLAGS, "-h", "--help", "--gpu"])
WORD = st.sampled_from(["2", "0", "0.5", "-1", "1h", "4G", "0-3", "a=b", "notice", "", "-", "--", "job.yaml", "true"])
OPTION = st.tuples(FLAG) | st.tuples(FLAG, WORD | FLAG) | st.tuples(st.builds("{}={}".format, FLAG, WORD))
LINES = st.builds(lambda options, rest: [*sum(options, ()), *rest], st.lists(OPTION, max_size=3), st.lists(WORD | FLAG))


def assert_click_agrees(words, plain):
    for command in submit, run:
        with redirect_stderr(io.StringIO()) as said, command.make_context(command.name, list(words)) as ctx:
            assert repr(given_options() | plain) == repr(given_options())
            assert (given_options(), ctx.params) == (plain, DEFAULTS | plain | {"file": None})
        assert not said.getvalue()


@settings(derandomize=True, max_examples=500, deadline=None)
@given(LINES)
def test_click_would_read_the_same_and_say_nothing(words):
    if plain := read_plain(words):
        assert_click_agrees(words, plain)


@pytest.mark.parametrize(
    "line",
    [
        "python train.py --lr 3",
        "--gpus=2 --gpus 0.5 --timeout 1h --no-requeue --spare -- python train.py --name x -- y",
        "--env A=1 --secret s --env=B --after 7 --priority -3 --name --hold --array 0-3 train.sbatch",
    ],
)
def test_the_usual_lines_are_plain(line):
    assert_click_agrees(line.split(), read_plain(line.split()))


def test_no_option_has_a_setting_that_only_click_would_obey():
    known = {"type", "default", "is_flag", "multiple", "help", "metavar", "shell_complete"}
    assert {setting for option in JOB_OPTIONS for setting in option.settings} <= known
