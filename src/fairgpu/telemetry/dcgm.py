"""Reads one node's dcgm-exporter, under the metric names of both its old and its new releases."""

import re
import socket
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from http.client import HTTPConnection, HTTPSConnection
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from fairgpu.errors import Unavailable
from fairgpu.telemetry.gpu_faults import Faults
from fairgpu.telemetry.readings import Reading
from fairgpu.units import SECOND, format_size

MAX_BYTES = 4 << 20
GONE_AFTER = 5  # A GPU or a gauge counts as gone after so many pages in a row without it.

# Only one thread at a time, and not one for each node, may compete with the controller for the GIL.
_PARSING = threading.Lock()


class Page(NamedTuple):
    readings: list[Reading]
    xids: dict[tuple[str, str], Counter[int]]  # For each GPU and metric, this has how often each XID is shown.


class Exporter:
    def __init__(self, url: str, node: str, timeout: int, faults: Faults) -> None:
        self.name = f"dcgm-exporter of {node}"
        self._url = urlsplit(url.replace("{node}", quote(node, safe="")))
        self._node, self._timeout, self._faults = node, timeout / SECOND, faults
        self._socket: socket.socket | None = None
        self._gpus: dict[str, Reading] = {}
        self._absences: Counter[str] = Counter()
        self._xids: dict[tuple[str, str], Counter[int]] = {}  # Each GPU's metric last showed these.
        self._blanks: Counter[tuple[str, str]] = Counter()  # This counts the pages in a row that lacked each of them.
        self._failed = False  # The last request failed.

    def read(self) -> list[Reading]:
        after_failure, self._failed = self._failed, True
        text = self._fetch()
        with _PARSING:
            page = parse(self._node, text)
        if not page.readings:
            raise Unavailable("its page has none of DCGM's GPU fields")
        self._failed = False
        self._watch_xids(page, after_failure)
        self._count_gpus(page)
        return page.readings

    def interrupt(self) -> None:
        if connected := self._socket:
            with suppress(OSError):
                connected.shutdown(socket.SHUT_RDWR)

    def _fetch(self) -> bytes:
        """Unlike urllib, http.client follows no redirect and uses no proxy."""
        kind = HTTPSConnection if self._url.scheme == "https" else HTTPConnection
        with closing(kind(self._url.netloc, timeout=self._timeout)) as connection:
            connection.request("GET", self._url._replace(scheme="", netloc="", fragment="").geturl())
            self._socket = connection.sock
            with connection.getresponse() as response:
                if response.status != 200:
                    raise Unavailable(f"it answered with status {response.status}")
                text = response.read(MAX_BYTES + 1)
                if len(text) > MAX_BYTES:
                    raise Unavailable(f"its page is larger than the limit of {format_size(MAX_BYTES)}")
                if response.length:
                    raise Unavailable("its page was cut short")
        return text

    def _watch_xids(self, page: Page, after_failure: bool) -> None:
        """Report new XIDs. The metrics keep their values after recovery, so only a change is an event.

        Newer exporters have no gauge until the first XID, so a gauge that appears for a known GPU is a change too.
        """
        by_pod_last = sorted(page.readings, key=lambda reading: reading.pod is not None)
        for gpu, reading in {reading.gpu: reading for reading in by_pod_last}.items():
            new: Counter[int] = Counter()
            for key in ((gpu, metric) for metric in (_LAST_XID[0], *_XID_COUNTS)):
                shown = page.xids.get(key, Counter())
                before = self._xids.setdefault(key, shown)
                if not shown:
                    self._blanks[key] += 1
                    continue
                # A metric that stayed away belonged to a DCGM that was restarted, so even the same XID is a new event.
                new |= shown if self._blanks.pop(key, 0) >= GONE_AFTER and not after_failure else shown - before
                self._xids[key] = shown
            for xid in sorted(new):
                self._faults.xid(reading, xid)

    def _count_gpus(self, page: Page) -> None:
        """A GPU is lost if the exporter goes on listing the others, and no new one has taken its place."""
        present = {reading.gpu: reading for reading in page.readings}
        if len(present) >= len(self._gpus):
            self._gpus = {}
        self._gpus |= present
        self._absences = Counter({gpu: self._absences[gpu] + 1 for gpu in self._gpus if gpu not in present})
        for gpu in [gpu for gpu, pages in self._absences.items() if pages >= GONE_AFTER]:
            self._faults.found(self._gpus.pop(gpu), "gpu", "is no longer listed by dcgm-exporter")


MOST_PARSED = 512 << 10  # So many bytes are many times what eight GPUs need.
LONGEST_LINE = 8192

_SIGNALS = {  # Each factor turns the value into a fraction, or into bytes.
    "DCGM_FI_DEV_GPU_UTIL": ("busy", 0.01),
    "DCGM_FI_DEV_GPU_UTIL_RATIO": ("busy", 1),
    "DCGM_FI_PROF_SM_ACTIVE": ("sm_activity", 1),
    "DCGM_FI_PROF_SM_UTIL_RATIO": ("sm_activity", 1),
    "DCGM_FI_PROF_SM_OCCUPANCY": ("sm_occupancy", 1),
    "DCGM_FI_PROF_SM_OCCUPANCY_RATIO": ("sm_occupancy", 1),
    "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE": ("tensor_activity", 1),
    "DCGM_FI_PROF_TENSOR_UTIL_RATIO": ("tensor_activity", 1),
    "DCGM_FI_PROF_DRAM_ACTIVE": ("memory_bandwidth", 1),
    "DCGM_FI_PROF_DRAM_UTIL_RATIO": ("memory_bandwidth", 1),
    "DCGM_FI_DEV_FB_USED": ("memory_used", 1 << 20),
    "DCGM_FI_DEV_FB_USED_BYTES": ("memory_used", 1),
}
_LAST_XID = ("DCGM_FI_DEV_XID_ERRORS", "DCGM_FI_DEV_XID_ERROR")
# These have a series for each XID, so a harmless one cannot hide the fatal one that came just before it.
_XID_COUNTS = ("DCGM_EXP_XID_ERRORS_COUNT", "DCGM_EXP_XID_ERRORS_TOTAL")
_WANTED = tuple(name.encode() + b"{" for name in (*_SIGNALS, *_LAST_XID, *_XID_COUNTS))
# DCGM writes "no value" as a number from 0x7ffffff0 up, or as 2**47 for a float. These bounds exclude both.
_MOST_MEMORY, _HIGHEST_XID, _MOST_XIDS = 1 << 44, 1000, 1 << 30


def parse(node: str, page: bytes) -> Page:
    readings: dict[object, Reading] = {}
    xids: defaultdict[tuple[str, str], Counter[int]] = defaultdict(Counter)
    for sample in _samples(page):
        if (gpu := _gpu(node, sample.labels)) is None:
            continue
        reading = readings.setdefault((gpu.gpu, gpu.pod), gpu)
        if sample.name in _LAST_XID:
            if 0 <= sample.value <= _HIGHEST_XID:
                xids[gpu.gpu, _LAST_XID[0]][int(sample.value)] = 1
        elif sample.name in _XID_COUNTS:  # A GPU without errors has a count of 0, with no label.
            if re.fullmatch("[0-9]{1,4}", xid := sample.labels.get("xid", "0")) and 0 <= sample.value <= _MOST_XIDS:
                counts = xids[gpu.gpu, sample.name]  # A GPU that pods share repeats the series for each of them.
                counts[int(xid)] = max(counts[int(xid)], int(sample.value))
        # A MIG slice says little about the whole GPU.
        elif sample.name in _SIGNALS and not sample.labels.get("GPU_I_ID"):
            signal, factor = _SIGNALS[sample.name]
            if 0 <= sample.value <= (_MOST_MEMORY if signal == "memory_used" else 1) / factor:
                reading.signals[signal] = sample.value * factor
    return Page(list(readings.values()), xids)


def _samples(page: bytes) -> Iterator[Sample]:
    """Parse line by line, so that a bad line spoils no other. A last line without an end may have been cut short."""
    lines = (line for line in page.split(b"\n")[:-1] if line.startswith(_WANTED) and len(line) <= LONGEST_LINE)
    parsed = 0
    for line in lines:
        if (parsed := parsed + len(line)) > MOST_PARSED:
            return
        try:
            (family,) = text_string_to_metric_families(line.decode())
        except (ValueError, IndexError, OverflowError):
            continue
        yield from family.samples


def _gpu(node: str, labels: dict[str, str]) -> Reading | None:
    uuid, index = labels.get("UUID") or labels.get("uuid") or "", labels.get("gpu", "")
    reading = Reading(
        node,
        uuid if re.fullmatch(r"[\w-]{1,96}", uuid, re.ASCII) else None,
        int(index) if re.fullmatch(r"[0-9]{1,4}", index) else None,
    )
    if reading.uuid is None and reading.index is None:
        return None
    pod = labels.get("pod") or labels.get("pod_name")
    return replace(reading, pod=(labels.get("namespace") or labels.get("pod_namespace", ""), pod)) if pod else reading
