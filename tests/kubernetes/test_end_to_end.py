"""The command line, real servers, PostgreSQL and real kubelets together."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.support.balancer import balancer, is_ready
from tests.support.waiting import eventually

# Rank 0 gives rank 1 the step to begin at, and rank 1 answers. The first attempt then works until it is stopped.
GANG = """
saved=$FAIRGPU_CHECKPOINT_DIR/step
if [ $NODE_RANK = 0 ]; then
    step=$(cat $saved 2>/dev/null || echo 0)
    nc -l -p $MASTER_PORT -e sh -c "echo $step; head -n 1 >/tmp/answer"
    echo "heard: $(cat /tmp/answer)"
else
    until nc $MASTER_ADDR $MASTER_PORT -e sh -c 'read step; echo $step >/tmp/step; echo rank 1 is at $step' 2>/dev/null
    do sleep 0.1; done
    step=$(cat /tmp/step)
    echo "heard: begin at $step"
fi
[ $step = 0 ] || exec echo finished
trap '[ $NODE_RANK = 1 ] || echo 41 >$saved; echo "saved: $(cat $FAIRGPU_NOTICE_FILE)"; exit 0' TERM
echo working
sleep 600 & wait
"""
RECORD = "echo $FAIRGPU_ATTEMPT >>$FAIRGPU_CHECKPOINT_DIR/starts"
COUNT = f"{RECORD}; i=0; until [ -e $FAIRGPU_CHECKPOINT_DIR/go ]; do echo $((i += 1)); sleep 0.2; done; echo $((i + 1))"


def user_of(server, url):
    """Runs commands as someone with a token, and returns what they print."""
    token = server.cli("token", "create", "--user", "ada").stdout.strip()

    def fairgpu(*words):
        result = server.cli(*words, env=server.env | {"FAIRGPU_URL": url, "FAIRGPU_TOKEN": token})
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout) if "--json" in words else result.stdout

    return fairgpu


def test_a_gang_whose_ranks_talk_is_preempted_saves_resumes_and_keeps_every_log(join, kubernetes):
    server = join()
    fairgpu, client = user_of(server, server.url), server.client()
    gang = int(fairgpu("submit", "--spare", "--nodes", 2, "--gpus", 8, "sh", "-c", GANG))
    eventually(lambda: all(b"working" in b"".join(client.logs(gang, rank=rank)) for rank in (0, 1)), timeout=60)
    assert {pod["spec"]["nodeName"] for pod in kubernetes.pods()} == {"node-1", "node-2"}

    assert fairgpu("run", "--gpus", 8, "echo", "funded") == "funded\n"
    (job,) = fairgpu("wait", "--json", gang)
    assert [attempt["outcome"] for attempt in job["attempts"]] == ["preempted", "completed"]
    eventually(lambda: not kubernetes.pods())
    logs = {rank: [part["text"] for part in fairgpu("logs", "--json", "--rank", rank, gang)] for rank in (0, 1)}
    stopped = f"working\nsaved: preempted for job {gang + 1}\n"
    assert logs == {
        0: [f"heard: rank 1 is at 0\n{stopped}", "heard: rank 1 is at 41\nfinished\n"],
        1: [f"heard: begin at 0\n{stopped}", "heard: begin at 41\nfinished\n"],
    }


@contextmanager
def submitting(fairgpu):
    """A stream of short jobs. Yields their ids so far. A submission that fails, fails the test."""
    acknowledged, done = [], threading.Event()

    def stream():
        while not done.wait(0.3):
            acknowledged.append(int(fairgpu("submit", "sh", "-c", RECORD)))

    def more(count):
        wanted = len(acknowledged) + count
        eventually(lambda: len(acknowledged) >= wanted or running.done(), timeout=90)

    with ThreadPoolExecutor() as pool:
        running = pool.submit(stream)
        try:
            yield acknowledged, more
        finally:
            done.set()
    running.result()


def containers(kubernetes, job):
    """What would change if a pod were replaced, restarted or told to stop."""
    ignored = {"fairgpu/reminder": None}  # One may still be on its way when a slow rank first prints.
    return [
        (pod["metadata"]["uid"], pod["metadata"]["annotations"] | ignored, pod["status"]["containerStatuses"])
        for pod in kubernetes.pods()
        if pod["metadata"]["labels"]["fairgpu/job"] == str(job)
    ]


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_a_standby_takes_over_under_load_and_leaves_running_pods_alone(join, kubernetes, tmp_path, fate):
    leader, standby = join("ready"), join("standby")
    with balancer([standby, leader]) as url:
        fairgpu, client = user_of(leader, url), leader.client()
        held = int(fairgpu("submit", "--nodes", 2, "sh", "-c", COUNT))
        with submitting(fairgpu) as (acknowledged, more):
            eventually(lambda: all(b"".join(client.logs(held, rank=rank)) for rank in (0, 1)), timeout=60)
            before = containers(kubernetes, held)
            more(1)  # so that a job is on its way to a node
            leader.process.send_signal(fate)
            eventually(lambda: is_ready(standby), timeout=60)
            acknowledged.append(int(fairgpu("submit", "sh", "-c", RECORD)))
            if fate == signal.SIGSTOP:
                leader.process.send_signal(signal.SIGCONT)
                assert leader.process.wait(60) == 1
                assert "another server has taken over" in leader.log
            more(2)

        assert containers(kubernetes, held) == before
        assert [status["restartCount"] for *_, (status,) in before] == [0, 0]
        (checkpoints,) = (tmp_path / "checkpoints").iterdir()
        (checkpoints / str(held) / "go").touch()
        fairgpu("wait", held, *acknowledged)
        jobs = fairgpu("queue", "--all", "--json")
        assert sorted(job["id"] for job in jobs) == sorted([held, *acknowledged])
        assert {len(job["attempts"]) for job in jobs} == {1}
        starts = {int(path.parent.name): path.read_text() for path in checkpoints.glob("*/starts")}
        assert starts == {held: "1\n1\n"} | dict.fromkeys(acknowledged, "1\n")
        for rank in (0, 1):
            numbers = fairgpu("logs", "--rank", rank, held).split()
            assert numbers == [str(number + 1) for number in range(len(numbers))]
        eventually(lambda: not kubernetes.pods())


def test_an_arrays_tasks_run_as_pods_and_a_job_follows_them(join, tmp_path):
    server = join()
    fairgpu = user_of(server, server.url)
    eventually(lambda: fairgpu("node", "list", "--json"))
    script = "echo $FAIRGPU_ARRAY_INDEX | tee $FAIRGPU_CHECKPOINT_DIR/index"
    array = fairgpu("submit", "--array", "3-4", "sh", "-c", script).strip()
    fairgpu("wait", fairgpu("submit", "--after", array, "true").strip())
    assert fairgpu("logs", array) == "3\n4\n"
    assert sorted(file.read_text() for file in (tmp_path / "checkpoints").rglob("index")) == ["3\n", "4\n"]
