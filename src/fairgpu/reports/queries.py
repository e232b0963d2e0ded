"""The queries behind a report. The database does the adding up, since its driver lets other threads run meanwhile.

The rows that come back grow with the budgets, hours and outages, and not with the attempts.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Row,
    Select,
    Subquery,
    Text,
    case,
    cast,
    func,
    select,
    true,
    union_all,
)
from sqlalchemy.dialects.postgresql import JSON

from fairgpu.budgets.tables import changes
from fairgpu.core.budgets import DEFAULT_TREE, BudgetTree, Move, parent_of
from fairgpu.core.constraints import Names
from fairgpu.core.model import NodeState, Outcome, amount_of
from fairgpu.spec import usable_nodes
from fairgpu.store.records import read_held, read_tree
from fairgpu.store.schema import attempts, budget_trees, jobs, node_states, outside_use, past_demand
from fairgpu.store.sql import within_branch
from fairgpu.units import WHOLE

# A row has the pool, the budget, the nodes that the jobs may use, the hour, the change in centigpus, and that change
# times its offset in the hour.
Demand = tuple[str, str, Names, int, int, int]
WaitRun = tuple[int, str, Sequence[int]]  # A row has the hour, the class of job and the sorted waits.
# A row has the period, the cause, the class of job, the notices, and how many came inside a minimum runtime.
Notices = tuple[int, str, str, int, int]
Time = ColumnElement[int] | int
_EACH = jobs.c.gpus * WHOLE + jobs.c.fraction
_SIZE = jobs.c.nodes * _EACH  # This is in centigpus, so that the database adds up whole numbers.
_HELD = func.coalesce(attempts.c.centigpus, _SIZE)
_PREEMPTED = attempts.c.cause.in_([Outcome.PREEMPTED.value, Outcome.DRAINED.value])
_INSIDE_MIN_RUNTIME = (
    _PREEMPTED
    & ~attempts.c.forced
    & (attempts.c.notice < func.coalesce(attempts.c.running_since, attempts.c.notice) + attempts.c.contract)
)


class Use(NamedTuple):
    """The GPU-milliseconds that one budget's jobs had in one period."""

    period: int
    budget: str
    held: float
    funded: float
    running: float
    lost: float  # A stop threw away the progress of this part of the running time.
    lost_funded: float


class Stay(NamedTuple):
    """An attempt held these centigpus on a node that was in the state with this id."""

    id: int
    started: int
    ended: int
    centigpus: int


class Cuts(NamedTuple):
    """Cuts time into numbered steps of one length, in SQL."""

    origin: int
    length: int

    def of(self, time: ColumnElement[int]) -> ColumnElement[int]:
        return (time - self.origin) // self.length

    def end_of(self, time: ColumnElement[int]) -> ColumnElement[int]:
        return time + self.length - (time - self.origin) % self.length


class TreeInForce(NamedTuple):
    """One version of the tree. Jobs are renamed when their budget moves, so its claims go by today's paths too."""

    start: int
    tree: BudgetTree
    later_moves: list[Move]

    def path_of(self, path: str) -> str:
        for move in self.later_moves:
            path = move.of(path)
        return path

    def claims(self, pool: str) -> dict[str, float]:
        """A parent's claim is the sum for the leaves that are below it today."""
        then, claims = self.tree.claims(pool), defaultdict[str, float](float)
        for leaf in self.tree.leaves():
            path = self.path_of(leaf.path)
            while path:
                claims[path] += then[leaf.path]
                path = parent_of(path)
        return claims


@dataclass(frozen=True, slots=True)
class History:
    """The time from `since` to `until`, for one pool and one branch of budgets if they are given."""

    db: Connection
    since: int
    until: int
    pool: str | None
    budget: str | None
    debug_runtime: int
    by_user: bool = False  # In demand and use, a space and the user's name follow the budget's path.

    def trees(self) -> Iterator[TreeInForce]:
        """The tree that was in force at the start, and each that followed."""
        moved = select(changes.c.at, changes.c.moved).where(changes.c.moved.is_not(None)).order_by(changes.c.version)
        moves = [(row.at, Move(*row.moved)) for row in self.db.execute(moved)]
        version, at = budget_trees.c.version, budget_trees.c.at
        first = self.db.scalar(select(func.max(version)).where(at <= self.since))
        if first is None:
            yield TreeInForce(self.since, DEFAULT_TREE, [move for _, move in moves])
        query = select(budget_trees).where(version >= (first or 0), at < self.until).order_by(version)
        for row in self.db.execute(query):
            later = [move for when, move in moves if when > row.at]
            yield TreeInForce(max(row.at, self.since), read_tree(row.budgets), later)

    def pools(self) -> list[str]:
        return sorted(self.db.scalars(select(node_states.c.pool).where(node_states.c.at < self.until).distinct()))

    def nodes(self) -> Iterator[Row[Any]]:
        """Every state of every node up to `until`, from `at` to `ends`, node by node in order."""
        states = self._node_states()
        return iter(self.db.execute(select(states).order_by(states.c.name, states.c.id)))

    def outside_use(self) -> Iterator[Sequence[Any]]:
        """The node, namespace, GPUs, start and end of each use outside fairgpu."""
        use = outside_use.c
        query = select(*use["node", "namespace", "gpus", "started"], self._end(use.ended))
        return iter(
            self.db.execute(query.where(use.started < self.until, use.ended.is_(None) | (use.ended > self.since)))
        )

    def held_out_of_service(self) -> Iterator[Stay]:
        """Each attempt that stayed on a node in a state other than ready."""
        states = self._node_states()
        out = select(states).where(states.c.state != NodeState.READY.value, states.c.ends > self.since).cte()
        slots = attempts.c.slots if self._is_sqlite else cast(attempts.c.slots, JSON)
        ranks = func.json_each(slots).table_valued("key")
        ended = self._end(attempts.c.ended)
        query = (
            select(out.c.id, attempts.c.started, ended.label("ended"), _EACH.label("each"))
            .add_columns(out.c.name, attempts.c.slots, attempts.c.amounts)
            .select_from(attempts.join(ranks, true()).join(out, out.c.name == ranks.c.key).join(jobs))
            .where(attempts.c.started < out.c.ends, ended > out.c.at, ended > self.since)
        )
        for row in self.db.execute(query):
            centigpus = row.each if row.amounts is None else amount_of(read_held(row)[row.name]).centigpus
            yield Stay(row.id, row.started, row.ended, centigpus)

    def demand(self, hours: Cuts) -> Iterator[Demand]:
        """The changes in the GPUs that funded jobs wanted, for a Series."""
        present = select(
            jobs.c.pool, jobs.c.budget, jobs.c.wanted_since.label("started"), jobs.c.ended, _SIZE.label("size")
        )
        earlier = select(*past_demand.c["pool", "budget", "started", "ended", "centigpus"]).join_from(past_demand, jobs)
        limits = jobs.c["within_nodes", "including_nodes", "nodes"]
        if self.by_user:
            present = present.add_columns(jobs.c.owner)
            earlier = earlier.add_columns(jobs.c.owner)
        wanted = union_all(present.add_columns(*limits), earlier.add_columns(*limits)).subquery().c
        place = wanted.within_nodes, wanted.including_nodes, case((wanted.including_nodes.is_not(None), wanted.nodes))
        within = (wanted.started < self.until) & (wanted.ended.is_(None) | (wanted.ended >= self.since))
        start, end, size = _latest(wanted.started, self.since), self._end(wanted.ended), wanted.size
        into_first, into_last = ((time - hours.origin) % hours.length for time in (start, end))
        runs_on = hours.of(end) > hours.of(start)  # Most jobs end within the hour, and need no second row.
        starts = (
            hours.of(start),
            case((runs_on, size), else_=0),
            size * case((runs_on, into_first), else_=start - end),
        )
        ends = hours.of(end), -size, -size * into_last
        for (hour, *sums), which in (starts, true()), (ends, runs_on):
            keys = hour, wanted.pool, self._payer(wanted, wanted), *place
            edges = self._chosen(select(*keys, *sums).where(within, which), wanted)
            for index, pool, budget, allowed, required, nodes, centigpus, moment in self._grouped(edges, keys=6):
                yield pool, budget, usable_nodes(nodes, allowed, required), index, int(centigpus), int(moment)

    def use(self, periods: Cuts) -> Iterator[Use]:
        """Add up GPU time by period and budget. Attempts that outlast their first period need a second query."""
        a = attempts.c
        start, end = _latest(a.started, self.since), self._end(a.ended)
        facts = (
            self._payer(a, jobs.c).label("budget"),
            _HELD.label("size"),
            case((a.contract > 0, a.demoted), else_=a.started).label("funded_to"),
            a.running_since,
            a.notice,
            # What was lost lies just before the notice, or the end if there was none.
            case((a.lost > 0, _earliest(a.notice, a.ended) - a.lost)).label("lost_from"),
        )

        def pieces(opens: ColumnElement[int]) -> Select[Any]:
            query = self._jobs(opens.label("opens"), end.label("end"), *facts).join_from(jobs, attempts)
            return self._chosen(query, a).where(opens < end)

        parts = [self._once(pieces(start))]
        if periods.origin + periods.length < self.until:
            later = pieces(periods.end_of(start)).where(_HELD > 0).cte(recursive=True)
            opens = later.c.opens + periods.length
            parts.append(
                select(later.union_all(select(opens, *list(later.c)[1:]).where(opens < later.c.end))).subquery()
            )
        for part in parts:
            piece = self._once(select(part, _earliest(part.c.end, periods.end_of(part.c.opens)).label("closes"))).c
            funded_to, runs_from, runs_to, lost_from = (
                case((time < piece.opens, piece.opens), (time < piece.closes, time), else_=piece.closes)
                for time in (piece.funded_to, piece.running_since, piece.notice, piece.lost_from)
            )
            times = piece.closes - piece.opens, funded_to - piece.opens, _latest(runs_to - runs_from, 0)
            losses = (  # Most attempts lose nothing, and skip the arithmetic.
                case((piece.lost_from.is_(None), 0), else_=_latest(lost_to - lost_from, 0))
                for lost_to in (runs_to, _earliest(runs_to, funded_to))
            )
            query = select(periods.of(piece.opens), piece.budget, *(piece.size * time for time in (*times, *losses)))
            for period, budget, *sums in self._grouped(query, keys=2):
                yield Use(period, budget, *(int(each) / WHOLE for each in sums))

    def waits(self, hours: Cuts) -> Iterator[WaitRun]:
        """The waits, by the hour of submission and the class of job. A job that never started has waited until its end.

        Time that a job spent held, or behind a dependency or its array's limit, does not count as waiting for GPUs.
        """
        runs = attempts.alias()  # A reported job's attempts may have been adopted out of order.
        earliest = select(func.min(runs.c.started)).where(runs.c.job == jobs.c.id).scalar_subquery()
        first_start = case((jobs.c.reported, earliest), else_=attempts.c.started)
        wait = self._end(func.coalesce(first_start, jobs.c.ended)) - jobs.c.submitted - jobs.c.delay
        each = (
            self._chosen(
                self._jobs(hours.of(jobs.c.submitted).label("hour"), self._class(jobs), wait.label("wait")), jobs.c
            )
            .outerjoin_from(jobs, attempts, (attempts.c.job == jobs.c.id) & (attempts.c.number == 1))
            .where(jobs.c.submitted >= self.since, jobs.c.submitted + jobs.c.delay < self.until)
            .where(~jobs.c.gated | attempts.c.started.is_not(None))
            .subquery()
        )
        hour, kind, waited = each.c
        query = select(hour, kind, func.aggregate_strings(cast(waited, Text), " ")).group_by(hour, kind)
        for row in self.db.execute(query):
            yield row[0], row[1], array("q", sorted(map(int, row[2].split())))

    def preemptions(self, periods: Cuts) -> Iterator[Notices]:
        other = jobs.alias()
        cause = case((attempts.c.cause == Outcome.DRAINED.value, "drain"), else_=self._class(other) + "_job")
        kind = case((attempts.c.contract == 0, "spare"), else_=self._class(jobs))
        each = self._notices(
            periods.of(attempts.c.notice), cause, kind, cast(1, BigInteger), case((_INSIDE_MIN_RUNTIME, 1), else_=0)
        )
        query = each.outerjoin(other, other.c.id == attempts.c.displaced_by).where(_PREEMPTED)
        for period, why, stopped, notices, broken in self._grouped(query, keys=3):
            yield period, why, stopped, int(notices), int(broken)

    def violations(self, limit: int) -> Iterator[Sequence[Any]]:
        """The job and the time of the first notices that came inside a minimum runtime."""
        query = self._notices(attempts.c.job, attempts.c.notice).where(_INSIDE_MIN_RUNTIME)
        return iter(self.db.execute(query.order_by(attempts.c.notice).limit(limit)))

    def _payer(self, charged: Any, job: Any) -> ColumnElement[str]:
        payer: ColumnElement[str] = charged.budget + " " + job.owner if self.by_user else charged.budget
        return payer

    def _jobs(self, *columns: ColumnElement[Any]) -> Select[Any]:
        alive = (jobs.c.submitted < self.until) & (jobs.c.ended.is_(None) | (jobs.c.ended >= self.since))
        return select(*columns).where(alive)

    def _notices(self, *columns: ColumnElement[Any]) -> Select[Any]:
        query = select(*columns).join_from(jobs, attempts)
        return self._chosen(query.where(attempts.c.notice >= self.since, attempts.c.notice < self.until), attempts.c)

    def _chosen(self, query: Select[Any], columns: Any) -> Select[Any]:
        if self.pool is not None:
            query = query.where(columns.pool == self.pool)
        if self.budget is not None:
            query = query.where(within_branch(columns.budget, self.budget))
        return query

    def _node_states(self) -> Subquery:
        n = node_states.c
        ends = func.coalesce(func.lead(n.at).over(partition_by=n.name, order_by=n.id), self.until).label("ends")
        states = select(*n["id", "name", "pool", "gpu_uuids", "state", "at"], ends)
        return states.where(n.at < self.until).subquery()

    def _class(self, job: Any) -> ColumnElement[str]:
        """The class of a job, named as `fairgpu export` tags it."""
        return case(
            (job.c.min_runtime == 0, "spare"),
            (job.c.nodes > 4, "large"),
            ((job.c.nodes == 1) & (job.c.min_runtime <= self.debug_runtime), "debug"),
            else_="train",
        )

    def _grouped(self, query: Select[Any], keys: int) -> Iterator[Sequence[Any]]:
        """Group by the first columns, and add up the others."""
        labelled = (column.label(f"c{i}") for i, column in enumerate(query.selected_columns))
        columns = list(self._once(query.with_only_columns(*labelled)).c)
        return iter(self.db.execute(select(*columns[:keys], *map(func.sum, columns[keys:])).group_by(*columns[:keys])))

    def _once(self, query: Select[Any]) -> Subquery:
        """Keep SQLite from merging this subquery into the outer one, which would compute a column at each mention."""
        return (query.offset(0) if self._is_sqlite else query).subquery()

    def _end(self, time: ColumnElement[int]) -> ColumnElement[int]:
        return _earliest(time, self.until)

    @property
    def _is_sqlite(self) -> bool:
        return self.db.dialect.name == "sqlite"


def beginning(db: Connection) -> int | None:
    """When the first node joined. No job that has run is older, since adopting one backdates the first nodes."""
    first: int | None = db.scalar(select(node_states.c.at).order_by(node_states.c.id).limit(1))
    return first


def _earliest(time: ColumnElement[int], other: Time) -> ColumnElement[int]:
    """The earlier of two times, or `other` if `time` is null."""
    return case((time < other, time), else_=other)


def _latest(time: ColumnElement[int], other: Time) -> ColumnElement[int]:
    return case((time > other, time), else_=other)
