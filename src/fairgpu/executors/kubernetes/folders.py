"""Where logs are kept: <log_dir>/<installation>/<job>.<attempt>/<rank>."""

from pathlib import Path

from fairgpu.executors.base import AttemptId
from fairgpu.executors.kubernetes.settings import Settings


class LogFolders:
    def __init__(self, home: Path, installation: str, settings: Settings) -> None:
        self.root = (settings.log_dir or home / "attempts").resolve()
        self._ours = self.root / installation
        self.snapshots = self._ours / "snapshots"  # beside the logs, since a standby sees those

    def of(self, attempt: AttemptId) -> Path:
        return self._ours / f"{attempt.job}.{attempt.number}"

    def last_job(self) -> int:
        """A restored database does not know the newest jobs, and a job with one of their ids would get its files."""
        return max((int(each.stem) for each in self._ours.glob("*.*") if each.stem.isdecimal()), default=0)
