"""The demo's story.

Each statement is checked against the API before it is printed, and each figure comes from there.
"""

import math
import sys
import time
from typing import NamedTuple

import click

from fairgpu.cli import describe
from fairgpu.cli.commands.demo.stage import GPUS, Stage
from fairgpu.cli.text import between, duration, say, terminal_width
from fairgpu.wire import Attempt, Budget, Job

CLOSE_ENOUGH = 0.02  # This is a fraction of all GPU time.
SETTLED_FOR = 2.0  # seconds


def play(stage: Stage) -> None:
    shares = ", ".join(f"{budget['path']} {budget['pools'][0]['claim']:.0%}" for budget in stage.client.budgets())
    stage.narrate(f"The server is up, with {stage.client.nodes()[0]['gpus']} GPUs. Budgets: {shares}.")
    _heading("1. A squatter keeps its GPUs only while it is protected")
    training = _squatter(stage)
    _heading("2. A preempted job saves its work and carries on later")
    _checkpoint(stage, training)
    _heading("3. Spare work is free, and yields at once")
    _spare(stage)
    _heading("4. Under pressure, GPU time converges on the shares")
    _shares(stage)


def encore(stage: Stage) -> None:
    """Keep a mix of jobs and a request on the dashboard, until Ctrl-C."""
    stage.clear()
    for budget, name in {"language": "pretrain", "vision": "video-encoder", "speech": "transcribe"}.items():
        for seed in range(3):
            stage.submit("work", f"{name}-{seed}", budget, 2, min_runtime=4)
    stage.submit("work", "sweep", "vision", 1, min_runtime=0)
    stage.ask_as("bo", "speech", share=50, reason="The evaluation for our paper is due on Friday")
    _heading("Over to you")
    stage.narrate("The jobs go on competing, and bo asks for a larger share: preview that on the budgets page.")
    say(f"A fresh link: {stage.sign_in_link()}")
    say("Ctrl-C stops the demo and cleans up.")
    stage.hold()


def _squatter(stage: Stage) -> Job:
    squatter = stage.submit("idle", "squatter", "vision", GPUS, min_runtime=3, requeue=False)
    squatter = _until_running(stage, squatter)
    stage.narrate(
        f"vision takes {describe.size(squatter)} and sits on them. "
        f"Job {squatter['id']} is protected for {duration(squatter['min_runtime'])}."
    )
    training = stage.submit("train", "training", "language", GPUS, min_runtime=3)
    stage.narrate(f"language wants {describe.size(training)} to train, as job {training['id']}.")
    _tell_wait(stage, training)

    attempt = _until_displaced(stage, squatter, training)
    protected_until, notice = attempt["protected_until"], attempt["notice"]
    if not (protected_until and notice) or between(protected_until, notice) < 0:
        raise stage.failure("the squatter to be left alone while it was protected")
    held = between(attempt["start"], notice)
    stage.narrate(f"The protection has ended. The squatter gets its notice after {held:.1f}s, and is preempted.")
    training = _until_running(stage, training)
    stage.narrate(f"Job {training['id']} has the GPUs, and is {describe.status(training)}.")
    return training


def _checkpoint(stage: Stage, training: Job) -> None:
    _quote(stage, training, 1, "starting from step")
    evaluation = stage.submit("idle", "evaluation", "speech", GPUS, min_runtime=1, timeout=1)
    stage.narrate(f"speech, which has had nothing yet, wants {describe.size(evaluation)}, as job {evaluation['id']}.")
    _tell_wait(stage, evaluation)

    _until_displaced(stage, training, evaluation)
    saved = _quote(stage, training, 1, "saved step")
    _until_running(stage, evaluation)
    stage.narrate(f"Job {training['id']} is back in the queue while job {evaluation['id']} has its turn.")

    if _quote(stage, training, 2, "resuming from step") != saved:
        raise stage.failure(f"the training to resume from step {saved}")
    _quote(stage, training, 2, "finished at step")
    training = stage.until_job(training, "the training to succeed", lambda job: job["state"] == "succeeded")
    stage.narrate(f"Job {training['id']} succeeded on attempt {len(training['attempts'])}, with no step lost.")


def _spare(stage: Stage) -> None:
    sweep = _until_running(stage, stage.submit("idle", "sweep", "vision", GPUS, min_runtime=0))
    if sweep["funded"]:
        raise stage.failure("the sweep to be spare")
    stage.narrate(f"vision fills the idle GPUs with a spare sweep, job {sweep['id']}. Nobody is charged.")
    time.sleep(1.5)
    funded = stage.submit("idle", "funded", "speech", GPUS // 2, min_runtime=1)
    stage.narrate(f"speech submits a funded job, {funded['id']}, for {describe.size(funded)}.")
    _until_displaced(stage, sweep, funded)
    funded = _until_running(stage, funded)
    waited = between(funded["submitted"], funded["attempts"][0]["start"])
    stage.narrate(f"The sweep yields. Job {funded['id']} had its GPUs {waited:.2f}s after it was submitted.")
    time.sleep(1)
    stage.clear()


def _shares(stage: Stage) -> None:
    flood = [stage.submit("idle", "flood", "speech", 1, min_runtime=1, priority=100) for _ in range(2 * GPUS)]
    stage.narrate(f"speech floods the queue with {len(flood)} jobs at top priority, and has the machine to itself.")
    time.sleep(2)
    others = [stage.submit("idle", "work", b, 1, min_runtime=1) for _ in range(GPUS) for b in ("language", "vision")]
    stage.narrate(f"language and vision join in, with {len(others) // 2} jobs each.")
    stage.narrate("Each bar is a budget's part of all GPU time so far; | is its share.")

    bars, apart_at = Bars(), time.monotonic()

    def settled() -> bool:
        nonlocal apart_at
        rows = received(stage.client.budgets())
        if any(abs(row.fraction - row.claim) > CLOSE_ENOUGH for row in rows):
            apart_at = time.monotonic()
        done = time.monotonic() - apart_at >= SETTLED_FOR
        bars.draw(rows, final=done)
        return done

    stage.until("GPU time to converge on the shares", settled, every=0.2)
    stage.narrate(f"Each budget is within {CLOSE_ENOUGH * 100:g} points of its share. Flooding won speech nothing.")


def _heading(text: str) -> None:
    say()
    say(text, "cyan", bold=True)


def _tell_wait(stage: Stage, job: Job) -> None:
    if job["state"] == "queued":
        stage.narrate(f"It waits. The queue says: {describe.status(job)}")


def _until_running(stage: Stage, job: Job) -> Job:
    what = f"job {job['id']} ({job['name']}) to run"
    return stage.until_job(job, what, lambda now: now["attempts"] and now["state"] != "starting")


def _until_displaced(stage: Stage, victim: Job, newcomer: Job) -> Attempt:
    what = f"job {victim['id']} ({victim['name']}) to make room for job {newcomer['id']}"
    attempt = stage.until_job(victim, what, lambda now: now["attempts"][0]["end"])["attempts"][0]
    if (attempt["outcome"], attempt["displaced_by"]) != ("preempted", newcomer["id"]):
        raise stage.failure(f"{what}, but its attempt ended as {attempt['outcome']}")
    return attempt


def _quote(stage: Stage, job: Job, attempt: int, words: str) -> str:
    """Show the line in which an attempt prints these words, once it does, and return the line's last word."""

    def printed(now: Job) -> str:
        output = b"".join(stage.client.logs(job["id"], attempt=attempt)) if len(now["attempts"]) >= attempt else b""
        return next((line for line in output.decode().split("\n")[:-1] if words in line), "")

    line = printed(stage.until_job(job, f"job {job['id']} to print {words!r}", printed))
    stage.narrate(f'Job {job["id"]}, attempt {attempt}, prints "{line}"')
    return line.split()[-1]


WIDTH = 36
ROW_WIDTH = 78
REPRINT_EVERY = 4.0  # Where the bars cannot be redrawn in place, they are printed again after this many seconds.
COLOURS = ("blue", "magenta", "yellow")


class Row(NamedTuple):
    budget: str
    claim: float
    fraction: float  # This is its part of all funded GPU time in the window.
    gpus: float


def received(budgets: list[Budget]) -> list[Row]:
    usages = {budget["path"]: budget["pools"][0] for budget in budgets}
    total = sum(usage["used_gpu_hours"] for usage in usages.values()) or 1.0
    return [Row(path, u["claim"], u["used_gpu_hours"] / total, u["gpus"]) for path, u in usages.items()]


class Bars:
    """Draws bars of the GPU time that each budget has received, against its share."""

    def __init__(self) -> None:
        self._in_place = (terminal_width() or 0) >= ROW_WIDTH
        self._drawn_at = -math.inf

    def draw(self, rows: list[Row], final: bool) -> None:
        if not (self._in_place or final or time.monotonic() - self._drawn_at >= REPRINT_EVERY):
            return
        lines = ["", *(_line(row, colour) for row, colour in zip(rows, COLOURS, strict=True))]
        if self._in_place and self._drawn_at > -math.inf:
            sys.stdout.write(f"\x1b[{len(lines)}A")
        click.echo("\n".join(lines) + "\n" * final)
        self._drawn_at = time.monotonic()


def _line(row: Row, colour: str) -> str:
    full, empty = "█·" if sys.stdout.encoding.lower() == "utf-8" else "#."
    filled, mark = round(row.fraction * WIDTH), round(row.claim * WIDTH)
    cells = [click.style(full, fg=colour)] * filled + [click.style(empty, dim=True)] * (WIDTH - filled)
    cells.insert(mark, "|")
    return f"   {row.budget:>9} {''.join(cells)} {row.fraction:4.0%}  share {row.claim:.0%}  GPUs {row.gpus}"
