"""A small disk that a test may fill. It is mounted in a private namespace, so nothing is left behind."""

import ctypes
import errno
import functools
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.needs import lacking

CLONE_NEWNS = 0x20000


def with_own_mounts(test):
    """Runs the test on a thread with a mount namespace of its own, which its processes inherit."""

    def unshared(**fixtures):
        if ctypes.CDLL(None).unshare(CLONE_NEWNS):
            lacking("a small disk needs the right to make namespaces")
        subprocess.run(["mount", "--make-rprivate", "/"], check=True)
        test(**fixtures)

    @functools.wraps(test)
    def run(**fixtures):
        with ThreadPoolExecutor(1) as thread:
            thread.submit(unshared, **fixtures).result()

    return run


@contextmanager
def small_disk(megabytes, files=10_000):
    """Only in a test `with_own_mounts`."""
    assert not Path("/proc/thread-self/ns/mnt").samefile("/proc/self/ns/mnt")
    with tempfile.TemporaryDirectory(prefix="fairgpu-disk-") as folder:  # pytest's are closed to PostgreSQL's user
        options = f"size={megabytes}m,nr_inodes={files},mode=755"
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder], check=True)
        try:
            yield Path(folder)
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def full(disk):
    with tempfile.TemporaryFile(dir=disk, buffering=0) as ballast:
        with pytest.raises(OSError, check=lambda error: error.errno == errno.ENOSPC):
            while True:
                ballast.write(bytes(1 << 20))
        yield


@contextmanager
def out_of_inodes(disk):
    """They all come back at once. One by one, a start could use up the first few and find the disk full again."""
    counts = os.statvfs(disk)
    subprocess.run(["mount", "-o", f"remount,nr_inodes={counts.f_files - counts.f_ffree}", disk], check=True)
    yield
    subprocess.run(["mount", "-o", f"remount,nr_inodes={counts.f_files}", disk], check=True)


@contextmanager
def read_only(disk):
    subprocess.run(["mount", "-o", "remount,ro", disk], check=True)
    yield
    subprocess.run(["mount", "-o", "remount,rw", disk], check=True)
