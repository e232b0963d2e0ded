"""Measures what a piece of work costs, so that it can be paced."""

import resource
import time


def cpu_time() -> float:
    """Return the CPU seconds of this thread, and of the commands that the server has run, which do much of the work."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.thread_time() + children.ru_utime + children.ru_stime
