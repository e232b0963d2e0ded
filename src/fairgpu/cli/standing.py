"""Tells the reader of some figures whether a Slurm server only watches, and whether its history is complete."""

from contextlib import suppress

from fairgpu.cli.text import tell
from fairgpu.client import slurm
from fairgpu.client.transport import Transport
from fairgpu.errors import FairgpuError


def tell_standing(only_if_loading: bool = False) -> None:
    with suppress(FairgpuError):  # The figures are worth showing without it.
        status = slurm.status(Transport())
        if status["loading"] or not only_if_loading:
            for sentence in status["summary"]:
                tell(sentence, "yellow")
