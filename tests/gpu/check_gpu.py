"""`make test-gpu`: a real server, a real NVIDIA GPU and PyTorch. Without a GPU it fails.

It uses only unittest, so that a machine without internet needs nothing beyond fairgpu's dependencies.
FAIRGPU_TEST_TORCH_PYTHON names the Python that has PyTorch, by default python3. It takes one GPU that nobody is using.
"""

import getpass
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path
from typing import NamedTuple

from fairgpu import Client
from fairgpu.executors.local.machine import installed_gpus

HERE = Path(__file__).resolve().parent
TORCH_PYTHON = os.environ.get("FAIRGPU_TEST_TORCH_PYTHON", "python3")
ENV = {name: value for name, value in os.environ.items() if not name.startswith(("FAIRGPU_", "CUDA_VISIBLE"))}
ENV["PYTHONPATH"] = os.pathsep.join(filter(None, [str(HERE.parents[1] / "src"), ENV.get("PYTHONPATH")]))
PATIENCE = 120  # PyTorch can take most of these seconds to load from a cold disk.
MIB = 1 << 20


class Gpu(NamedTuple):
    index: int
    uuid: str
    memory_used: int
    busy: float


def smi(query):
    listing = subprocess.run(
        ["nvidia-smi", query, "--format=csv,noheader,nounits"], capture_output=True, text=True, timeout=60, check=True
    )
    return [line.split(", ") for line in listing.stdout.splitlines() if ", " in line]


def gpus():
    rows = smi("--query-gpu=index,uuid,memory.used,utilization.gpu")
    return [Gpu(int(index), uuid, int(used) * MIB, int(busy) / 100) for index, uuid, used, busy in rows]


def cuda_processes():
    """Each is a GPU's UUID and a pid. In a container, the driver may list none, or give the host's pids."""
    return {(uuid, pid) for uuid, pid in smi("--query-compute-apps=gpu_uuid,pid")}


def free_gpu():
    """It exits with the reason if the checks cannot run."""
    try:
        found = gpus()
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        sys.exit(f"These checks need an NVIDIA GPU without MIG, and nvidia-smi gives no readings of one: {error}")
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    found = [gpu for gpu in found if allowed is None or {str(gpu.index), gpu.uuid} & set(allowed.split(","))]
    if not (free := [gpu for gpu in found if gpu.memory_used < 1024 * MIB and gpu.busy < 0.1]):
        sys.exit("These checks need an idle GPU, and nvidia-smi shows none. If CUDA_VISIBLE_DEVICES is set, check it.")
    if not shutil.which(TORCH_PYTHON):
        sys.exit(f"There is no program {TORCH_PYTHON}. Name a Python that has PyTorch in FAIRGPU_TEST_TORCH_PYTHON.")
    probe = subprocess.run(program("identify"), env=on(free[0]), capture_output=True, text=True)
    if probe.returncode:
        sys.exit(f"{probe.stderr}\n{TORCH_PYTHON} cannot use CUDA. Name another Python in FAIRGPU_TEST_TORCH_PYTHON.")
    return free[0]


def program(name):
    return [TORCH_PYTHON, str(HERE / "programs.py"), name]


def on(gpu):
    return ENV | {"CUDA_VISIBLE_DEVICES": gpu.uuid}


class OnARealGpu(unittest.TestCase):
    """Each check has a server of its own, which manages one GPU."""

    gpu: Gpu

    def setUp(self):
        self.client = None
        folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="fairgpu-")))
        (folder / "config.yaml").write_text("telemetry: {every: 1s}")
        self.log = folder / "server.log"
        command = [sys.executable, "-m", "fairgpu", "serve", "--gpus", self.gpu.uuid, "--config", "config.yaml"]
        with self.log.open("w") as log:
            env = ENV | {"FAIRGPU_HOME": str(folder / "home")}
            server = self.spawn(command, cwd=folder, env=env, stdout=log, stderr=log)
        self.until("the server to start", lambda: "event=ready" in self.log.read_text() or server.poll() is not None)
        self.assertIsNone(server.poll(), self.log.read_text())
        self.client = self.enterContext(Client(home=folder / "home"))
        self.addCleanup(self.cancel_all)
        self.until("the GPU to be free", lambda: self.node()["free_gpus"] == 1)

    def spawn(self, command, **options):
        process = self.enterContext(subprocess.Popen(command, **options))
        self.addCleanup(process.kill)
        return process

    def cancel_all(self):
        """Jobs outlive their server."""
        for job in self.client.jobs(live=True):
            self.client.cancel(job["id"])
        self.until("the jobs to end", lambda: not self.client.jobs(live=True))

    def until(self, what, check):
        deadline = time.monotonic() + PATIENCE
        while not (value := check()):
            if time.monotonic() > deadline:
                jobs = self.client.jobs() if self.client else []
                logs = "".join(f"Job {job['id']}, {job['state']}:\n{self.output(job['id'])}\n" for job in jobs)
                self.fail(f"Waited {PATIENCE} s for {what}.\n{logs}The server:\n{self.log.read_text()}")
            time.sleep(0.2)
        return value

    def submit(self, name, before=(), **options):
        env = {"PYTHONPATH": ENV["PYTHONPATH"]}
        return self.client.submit([*before, *program(name)], env=env, **options)["id"]

    def started(self, name, **options):
        job = self.submit(name, **options)
        self.until(f"job {job} to be at work", lambda: "ready" in self.output(job) or self.client.job(job)["ended"])
        self.assertEqual(self.client.job(job)["state"], "running", self.output(job))
        return job

    def ended(self, job, state):
        seen = self.until(f"job {job} to end", lambda: (seen := self.client.job(job))["ended"] and seen)
        self.assertEqual(seen["state"], state, f"{seen['reason']}\n{self.output(job)}")
        return seen

    def output(self, job):
        return b"".join(self.client.logs(job)).decode(errors="replace")

    def node(self):
        (node,) = self.client.nodes()
        self.assertEqual((node["state"], node["repair"]), ("ready", None), node["reason"])
        return node

    def test_discovery_agrees_with_nvidia_smi_and_with_cuda(self):
        self.assertEqual(list(installed_gpus()), [gpu.uuid for gpu in gpus()])
        self.assertEqual(self.node()["gpu_indices"], [self.gpu.index])
        job = self.ended(self.submit("identify"), "succeeded")
        self.assertEqual(job["attempts"][0]["slots"][0]["gpus"], [self.gpu.index])
        uuid = self.gpu.uuid.removeprefix("GPU-")
        self.assertRegex(self.output(job["id"]), f"devices 1\n(?s:.*)sum 1000.0\nuuid (GPU-)?({uuid}|unknown)\n")

    def test_a_cuda_job_is_preempted_and_resumes(self):
        spare = self.started("train", min_runtime=0, saves="notice")
        self.ended(self.submit("identify"), "succeeded")
        attempts = self.ended(spare, "succeeded")["attempts"]
        self.assertEqual([attempt["outcome"] for attempt in attempts], ["preempted", "completed"])
        self.assertRegex(self.output(spare), r"(?s)saved at step (\d+)\n.*begins at step \1\n.*undisturbed: True")

    def test_telemetry_agrees_with_nvidia_smi(self):
        job = self.started("work")

        def agree():
            """Our figures are means over the attempt, in which the time to load PyTorch counts less and less."""
            ours = (self.client.job(job)["activity"] or {}).get("signals", {})
            theirs = next(gpu for gpu in gpus() if gpu.uuid == self.gpu.uuid)
            memory, busy = ours.get("memory_used") or 0, ours.get("busy") or 0
            close = abs(memory / max(theirs.memory_used, 1) - 1) < 0.25 and abs(busy - theirs.busy) < 0.25
            return close and theirs.memory_used > 512 * MIB and theirs.busy > 0.5 and (ours, theirs)

        ours, theirs = self.until("`fairgpu show` to come within a quarter of nvidia-smi", agree)
        print(f"\n  fairgpu: {ours}\n  nvidia-smi: {theirs}", file=sys.stderr)
        self.assertEqual(self.node()["set_aside"], [])

    def test_an_applications_own_cuda_error_drains_nothing(self):
        job = self.ended(self.submit("crash"), "failed")
        self.assertRegex(self.output(job["id"]), "CUDA error|device-side assert")
        time.sleep(8)  # By then the XID has come, and memory that was left behind has been seen five times.
        self.ended(self.submit("identify"), "succeeded")
        self.assertEqual(len(self.client.job(job["id"])["attempts"]), 1)
        self.assertEqual((self.node()["state"], self.client.repairs()), ("ready", []))

    def test_an_outsiders_gpu_is_set_aside_and_returns(self):
        outsider = self.spawn(program("work"), env=on(self.gpu), stdout=subprocess.PIPE, text=True)
        self.assertIn("ready", outsider.stdout.readline())
        named = (self.gpu.uuid, str(outsider.pid)) in cuda_processes()
        expected = [{"gpu": self.gpu.index, "users": [getpass.getuser()] if named else []}]
        self.until(f"the node to show {expected}", lambda: self.node()["set_aside"] == expected)
        job = self.submit("identify")
        time.sleep(3)
        self.assertEqual(self.client.job(job)["state"], "queued")
        outsider.kill()
        outsider.wait()
        self.ended(job, "succeeded")
        self.until("the GPU to return", lambda: self.node()["set_aside"] == [])

    def test_two_sharers_work_on_one_gpu(self):
        sharers = [self.started("work", gpus=0.5) for _ in range(2)]
        time.sleep(5)  # By then either would have been taken for a stray or an outsider.
        for job in map(self.client.job, sharers):
            self.assertEqual((job["state"], job["attempts"][0]["slots"][0]["gpus"]), ("running", [self.gpu.index]))
        self.assertEqual((self.node()["free_gpus"], self.node()["set_aside"]), (0, []))

    def test_a_job_on_a_gpu_that_is_not_its_own_is_stopped(self):
        """Where the driver does not name the process, as in many containers, the GPU is set aside instead."""
        job = self.submit("work", ["env", f"CUDA_VISIBLE_DEVICES={self.gpu.index}"], gpus=0)
        self.until("it to begin", lambda: "ready" in self.output(job) or self.client.job(job)["ended"])
        pid = re.search(r"pid (\d+)", self.output(job))
        if pid and (self.gpu.uuid, pid[1]) not in cuda_processes() and self.client.job(job)["state"] == "running":
            print(f"\n  The driver does not list pid {pid[1]}, so no job can be stopped here.", file=sys.stderr)
            self.until("the GPU to be set aside", lambda: self.node()["set_aside"])
        else:
            self.assertIn(f"used GPU {self.gpu.index}", self.ended(job, "failed")["reason"], self.output(job))


if __name__ == "__main__":
    OnARealGpu.gpu = free_gpu()
    unittest.main(verbosity=2)
