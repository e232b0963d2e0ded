"""Runs in the guest. It takes scripts from a serial port, and sends back their status and output."""

import json
import os
import subprocess
import tempfile
import threading
import time

port, lock = os.open("/dev/virtio-ports/agent", os.O_RDWR), threading.Lock()


def serve(tag, script):
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:  # A daemon would hold a pipe open.
        status = subprocess.call(["bash", "-ec", script], stdin=subprocess.DEVNULL, stdout=out, stderr=err)
        printed = [os.pread(file.fileno(), 1 << 24, 0).decode(errors="replace") for file in (out, err)]
    reply = f"\n{json.dumps([tag, status, *printed])}\n".encode()
    with lock:
        while reply:
            reply = reply[os.write(port, reply[:32768]) :]


while True:
    with open(port, "rb", closefd=False) as requests:
        for line in requests:
            threading.Thread(target=serve, args=json.loads(line)).start()
    time.sleep(0.05)  # The port reads as ended while no client is connected.
