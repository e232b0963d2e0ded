"""The half of the Slurm executor that reads. Its one thread polls Slurm, and reports whatever has changed."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import Future, wait
from functools import partial
from queue import SimpleQueue

from fairgpu.core.budgets import BudgetTree
from fairgpu.errors import FairgpuError
from fairgpu.executors.base import AccountsSeen, AttemptId, Launch, NodeGone, NodeSeen, Observation
from fairgpu.executors.slurm import accounts, limits
from fairgpu.executors.slurm.background import in_background
from fairgpu.executors.slurm.blind_spots import blind_spots
from fairgpu.executors.slurm.drains import Drains
from fairgpu.executors.slurm.hints import OF_JOBS, News
from fairgpu.executors.slurm.history import has_database
from fairgpu.executors.slurm.job_reports import Context, JobReports
from fairgpu.executors.slurm.nodes import Pools
from fairgpu.executors.slurm.past_jobs import PastJobs
from fairgpu.executors.slurm.polling import GOVERNING, WATCHING, Poller
from fairgpu.executors.slurm.records import Cluster, home_of
from fairgpu.executors.slurm.refusals import Refusals
from fairgpu.executors.slurm.status import Status, munge_socket, private_data, read_private_data

log = logging.getLogger("fairgpu")

_FIRST_ANSWER = 5  # The server waits so many seconds for the first reading, and then starts paused.
_ACCOUNTS_EVERY = 60
_COMMIT_DELAY = 3  # The database may tell the controller of a change some seconds before it shows it to others.
_WAIT_FOR_ACCOUNTS = 2  # Jobs are reported after the accounts that they name, unless the database takes longer.
_BOOKINGS_EVERY = 30  # Whether a job would end before a reservation begins depends on the time.
_SHORTEST_REST = 0.02


class Watcher:
    """Any thread may call the public methods, and only `open` blocks."""

    def __init__(
        self,
        report: Callable[[Observation], None],
        pause: Callable[[str | None], None],
        on_reading: Callable[[Cluster], None],
        refusals: Refusals,
    ) -> None:
        self.drains, self._refusals = Drains(), refusals
        self._report, self._pause, self._on_reading = report, pause, on_reading
        self._wake, self._closed, self._answered = threading.Event(), threading.Event(), threading.Event()
        self._calls: SimpleQueue[Callable[[], None]] = SimpleQueue()  # The thread makes these before its next reading.
        self._poller, self._jobs = Poller(), JobReports(report, self._wake.set)
        self._past = PastJobs(report, self._jobs)
        self.now = self._poller.hints.now
        self._told: frozenset[str] = frozenset()  # The server was told to govern these partitions.
        self._followed: dict[AttemptId, tuple[str, str]] = {}  # Each has its job's reference and user.
        self._asked: set[str] = set()
        self._context: Context | None = None
        self._nodes: dict[str, NodeSeen] = {}
        self._tree: BudgetTree | None = None
        self._limits: limits.Limits | None = None
        self._accounts: Future[tuple[BudgetTree | None, limits.Limits]] | None = None
        self._private_in_database: frozenset[str] | None = None
        self._default_accounts: Mapping[str, str] = {}
        self._account_names: set[str] = set()
        self._accounts_due = self._bookings_due = 0.0
        self._has_read_accounts = self._accounts_changed = False
        self._blind_spots: tuple[str, ...] = ()
        self._warned: set[str] = set()
        self._thread = threading.Thread(target=self._run, name="slurm", daemon=True)

    def open(self) -> None:
        self._thread.start()
        if not self._answered.wait(_FIRST_ANSWER):
            self._pause("Slurm's controller has not answered yet. Check it with `scontrol ping`")

    def close(self) -> None:
        self._closed.set()
        self._wake.set()
        self._past.close()
        if self._thread.is_alive():
            self._thread.join(1)  # A command that hangs must not hold up the server's exit.

    @property
    def cluster(self) -> Cluster | None:
        return self._context.cluster if self._context else None

    @property
    def status(self) -> Status:
        if not (context := self._context):
            return Status()
        config, partitions = context.cluster.config, context.cluster.partitions
        in_database = self._private_in_database if has_database(config) else frozenset()
        return Status(
            governed=tuple(sorted(context.governed)),
            watched=tuple(sorted(name for name in partitions if home_of(name) not in context.governed)),
            governed_nodes=frozenset().union(*(partitions[name].nodes for name in self._told & partitions.keys())),
            blind_spots=self._blind_spots,
            history=self._past.progress if has_database(config) else None,
            private=None if in_database is None else in_database | private_data(config.get("PrivateData", "")),
            munge_socket=munge_socket(config),
            default_accounts=self._default_accounts,
        )

    def govern(self, partitions: Collection[str]) -> None:
        self._told = frozenset(partitions)
        self._call(self._poller.doubt)

    def expect(self, jobs: Mapping[str, str], history_age: float | None) -> None:
        def begin(jobs: Mapping[str, str], stored_until: float | None) -> None:
            self._jobs.expect(jobs)
            self._past.begin(stored_until)
            if self._tree:
                self._report(AccountsSeen(self._tree))

        self._call(partial(begin, dict(jobs), None if history_age is None else self.now() - history_age))

    def set_drained(self, node: str, reason: str | None) -> None:
        self.drains.wanted[node] = reason
        self._wake.set()

    def refresh(self, *references: str) -> None:
        """Read these jobs at once, or else whatever is running."""
        self._call(partial(self._asked.update, references) if references else partial(self._poller.doubt, OF_JOBS))

    def follow(self, launch: Launch) -> None:
        """The governor reports this attempt, so its job's runs are withheld."""
        if launch.payload.reference:
            self._followed[launch.id] = launch.payload.reference, launch.user

    def forget(self, attempt: AttemptId) -> None:
        def let_go() -> None:  # A reading that is under way may be older than the attempt's end.
            if job := self._followed.pop(attempt, None):
                self._asked.add(job[0])
                self._jobs.repeat(*job)

        self._call(let_go)

    def _call(self, call: Callable[[], None]) -> None:
        self._calls.put(call)
        self._wake.set()

    def _run(self) -> None:
        after_gap = False
        while not self._closed.is_set():
            self._wake.clear()
            began, pace = time.monotonic(), GOVERNING if self._told else WATCHING
            try:
                while not self._calls.empty():
                    self._calls.get()()
                references = {reference for reference, _ in list(self._followed.values())}
                news = self._poller.poll(pace, self._asked, references)
                self._asked.clear()
                if self._closed.is_set():
                    return
                self._take(self._poller.cluster, news, after_gap)
                trouble = None
            except FairgpuError as error:
                trouble = f"{error}. Check its controller with `scontrol ping`"
            except Exception as error:
                if self._is_new(repr(error)):
                    log.exception("following Slurm hit an error, and carries on")
                trouble = "fairgpu cannot understand what Slurm says: see the server's log"
            self._pause(trouble)
            self._answered.set()
            if after_gap := trouble is not None:
                self._poller.doubt()
            # A controller that is slow to answer is busy, so it is asked less often.
            self._closed.wait(2 if trouble else _SHORTEST_REST if (took := time.monotonic() - began) < 1 else took / 2)
            self._wake.wait(pace.tick - _SHORTEST_REST)

    def _take(self, cluster: Cluster, news: News, after_gap: bool) -> None:
        last = self._context
        is_fresh = last is None or cluster is not last.cluster
        has_new_limits = self._follow_accounts(cluster, news, is_fresh)
        if is_fresh:
            self._on_reading(cluster)
        context = self._context = last if last and not (is_fresh or has_new_limits) else self._new_context(cluster)
        if cluster.bookings and time.monotonic() > self._bookings_due:
            self._bookings_due = time.monotonic() + _BOOKINGS_EVERY
            self._jobs.review_all()
        whole_at, lags = self._poller.whole_at, self._poller.hints.database_lags
        self._jobs.update(context, {reference for reference, _ in list(self._followed.values())}, whole_at, lags)
        if self._has_read_accounts:
            self._past.update(context, whole_at, lags, after_gap)
        self.drains.apply(cluster, context.governed)

    def _new_context(self, cluster: Cluster) -> Context:
        last = self._context
        pools = last.pools if last and last.pools.matches(cluster) else Pools(cluster)
        governed = self._told & pools.governed
        limited = self._refusals.reached(cluster) | (self._limits.reached(cluster) if self._limits and governed else {})
        if not last or last.pools is not pools or last.governed != governed:
            self._jobs.review_all()
        else:
            self._jobs.review(id for id, _ in last.limited.items() ^ limited.items())
        if not last or last.cluster.nodes is not cluster.nodes:
            for change in self._node_changes({name: pools.seen(node) for name, node in cluster.nodes.items()}):
                self._report(change)
        if not last or last.cluster.config is not cluster.config:
            self._blind_spots = tuple(blind_spots(cluster.config))
            for spot in filter(self._is_new, self._blind_spots):
                log.warning(spot)
        return Context(cluster, pools, governed, limited, self.now)

    def _node_changes(self, nodes: dict[str, NodeSeen]) -> Iterator[Observation]:
        before, self._nodes = self._nodes, nodes
        yield from (node for name, node in nodes.items() if before.get(name) != node)
        yield from map(NodeGone, before.keys() - nodes.keys())

    def _follow_accounts(self, cluster: Cluster, news: News, is_fresh: bool) -> bool:
        """Report the accounts if they have changed. Return whether they, and so the limits, were read again."""
        names = {job.account for job in cluster.jobs.values()} if is_fresh and has_database(cluster.config) else set()
        unknown = names - self._account_names
        if unknown or News.ACCOUNTS in news:
            self._accounts_due, self._accounts_changed = 0, True
            self._account_names |= unknown
            self._refusals.clear()
        if not self._accounts and time.monotonic() >= self._accounts_due:
            self._accounts_due = time.monotonic() + (_COMMIT_DELAY if self._accounts_changed else _ACCOUNTS_EVERY)
            self._accounts_changed = False
            self._accounts = in_background(partial(self._read_accounts, cluster), lambda: None)
            if unknown or not self._context:
                wait([self._accounts], _WAIT_FOR_ACCOUNTS)
        if not self._accounts or not self._accounts.done():
            return False
        answer, self._accounts = self._accounts, None
        try:
            tree, self._limits = answer.result()
        except FairgpuError as error:
            self._accounts_due = time.monotonic() + 10
            if self._is_new(str(error).rpartition("\n")[2]):
                log.warning(
                    "Slurm's accounts cannot be read, so budgets stay as they are", extra={"fields": {"cause": error}}
                )
            return False
        if tree and list(tree) != list(self._tree or ()):
            self._report(AccountsSeen(tree))
        self._tree, self._has_read_accounts = tree, True
        return True

    def _read_accounts(self, cluster: Cluster) -> tuple[BudgetTree | None, limits.Limits]:
        if has_database(cluster.config):
            self._private_in_database, self._default_accounts = read_private_data(), accounts.read_defaults()
        return accounts.read(), limits.read()

    def _is_new(self, warning: str) -> bool:
        is_new = warning not in self._warned
        self._warned.add(warning)
        return is_new
