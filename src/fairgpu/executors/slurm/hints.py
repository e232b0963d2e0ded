"""Tells from sdiag's counters what may have changed in Slurm. That costs the same however long the queue is."""

import re
import time
from enum import Flag, auto

from fairgpu.executors.slurm.commands import Refused, run

PATIENCE = 5  # A controller that takes longer over so small a question is taken to hang.


class News(Flag):
    SUBMISSIONS = auto()
    RUNS = auto()  # A job has started or ended.
    EDITS = auto()
    CANCELS = auto()
    NODES = auto()
    PARTITIONS = auto()
    SETTINGS = auto()  # These are the configuration and the reservations.
    ACCOUNTS = auto()


NOTHING = News(0)
EVERYTHING = ~NOTHING
OF_JOBS = News.SUBMISSIONS | News.RUNS | News.EDITS | News.CANCELS
_COUNTERS = {
    "Jobs submitted": News.SUBMISSIONS,
    "Jobs (started|completed|canceled|failed)|EPILOG_COMPLETE|_COMPLETE_|KILL_JOB|JOB_REQUEUE|SUSPEND": News.RUNS,
    "Jobs canceled": News.CANCELS,
    "UPDATE_JOB|TOP_JOB": News.EDITS,
    "(CREATE|UPDATE|DELETE)_NODE|NODE_REGISTRATION|REBOOT": News.NODES,
    "(CREATE|UPDATE|DELETE)_PARTITION": News.PARTITIONS,
    "(CREATE|UPDATE|DELETE)_RESERVATION": News.SETTINGS,
    "ACCOUNTING_UPDATE": News.ACCOUNTS,
    "Data since|RECONFIGURE": EVERYTHING,  # The counters begin again when the controller does.
}
_COUNTER = re.compile(r"(?m)^\t?(Jobs \w+|Data since|[A-Z]+_[A-Z_]+)(?:: +| +\( *\d+\) count:| .*\()(\d+)")


class Hints:
    def __init__(self) -> None:
        self.database_lags = False  # The controller has records that the accounting database has yet to get.
        self._counters: dict[str, str] = {}
        self._offset = 0.0

    def now(self) -> float:
        """The time on the controller's clock, from which all of Slurm's times come."""
        return time.time() + self._offset

    def read(self) -> News:
        asked = time.time()
        try:
            text = run("sdiag", patience=PATIENCE)
        except Refused:  # A site may keep sdiag from ordinary users.
            return OF_JOBS | News.PARTITIONS
        return self.take(text, asked, time.time())

    def take(self, text: str, asked: float, answered: float) -> News:
        if stamp := re.search(r"output at .*\((\d+)\)", text):
            # It tells only whole seconds, so the offset is moved no further than it must be.
            self._offset = min(max(self._offset, int(stamp[1]) - answered), int(stamp[1]) + 1 - asked)
        self.database_lags = bool(re.search(r"DBD Agent queue size: *[1-9]", text))
        before, self._counters = self._counters, dict(_COUNTER.findall(text))
        changed, news = " ".join(name for name, _ in before.items() ^ self._counters.items()), NOTHING
        for pattern, meaning in _COUNTERS.items():
            if re.search(pattern, changed):
                news |= meaning
        return news
