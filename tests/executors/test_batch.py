"""Frozen scripts and output files."""

import pytest

from fairgpu.errors import BadInput
from fairgpu.executors import job_setup
from fairgpu.executors.base import AttemptId
from fairgpu.spec import JobSpec
from tests.support.launches import changed

IDLE = "echo ready; while :; do sleep 0.05; done"


def frozen(harness, text, *command, **changes):
    return harness.start(command=command or ("job.sh",), script=text, **changes)


def test_a_script_runs_under_its_interpreter_and_each_attempt_adds_to_the_output_file(harness, tmp_path):
    text = f"""#!/bin/sh -u
        [ $FAIRGPU_ATTEMPT = 1 ] || exec echo again
        trap 'echo saved >&2; exit 5' TERM
        echo "${{0##*/}} [$1] $- $$" | tr -d 0-9; {IDLE}"""
    options = {"output": "logs/%x-%3j.out", "name": "a/b"}
    first = frozen(harness, text, "gone/job.sh", "$(a) b", **options)
    harness.printed(first, "ready")
    assert harness.stopped(first).exit_code == 5
    before = harness.log(first)
    assert before.startswith("job.sh [$(a) b] u \nready\n") and before.endswith("saved\n")
    second = frozen(harness, text, "gone/job.sh", "$(a) b", id=AttemptId(first.id.job, 2), **options)
    assert harness.ended(second).exit_code == 0
    (file,) = tmp_path.rglob(f"logs/a_b-{harness.id_of(first):0>3}.out")
    assert file.read_text() == before + "again\n"
    assert harness.log(second) == "again\n"


def test_a_script_that_names_no_interpreter_runs_in_a_shell(harness):
    assert harness.output(command=("job.sh",), script="echo no first line") == "no first line\n"


def test_an_unwritable_output_file_fails_the_job_and_a_full_one_does_not(harness):
    unwritable = harness.start("echo ran", output="/proc/version/%j")
    full = harness.start("echo first; sleep 0.2; echo last", output="/dev/full", gpus=(1,))
    assert harness.ended(unwritable).exit_code == 126
    assert f"Cannot write '/proc/version/{harness.id_of(unwritable)}'" in harness.ended(unwritable).message
    assert "ran" not in harness.log(unwritable)
    assert harness.ended(full).exit_code == 0
    assert "last\n" in harness.log(full)


def test_a_missing_interpreter_is_named_in_the_output_file_too(local, work):
    end = local.ended(frozen(local, "#!/no/python\n", output="out"))
    assert end.exit_code == 127
    assert "/no/python" in end.message
    assert end.message in (work / "out").read_text()


def test_a_job_has_no_child_that_it_did_not_start(local):
    assert local.output("exec cat /proc/$$/task/$$/children", output="out") == ""


def test_the_fields_of_an_output_pattern(local):
    launch = local.launch(id=AttemptId(12, 1), output="%u/%A_%3a.%j.%%j.%99j.%N", array=(10, 2))
    assert job_setup.output_path(launch, 0) == f"ada/10_002.12.%j.0000000012.{local.node.name}"
    assert job_setup.output_path(changed(launch, array=None, output="%A_%a"), 0) == "12_4294967294"


def test_a_terminal_takes_no_output_file(local):
    with pytest.raises(BadInput, match="--output"):
        local.executor.check(JobSpec.of(output="out", terminal=True))


@pytest.mark.parametrize("pattern", ["%q.out", "100%", "%3", "logs/", "logs/.."])
def test_a_bad_output_pattern_is_refused(local, pattern):
    with pytest.raises(BadInput, match="--output"):
        local.executor.check(JobSpec.of(output=pattern))


def test_a_cluster_refuses_what_it_would_lose(make_pods):
    check = make_pods().executor.check
    with pytest.raises(BadInput, match="no volume for checkpoints"):
        check(JobSpec.of(output="out"))
    with pytest.raises(BadInput, match="128 KiB"):
        check(JobSpec.of(script="#" * 200_000))
    with pytest.raises(BadInput, match="UTF-8"):
        check(JobSpec.of(script="\udce9"))
