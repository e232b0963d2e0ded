"""Printing a job's output."""

import os
import re
import stat
import sys

from fairgpu.cli.text import tell, write_output
from fairgpu.client.watch import Step

_SAID = rb"fairgpu: (?:saved|done|requeue|saves=notice|saves=never)"


class Printer:
    def __init__(self) -> None:
        self.has_gaps = False
        self.tail = b""
        # Inside a job, the other job's `fairgpu: saved` would pass for this one's.
        self._is_in_job = "FAIRGPU_JOB_ID" in os.environ and not stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode)

    def print(self, step: Step) -> None:
        data = self._attributed(step) if self._is_in_job else step.data
        write_output(data)
        self.tail = (self.tail + data)[-4096:]
        if step.gap:
            self.has_gaps = True
            tell(step.gap, "red")

    def _attributed(self, step: Step) -> bytes:
        """A line may have begun in an earlier step, but its end is always in this one."""
        text, end = self.tail + step.data, rb"(?=[\r\n]|\Z)" if step.last else rb"(?=[\r\n])"
        whose, printed = b" (job %d)" % step.job["id"], len(self.tail)
        return re.sub(_SAID + end, lambda said: said[0] + whose * (said.end() >= printed), text)[printed:]
