"""The job that the chaos tests run: `witness.py NAME PERCENT SECONDS STATUS`, in the folder of the journal.

It writes down its own start, notice and exit, and locks its part of each GPU, so the judge need not believe the server.
A GPU is a file of 100 lockable bytes. The kernel frees them when the process is gone, and no sooner.
"""

import fcntl
import os
import signal
import sys
import time

TURN = 100  # the byte that is held while choosing others
STOPPED = 75


def note(event, detail=""):
    words = (event, name, job, os.environ["FAIRGPU_ATTEMPT"], time.clock_gettime(time.CLOCK_BOOTTIME), detail)
    os.write(journal, ",".join(map(str, words)).encode() + b"\n")


def birth():
    """When the kernel made this process, rounded down. On a busy machine that is long before Python has started."""
    stat = os.read(os.open("/proc/self/stat", os.O_RDONLY), 4096)
    return int(stat.rpartition(b")")[2].split()[19]) / os.sysconf("SC_CLK_TCK")


def hold(gpu, percent):
    file = os.open(f"gpu{gpu}", os.O_RDWR | os.O_CREAT)
    fcntl.lockf(file, fcntl.LOCK_EX, 1, TURN)
    for byte in range(100):
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, byte)
        except OSError:
            continue
        if not (percent := percent - 1):
            break
    else:
        note("clash", gpu)
    fcntl.lockf(file, fcntl.LOCK_UN, 1, TURN)


signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
name, percent, seconds, status = sys.argv[1:]
job = os.environ["FAIRGPU_JOB_ID"]
journal = os.open("journal", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
note("birth", birth())
note("start", os.environ["CUDA_VISIBLE_DEVICES"].replace(",", " "))
for gpu in filter(None, os.environ["CUDA_VISIBLE_DEVICES"].split(",")):
    hold(gpu, int(percent))
deadline = time.monotonic() + float(seconds)
while time.monotonic() < deadline and not any(map(os.path.exists, (f"end-{job}", "end-all"))):
    if signal.sigtimedwait([signal.SIGTERM], 0.1):
        note("notice")
        time.sleep(0.2)  # saving, with the GPUs still in use
        status = STOPPED
        break
note("exit", status)
os._exit(int(status))
