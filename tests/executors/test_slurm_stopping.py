"""The parts of stopping a Slurm job that only read and write text."""

import pytest

from fairgpu.executors.slurm.output.paths import expand
from fairgpu.executors.slurm.stopping.dependants import Guard, as_written, rewritten
from fairgpu.executors.slurm.stopping.submission import parse

TASK = Guard("18_3", ["21"], "ada", "fit")
WRAP = "#!/bin/sh\n# This script was created by sbatch --wrap.\n\ntimeout --signal=INT 5 fit\n"


@pytest.mark.parametrize(
    ("script", "line", "signal"),
    [
        ("#!/bin/sh\n#SBATCH -n1 --signal=B:SIGUSR1@90 # soon\nfit", "sbatch fit.sh", ("USR1", 90, True)),
        ("#!/bin/sh\n#SBATCH --signal=USR1\n", "sbatch -J fit.sh --sig R:12 ./fit.sh", ("USR2", 60, False)),
        ("#!/bin/sh\n##SBATCH --signal=USR1\nfit\n#SBATCH --signal=USR1", "sbatch fit.sh --signal=HUP", None),
        ("#!/bin/sh\n#SBATCH --signal=KILL@5", "", None),
        ("#!/bin/sh\ntrap 'save\nexit' SIGUSR2 # soon\nfit", "", ("USR2", 60, True)),
        ("#!/bin/sh\ntrap status USR1\ntrap save INT TERM", "", None),
        ("#!/bin/sh\ntrap '' USR1", "", None),
        (WRAP, "sbatch --wrap timeout --signal=INT 5 fit", None),
        (WRAP, "sbatch --wrap=timeout --signal=INT 5 fit --signal=HUP@3", ("HUP", 3, False)),
    ],
)
def test_only_a_signal_that_slurm_was_asked_for_counts(script, line, signal):
    assert parse(script, line, "/home/ada/fit.sh").signal == signal


@pytest.mark.parametrize(
    ("script", "bare"),
    [
        ("#!/usr/bin/env bash\n# no trap here\nexec >log 2>&1\nfit", True),
        ("#!/bin/bash -l\nexec python fit.py", False),
        ("#!/bin/sh\nfit & trap save TERM", False),
        ("#!/usr/bin/env python\nfit()", False),
    ],
)
def test_a_shell_is_paused_only_if_it_has_nothing_to_save(script, bare):
    assert parse(script, "", "").is_bare_shell == bare


@pytest.mark.parametrize(
    ("commands", "does"),
    [
        ("trap 'sbatch \"$0\" --resume; exit' USR1", True),
        ("again() { sbatch -J fit ~/fit.sh; }", True),
        ("ME=$(realpath ${BASH_SOURCE[0]})\nsbatch ${ME}", True),
        ("cd $(dirname $0); sbatch evaluate.sh; echo $0", False),
        ("# Run sbatch fit.sh", False),
    ],
)
def test_a_script_submits_itself_only_if_it_names_itself(commands, does):
    assert parse(f"#!/bin/bash\n{commands}", "", "/home/ada/fit.sh").submits_itself == does


@pytest.mark.parametrize(
    "dependency",
    ["afterok:18_3", "afterany:21,afterok:7", "afterok:18_*?afternotok:18_*", "aftercorr:18_*", "singleton,after:7+5"],
)
def test_a_guarded_dependency_is_restored_from_its_text_alone(dependency):
    guarded = rewritten("30_3", dependency, [TASK], namesake="18_3")
    assert guarded.startswith("after:")
    assert rewritten("30_3", guarded, [TASK], namesake="18_3") is None
    assert rewritten("30_3", guarded, []) == as_written(guarded) == dependency


@pytest.mark.parametrize("dependency", ["afterok:18_2", "after:18_3", "aftercorr:18_*", "afterok:7(failed),afterok:21"])
def test_other_dependencies_are_left_alone(dependency):
    assert rewritten("30_2", dependency, [TASK]) is None


def test_a_condition_on_an_array_forgets_the_failure_of_a_requeued_task():
    left = {"18_*": ["18_2", "18_3"]}
    assert rewritten("30", "afterok:18_*", [TASK], left=left) == "after:18_3+1000001,afterok:18_2"
    assert rewritten("30", "afternotok:18_*", [], left=left) == "afternotok:18_2?afternotok:18_3"


def test_an_output_pattern_is_expanded_as_slurm_does():
    meanings = {"j": "18", "x": "fit", "%": "%"}
    assert expand("%4j-%9x-%%j-%q", meanings) == "0018-fit-%j-%q"
    assert expand("\\%j", meanings) == "%j"
