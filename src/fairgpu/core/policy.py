"""The settings that an administrator may change. Times are milliseconds."""

from dataclasses import dataclass
from functools import cached_property

from fairgpu.core.model import Job
from fairgpu.units import DAY, HOUR, MINUTE, SECOND


@dataclass(frozen=True)
class Policy:
    window: int = 7 * DAY
    max_min_runtime: int = 8 * HOUR
    preemption_margin: int = HOUR
    debug_runtime: int = 15 * MINUTE  # The debug lane takes minimum runtimes up to this long. 0 closes the lane.
    max_grace: int = 10 * MINUTE
    max_spare_grace: int = 30 * SECOND
    max_unsaved: int | None = None  # Read this through `unsaved_limit`, which fills in the default.

    def __post_init__(self) -> None:
        """Work out the derived times at once, so that reading a policy never changes it."""
        for name, member in vars(Policy).items():
            if isinstance(member, cached_property):
                getattr(self, name)

    def grace(self, asked: int, funded: bool) -> int:
        """The grace that a job gets. Spare work must make way at once, so its cap is lower."""
        return min(asked, self.max_grace if funded else self.max_spare_grace)

    def is_debug(self, job: Job) -> bool:
        """Whether the job is short and small enough for the debug lane, whose caps can limit only jobs with GPUs."""
        return job.request.nodes == 1 and 0 < job.min_runtime <= self.debug_runtime and job.request.centigpus > 0

    def may_use_lane(self, job: Job) -> bool:
        """A debug job may use the lane only once, for its first attempt."""
        return not (job.attempts or job.used_lane) and self.is_debug(job)

    def may_backfill(self, job: Job) -> bool:
        """A short job's first attempt may take a gap that fits only its minimum runtime, at the risk of its work."""
        return not job.attempts and job.min_runtime <= self.debug_runtime

    @cached_property
    def unsaved_limit(self) -> int:
        """The longest that a job which is owed GPUs waits for others to save. With 0, it does not wait at all."""
        return self.window * 3 // 7 if self.max_unsaved is None else self.max_unsaved

    @cached_property
    def small_loss(self) -> int:
        """A stop may always destroy this much work, which is about what a restart costs anyway."""
        return max(self.preemption_margin // 12, SECOND // 4)

    @cached_property
    def lookahead(self) -> int:
        """How long a GPU that is held now is assumed to stay held, in the fair-share score."""
        return min(self.max_min_runtime // 2, self.window // 42)

    @cached_property
    def memory(self) -> int:
        """For how long the fair-share score remembers long stretches of unsaved work."""
        return 3 * self.window

    @cached_property
    def spare_turn(self) -> int:
        """How long spare work runs before other spare work may displace it."""
        return 4 * self.preemption_margin

    @cached_property
    def day(self) -> int:
        """The period over which debug work is capped and its demand is measured."""
        return min(DAY, self.window)

    @cached_property
    def review_every(self) -> int:
        """How often every queued job is examined again, since fair-share scores drift as time passes."""
        return min(max(self.preemption_margin // 6, SECOND // 4), 10 * MINUTE)
