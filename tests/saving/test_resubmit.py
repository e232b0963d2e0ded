"""`fairgpu resubmit`"""

import shutil
from contextlib import closing
from unittest.mock import Mock

import pytest

from fairgpu import Client, FairgpuError
from fairgpu.controller import file_cleaner, jobs
from fairgpu.controller.jobs import resubmitting
from fairgpu.errors import Conflict
from fairgpu.executors.logs import prune_logs
from fairgpu.health.faults import Fault
from fairgpu.spec import Origin, Payload
from fairgpu.units import DAY
from tests.support.server import Server

# It fails until its third start, which only its checkpoint folder can tell.
THIRD_TIME = 'echo x >>$FAIRGPU_CHECKPOINT_DIR/starts; [ "$(wc -l <$FAIRGPU_CHECKPOINT_DIR/starts)" = 3 ]'


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with closing(Server(tmp_path_factory.mktemp("resubmit"), None, ("--fake-gpus", "8", "--port", "0"))) as server:
        yield server.start()


def ended(client, job):
    job = client.wait(job if isinstance(job, int) else job["id"], 60)
    return job, b"".join(client.logs(job["id"])).decode()


def test_a_chain_keeps_the_first_folder_the_script_and_the_options_but_no_secret(server, tmp_path):
    client, script = server.client(), tmp_path / "train.sbatch"
    lines = ["#!/bin/sh", "#SBATCH --gpus=2", "echo $FAIRGPU_ATTEMPT $PWD $SLURM_SUBMIT_DIR $KEY $MOOD $1", THIRD_TIME]
    script.write_text("\n".join(lines))
    words = "submit", "--saves", "1h", "--env", "KEY=hunter2", script.name, "word"
    first = int(server.cli(*words, cwd=tmp_path, env=server.env | {"MOOD": "old"}).stdout)
    assert ended(client, first)[1] == f"1 {tmp_path} {tmp_path} hunter2 old word\n"
    script.unlink()
    server.restart()

    refused = server.cli("resubmit", first)
    assert refused.returncode == 2 and "--env KEY=VALUE" in refused.stderr
    result = server.cli("resubmit", first, "--env", "KEY=k", "--timeout", "2h", env=server.env | {"MOOD": "new"})
    assert f"checkpoint folder of job {first}" in result.stderr
    second, output = ended(client, int(result.stdout))
    assert output == f"2 {tmp_path} {tmp_path} k new word\n"
    assert [second[key] for key in ("state", "gpus", "saves", "timeout")] == ["failed", 2, 3600, 7200]

    third, _ = ended(client, client.resubmit(second["id"], env={"KEY": "k"}, debug=True))
    assert [third[key] for key in ("state", "first_job", "timeout", "min_runtime")] == ["succeeded", first, 7200, 900]
    with pytest.raises(Conflict, match="succeeded, so there is nothing to continue"):
        client.resubmit(third["id"])


def test_an_array_comes_back_with_the_tasks_that_did_not_succeed(server):
    client = server.client()
    array = client.submit(["sh", "-c", f"[ $FAIRGPU_ARRAY_INDEX = 4 ] || {{ {THIRD_TIME}; }}"], array="3-5%2")
    again, _ = ended(client, client.resubmit(ended(client, array)[0]["id"]))
    assert (again["tasks"]["indices"], again["tasks"]["at_once"], again["state"]) == ("3,5", 2, "failed")
    task, _ = ended(client, client.resubmit(f"{again['id']}_5"))
    assert (task["tasks"]["indices"], task["state"]) == ("5", "succeeded")


def test_it_runs_in_the_first_copy_of_a_snapshot_after_the_archive_has_gone(server, tmp_path):
    client = server.client()
    (tmp_path / "code").write_text("frozen\n")
    options = {"command": ["sh", "-c", "cat code; echo more >>code; false"], "cwd": tmp_path, "snapshot": True}
    first, _ = ended(client, client.submit(**options))
    unstarted = client.cancel(client.submit(**options, hold=True)["id"])
    shutil.rmtree(server.home / "snapshots")
    second, output = ended(client, client.resubmit(first["id"]))
    assert (output, second["folder"]) == ("frozen\nmore\n", first["folder"])
    with pytest.raises(Conflict, match=r"snapshot of job .* is no longer on the server"):
        client.resubmit(unstarted["id"])


def test_what_is_refused(server):
    client = server.client()
    first = ended(client, client.submit(["false"]))[0]["id"]
    assert client.resubmit(first, dry_run=True)["id"] == 0
    held = client.resubmit(first, hold=True)["id"]
    ada = Client(server.url, client.create_token(user="ada")["token"])
    for caller, id, options, message in [
        (client, first, {}, f"job {held} already has that checkpoint folder"),
        (client, held, {}, "has not ended"),
        (ada, first, {}, "only they may resubmit it"),
        (client, first, {"command": ["true"]}, "command"),
        (client, 9999, {}, "there is no job"),
    ]:
        with pytest.raises(FairgpuError, match=message):
            caller.resubmit(id, **options)
    client.cancel(held)
    prune_logs([server.home / f"attempts/{first}.1"])
    with pytest.raises(Conflict, match="was deleted, under the server's `retention`"):
        client.resubmit(held)


def failed_and_resubmitted(rig):
    first = rig.submit(env={"KEY": "hunter2"}, inherited_env={"OTHER": "hunter2"}, webhook="http://hunter2.invalid")
    rig.end(first, status=1)
    return first, rig.submit(origins={None: Origin(first, 1)}, hold=True)


def test_a_folder_is_pruned_only_when_the_last_job_that_had_it_is_old(rig):
    executor = Mock(**{"prune.return_value": {}, "is_pruned.return_value": False})
    cleaner = file_cleaner.Cleaner(rig.store, executor, rig.clock, DAY)
    first, second = failed_and_resubmitted(rig)
    assert rig.store.past_payload(rig.store.job(first)) == (Payload(("train",)), ["KEY"])
    rig.wait(2 * DAY)
    cleaner.clean()
    rig.do(lambda lab: jobs.cancel(lab.jobs, rig.admin, second))
    cleaner.clean()
    executor.prune.assert_not_called()

    rig.wait(DAY - 1000)
    with pytest.raises(Conflict, match="is due to be deleted"):
        resubmitting.origins(executor, [rig.store.job(second)], rig.clock.time, DAY)
    rig.wait(1000)
    cleaner.clean()
    assert [job.id for job in executor.prune.call_args.args[0]] == [first]


def test_a_job_that_was_resubmitted_does_not_return_when_its_node_takes_the_blame(rig):
    first, _ = failed_and_resubmitted(rig)
    rig.do(
        lambda lab: rig.controller.health.crashes.requeue_affected(
            lab.jobs, Fault("host", "xid", "fell off the bus", fatal=True)
        )
    )
    assert rig.job(first)["state"] == "failed"
