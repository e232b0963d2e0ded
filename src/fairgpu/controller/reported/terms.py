"""Works out a reported job's request. Nobody can be refused, so caps are applied, and other faults bar the job."""

from dataclasses import replace
from functools import reduce

from fairgpu.budgets.state import BudgetsView
from fairgpu.controller.jobs.submitting import choose_budget, fill_in
from fairgpu.core.budgets import Move, within
from fairgpu.errors import BadInput, Forbidden, NotFound
from fairgpu.executors.base import JobSeen
from fairgpu.slurm.accounts import as_path, find_budget
from fairgpu.spec import UNSET, JobSpec, Request
from fairgpu.state.callers import Caller
from fairgpu.state.jobs import JobsView
from fairgpu.text import OWN_JOBS, printable, some

UNASSIGNED = "unassigned"  # Reports show under this name what was run with no account and no budget.
_MAX_INTEGER = 2**31 - 1
_REMEMBERED = 10_000


class Terms:
    """The answers hold until the tree or the nodes change."""

    def __init__(self, jobs: JobsView, budgets: BudgetsView) -> None:
        self._jobs, self.tree = jobs, jobs.scheduler.tree
        self._is_leaf = {budget.path: not self.tree.children(budget.path) for budget in self.tree}
        back = [Move(move.new, move.old) for move in reversed(budgets.moves)]
        self._renamed = {reduce(lambda at, move: move.of(at), back, path): path for path in self._is_leaf}
        self._moves = list(budgets.moves)
        self._known: dict[object, tuple[Request, str | None]] = {}
        self._budgets: dict[object, tuple[str, str | None]] = {}

    def of(self, seen: JobSeen) -> tuple[Request, str | None]:
        """The job's request, and a sentence if that could not be granted."""
        spec = seen.spec
        key = seen.user, spec.request, spec.debug, spec.payload.terminal, seen.account_checked, seen.may_charge
        if key not in self._known:
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            if (payer := (seen.user, spec.request.budget, seen.account_checked, seen.may_charge)) not in self._budgets:
                self._budgets[payer] = (
                    self._budget(*payer[:3]) if seen.may_charge is None else self._among(seen.may_charge, payer[1])
                )
            budget, unpaid = self._budgets[payer]
            request = self._request(spec, seen.user, budget)
            self._known[key] = request, unpaid or self.fault(request)
        return self._known[key]

    def fault(self, request: Request) -> str | None:
        try:
            self._jobs.scheduler.check(request)
        except BadInput as error:
            return str(error)
        return None

    def _request(self, spec: JobSpec, user: str, budget: str) -> Request:
        asked, policy = spec.request, self._jobs.scheduler.policy
        has_nodes = any(pool.nodes for pool in self._jobs.scheduler.pools.values())
        asked = replace(
            asked,
            pool=printable(asked.pool) or ("" if has_nodes else "default"),
            min_runtime=min(asked.min_runtime, policy.max_min_runtime, asked.timeout or policy.max_min_runtime),
            grace=min(asked.grace, policy.max_grace),
            priority=max(min(asked.priority, _MAX_INTEGER), -_MAX_INTEGER),
        )
        spec = replace(spec, request=asked, debug=spec.debug and asked.min_runtime == UNSET)
        request = fill_in(self._jobs, spec, user, budget)
        # One pool that is too small must not keep the job out of the others.
        if usable := [name for name in request.pools if not self.fault(replace(request, pool=name, pools=()))]:
            return replace(request, pool=usable[0], pools=tuple(usable) if len(usable) > 1 else ())
        return request

    def _budget(self, user: str, account: str, is_checked: bool) -> tuple[str, str | None]:
        """A job with no budget may run anyway, and is then charged under its account's name, outside the tree."""
        tree, option = self.tree, self._jobs.spelling.option("--budget", "NAME")
        if not account:
            try:
                return choose_budget(tree, Caller(user, admin=False), None, option), None
            except (BadInput, Forbidden) as error:
                return UNASSIGNED, str(error)
        try:
            path = self._find(account)
        except BadInput as error:
            fault = f"its account has no budget: ask a manager for one, or use {option} ({error})"
            return as_path(account[:200]), fault
        if not self._is_leaf[path]:
            return f"{path}/{OWN_JOBS}", f"budget {path!r} is divided: name one of its parts with {option}"
        if is_checked or tree.names(path, user) or tree.is_open(path):
            return path, None
        return path, f"{user} is not a member of budget {path!r}: ask its manager, or use {option}"

    def _among(self, allowed: tuple[str, ...], label: str) -> tuple[str, str | None]:
        """Choose a leaf of these branches. A label holds no slash, so it has dots, or only the end of the path."""
        option = self._jobs.spelling.option("--budget", "NAME")
        branches = [
            path if path in self._is_leaf else reduce(lambda at, move: move.of(at), self._moves, path)
            for path in allowed
        ]
        found = leaves = [it.path for it in self.tree.leaves() if any(within(it.path, path) for path in branches)]
        if not leaves:
            return UNASSIGNED, f"its namespace may charge only {some(allowed)}, and there is no such budget"
        if label:
            wanted = label.replace("/", ".")
            now = [(path.replace("/", "."), path) for path in leaves]
            former = [(old.replace("/", "."), path) for old, path in self._renamed.items() if path in leaves]
            for names in now, former:
                found = [path for name, path in names if name == wanted]
                if found := found or [path for name, path in names if name.endswith(f".{wanted}")]:
                    break
        if len(found) == 1:
            return found[0], None
        if not found and (parts := [path for path in leaves if f".{wanted}." in f".{path.replace('/', '.')}"]):
            choices = some([path.replace("/", ".") for path in parts])
            return UNASSIGNED, f"budget {label!r} is divided: use {option}, where NAME is one of {choices}"
        choices = some([path.replace("/", ".") for path in found or leaves])
        fault = "say who pays" if found else f"its namespace may not charge budget {label[:80]!r}: say who pays"
        return UNASSIGNED, f"{fault} with {option}, where NAME is one of {choices}"

    def _find(self, account: str) -> str:
        try:
            return find_budget(account, self._is_leaf) or self.tree.leaves()[0].path
        except NotFound:  # A budget that was renamed here still pays for its account.
            former = find_budget(account, {old: self._is_leaf[new] for old, new in self._renamed.items()})
            return self._renamed[former or ""]
