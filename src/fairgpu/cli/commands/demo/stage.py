"""A throwaway server for the demo, and the means to watch it."""

import fcntl
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from fairgpu.cli.text import paragraph
from fairgpu.client import Client
from fairgpu.client.address import locate
from fairgpu.client.transport import Transport
from fairgpu.errors import FairgpuError, Unavailable
from fairgpu.wire import Job

T = TypeVar("T")

GPUS = 8
MAX_WAIT = 60.0  # No event takes nearly this many seconds, even on a busy machine.
CONFIG = """\
budgets:
  language: {share: 50, purpose: Train the next base model}
  vision: {share: 30, purpose: Video understanding}
  speech: {share: 20, purpose: Transcription for more languages}
policy:
  window: 10m  # holds the whole demo
  max_min_runtime: 4s
  max_grace: 5s
  preemption_margin: 0.25s
  debug_runtime: 0  # or minimum runtimes this short would make every job a debug job
"""
_INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Stage:
    def __init__(self, home: Path, server: subprocess.Popen[bytes]) -> None:
        self.client = Client(home=home)
        self._home = home
        self._server = server
        self._began = time.monotonic()

    def submit(self, program: str, name: str, budget: str, gpus: int, **options: Any) -> Job:
        """Submit one of the programs in jobs.py."""
        script = Path(__file__).with_name("jobs.py")
        command: list[str | Path] = [sys.executable, "-I", "-S", script, program, self._home / "lifeline"]
        options["saves"] = "notice"  # Each program either saves at the notice, or has no work to lose.
        return self.client.submit(command, name=name, budget=budget, gpus=gpus, cwd=self._home, **options)

    def sign_in_link(self) -> str:
        return str(Transport(locate(None, None, self._home)).call("POST", "/sign-in", has="url")["url"])

    def ask_as(self, user: str, path: str, share: float, reason: str) -> None:
        url = self.sign_in_link().partition("/sign-in")[0]
        with Client(url, self.client.create_token(user=user)["token"]) as client:
            client.request_share(path, share=share, duration="5m", reason=reason)

    def hold(self) -> None:
        """Return at Ctrl-C, and fail if the server goes first."""
        with suppress(KeyboardInterrupt):
            self._server.wait()
            raise self.failure("the server to stay up")

    def narrate(self, text: str) -> None:
        paragraph(text, lead=f"  {time.monotonic() - self._began:4.1f}s  ")

    def until(self, what: str, check: Callable[[], T | None], every: float = 0.03) -> T:
        """Poll `check`, and return its first true result."""
        deadline = time.monotonic() + MAX_WAIT
        while time.monotonic() < deadline and self._server.poll() is None:
            with suppress(Unavailable):
                if result := check():
                    return result
            time.sleep(every)
        raise self.failure(what)

    def until_job(self, job: Job, what: str, test: Callable[[Job], object]) -> Job:
        """Wait until the job passes the test, and return it."""
        job = self.until(what, lambda: now if test(now := self.client.job(job["id"])) or now["ended"] else None)
        if not test(job):
            raise self.failure(f"{what}, but it ended as {job['state']} ({job['reason']})")
        return job

    def failure(self, expected: str) -> FairgpuError:
        log = (self._home / "server.log").read_text(errors="replace").splitlines()[-10:]
        state = "" if self._server.poll() is None else f" The server exited with status {self._server.returncode}."
        return FairgpuError(
            "\n".join([f"the demo failed: it expected {expected}.{state} The server's log ends:", *log])
        )

    def clear(self) -> None:
        """Cancel every job, the queued ones first, and wait until they are gone."""
        for job in reversed(self.client.jobs(live=True)):
            self.client.cancel(job["id"])
        self.until("the cancelled jobs to end", lambda: not self.client.jobs(live=True))

    def close(self) -> None:
        with suppress(FairgpuError):
            self.clear()
        self.client.close()
        self._server.terminate()
        try:
            self._server.wait(10)
        except subprocess.TimeoutExpired:
            self._server.kill()
            self._server.wait()


@contextmanager
def open_stage() -> Iterator[Stage]:
    """Start a server. However the block ends, its jobs, its process and its folder are gone afterwards."""
    _on_interrupt(_leave)
    with TemporaryDirectory(prefix="fairgpu-demo-", ignore_cleanup_errors=True) as folder:
        home = Path(folder)
        with (home / "lifeline").open("w") as lifeline:
            fcntl.flock(lifeline, fcntl.LOCK_EX)
            stage = Stage(home, _start_server(home))
            try:
                stage.until("the server to start", stage.client.nodes)
                yield stage
            finally:
                _on_interrupt(signal.SIG_IGN)
                stage.close()
                lifeline.close()
                _wait_for_supervisors(home)


def _wait_for_supervisors(home: Path) -> None:
    """Each supervisor locks its attempt's folder until it exits, and would recreate the folder if it were deleted."""
    for folder in home.glob("attempts/*"):
        lock = os.open(folder, os.O_RDONLY)
        fcntl.flock(lock, fcntl.LOCK_SH)
        os.close(lock)


def _start_server(home: Path) -> subprocess.Popen[bytes]:
    (home / "config.yaml").write_text(CONFIG)
    env = {key: value for key, value in os.environ.items() if not key.startswith(("FAIRGPU_", "CUDA_VISIBLE_DEVICES"))}
    options = [f"--fake-gpus={GPUS}", f"--config={home}/config.yaml", "--port=0"]
    with (home / "server.log").open("wb") as log:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "fairgpu", "serve", *options],
            env=env | {"FAIRGPU_HOME": str(home)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,  # Ctrl-C must not reach the server, which stays up while its jobs are cancelled.
        )


def _on_interrupt(handler: Callable[..., None] | signal.Handlers) -> None:
    for number in _INTERRUPTS:
        signal.signal(number, handler)


def _leave(*_: object) -> None:
    _on_interrupt(signal.SIG_IGN)  # A second Ctrl-C must not cut the clean-up short.
    raise KeyboardInterrupt
