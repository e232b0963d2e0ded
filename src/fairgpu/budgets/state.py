"""The budgets as they stand: the tree, the live grants and the pending requests."""

from collections.abc import Callable, Mapping
from typing import Final, Literal, TypeVar, cast

from sqlalchemy import func, select

from fairgpu.budgets import tables
from fairgpu.budgets.records import Grant, ShareRequest, Version
from fairgpu.core.budgets import BudgetTree, Move
from fairgpu.core.scheduler import Scheduler
from fairgpu.core.view import SchedulerView
from fairgpu.errors import Conflict, NotFound
from fairgpu.executors.belongings import Belongings
from fairgpu.store.reading import Reader
from fairgpu.store.records import Writes, read_tree, tree_to_json
from fairgpu.store.schema import budget_trees, server
from fairgpu.store.sql import Statements, last_id, replacing

T = TypeVar("T")


class BudgetsView:
    """The tree in force, `scheduler.tree`, is the standing tree with the active grants laid over it."""

    def __init__(self, store: Reader, scheduler: SchedulerView) -> None:
        self.scheduler, self.log = scheduler, tables.BudgetLog(store)
        self.belongings = Belongings()
        # The database lacks these until the commit. Each version comes with its standing tree.
        self._unsaved: list[tuple[Version, BudgetTree]] = []
        self._unsaved_requests: dict[int, ShareRequest] = {}
        changes, grants, requests = tables.changes, tables.grants, tables.requests
        with store.reading() as db:
            newest = db.execute(select(changes).order_by(changes.c.version.desc()).limit(1)).first()
            live = db.execute(select(grants).where(grants.c.state.in_(["planned", "active"])))
            self._grants = {row.id: Grant(*row) for row in live}
            pending = db.execute(select(requests).where(requests.c.state == "pending"))
            self._requests = {row.id: ShareRequest(*row) for row in pending}
            self._last_grant_id, self._last_request_id = last_id(db, grants), last_id(db, requests)
            moved = db.scalars(select(changes.c.moved).where(changes.c.moved.is_not(None)).order_by(changes.c.version))
            self.moves: Final = tuple(Move(*move) for move in moved)  # These are all that were ever made, in order.
            accounts = db.scalar(select(server.c.accounts))
        self._accounts: BudgetTree | None = accounts and read_tree(accounts)
        self._standing = read_tree(newest.standing) if newest else scheduler.tree
        self._version: int = newest.version if newest else 0
        self.grants: Final[Mapping[int, Grant]] = self._grants
        self.requests: Final[Mapping[int, ShareRequest]] = self._requests

    @property
    def standing(self) -> BudgetTree:
        return self._standing

    @property
    def accounts(self) -> BudgetTree | None:
        """The engine's accounts as they were last reported, if the budgets follow them."""
        return self._accounts

    @property
    def is_only_followed(self) -> bool:
        """Whether nobody but an engine has ever set the budgets."""
        return self._accounts is not None and len({version.author for version in self.versions_since(1)}) == 1

    @property
    def version(self) -> int:
        return self._version

    @property
    def last_grant_id(self) -> int:
        return self._last_grant_id

    @property
    def unsaved_requests(self) -> Mapping[int, ShareRequest]:
        """The requests that the step under way has made or decided."""
        return self._unsaved_requests

    def versions_since(self, version: int) -> list[Version]:
        """That version and all later ones, including those of the step under way."""
        return [*self.log.since(version), *(each for each, _ in self._unsaved if each.version >= version)]

    def pending(self, id: int) -> ShareRequest:
        if id in self.requests:
            return self.requests[id]
        if not 1 <= id <= self._last_request_id:
            raise NotFound(f"there is no request {id}. `fairgpu budget requests` lists them")
        request = self._unsaved_requests.get(id) or self.log.requests(1, id)[0]
        raise Conflict(
            f"request {id} has been {request.state} by {request.decided_by} already: make a new one if need be"
        )

    def wake_at(self) -> int | None:
        """When the next grant starts or lapses."""
        return min((grant.due for grant in self.grants.values()), default=None)


class Budgets(BudgetsView):
    scheduler: Scheduler

    def __init__(self, store: Reader, scheduler: Scheduler, writes: Writes, is_default: bool) -> None:
        super().__init__(store, scheduler)
        self.writes = writes
        self.is_default = is_default  # Nobody has set any budgets yet.
        self.moved = False  # A budget has been renamed, so memory must be loaded again after the commit.

    def once(self, key: str | None, change: Callable[[], T]) -> T:
        """Make a change, or repeat the reply of the one that had this key. It must be the last change of its step."""
        if key is None:
            return change()
        if (reply := self.log.reply(key)) is None:
            reply = change()
            self.writes.add([(tables.replies.insert(), [{"key": key, "reply": reply}])])
        return cast("T", reply)

    def save_version(self, version: Version, standing: BudgetTree, in_force: BudgetTree) -> None:
        """After a move, memory keeps the old names: the commit renames the rows, which are then loaded again."""
        if version.moved:
            self.moved = True
        else:
            self.scheduler.set_budgets(in_force)
            self._standing = standing
        self._version, self.is_default = version.version, False
        self._unsaved.append((version, standing))
        row = {name: getattr(version, name) for name in ("at", "author", "reason", "moved")}
        self.writes.add([(budget_trees.insert(), [row | {"budgets": tree_to_json(in_force)}])])

    def save_accounts(self, accounts: BudgetTree | None) -> None:
        self._accounts = accounts
        self.writes.add([(server.update(), [{"accounts": accounts and tree_to_json(accounts)}])])

    def backdate(self, to: int) -> None:
        """Have reports take the first tree to have been in force since then."""
        first = select(func.min(budget_trees.c.version)).correlate(None).scalar_subquery()
        self.writes.add(
            [(budget_trees.update().where(budget_trees.c.version == first, budget_trees.c.at > to), [{"at": to}])]
        )

    def save_grant(self, grant: Grant) -> None:
        self._last_grant_id = max(self._last_grant_id, grant.id)
        self._grants[grant.id] = grant
        self.writes.add(replacing(tables.grants, [grant._asdict()]))
        if not grant.live:
            del self._grants[grant.id]

    def add_request(self, path: str, share: float, duration: int | None, author: str, reason: str) -> ShareRequest:
        self._last_request_id += 1
        request = ShareRequest(self._last_request_id, path, share, duration, author, reason, self.scheduler.now)
        self._requests[request.id] = self._unsaved_requests[request.id] = request
        self.writes.add(replacing(tables.requests, [request._asdict()]))
        self.writes.note("share requested", request=request.id, by=author, budget=path, share=share, reason=reason)
        return request

    def decide(
        self, request: ShareRequest, state: Literal["approved", "declined", "withdrawn"], by: str, answer: str
    ) -> ShareRequest:
        decided = request._replace(state=state, decided=self.scheduler.now, decided_by=by, answer=answer or None)
        del self._requests[request.id]
        self._unsaved_requests[request.id] = decided
        self.writes.add(replacing(tables.requests, [decided._asdict()]))
        self.writes.note(f"request {state}", request=request.id, by=by, reason=decided.answer)
        return decided

    def take_statements(self) -> Statements:
        unsaved, self._unsaved, self._unsaved_requests = self._unsaved, [], {}
        return (statement for version, standing in unsaved for statement in tables.saving(version, standing))
