"""The pages on which a change to the budgets is requested, previewed and decided."""

import asyncio
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

from fastapi import Path, Request, Response

from fairgpu import wire
from fairgpu.api.bodies import Sentence
from fairgpu.api.bridge import Server
from fairgpu.budgets import roles
from fairgpu.budgets import views as budget_views
from fairgpu.budgets.claims import Claims
from fairgpu.budgets.tables import BudgetLog
from fairgpu.core.budgets import BudgetTree, Move, parent_of, within
from fairgpu.errors import Forbidden, NotFound
from fairgpu.state.callers import Caller
from fairgpu.web import pages

router = pages.router()
Id = Annotated[int, Path(ge=1, lt=2**63)]


@router.get("/budgets/requests/{id}")
async def show_request(request: Request, server: Server, viewer: pages.Viewer, id: Id) -> Response:
    found = await asyncio.to_thread(BudgetLog(server.controller.store).requests, 1, id)
    if not found:
        raise NotFound(f"there is no request {id}")
    tree, claims, version = await server.read(
        lambda lab: (lab.scheduler.tree, Claims(lab.budgets), lab.budgets.version)
    )
    return pages.page(
        request,
        "budgets/request.html",
        ask=budget_views.of_request(found[0], claims),
        claims=claims,
        tree=tree,
        tree_version=version,
        rights=Rights(tree, viewer),
        deciders=roles.managers(tree, parent_of(found[0].path)),
    )


@router.get("/budgets/previews/{id}")
async def show_effects(request: Request, viewer: pages.Viewer, id: Id) -> Response:
    """Return a fragment of HTML, which the page's script puts under the form."""
    result: wire.Comparison | None = request.app.state.previews.view(id)["result"]
    if result is None:
        raise NotFound(f"preview {id} has no result")
    effects = [effect for effect in result["budgets"] if effect["notable"]]
    hours = [(effect["before"]["gpu_hours"], effect["after"]["gpu_hours"]) for effect in effects]
    # A small change must not fill the width.
    widest = max((max(abs(after - before), before / 20) for before, after in hours), default=0)
    return pages.page(request, "budgets/effects.html", result=result, effects=effects, widest=widest)


@router.get("/budgets/{action}")
async def show_form(
    request: Request,
    server: Server,
    viewer: pages.Viewer,
    action: Literal["edit", "grant", "request", "add", "move", "archive", "restore"],
    budget: Sentence = "",
) -> Response:
    tree, standing, claims, version, is_followed = await server.read(
        lambda lab: (
            lab.scheduler.tree,
            lab.budgets.standing,
            Claims(lab.budgets),
            lab.budgets.version,
            lab.budgets.accounts is not None,
        )
    )
    archived = standing.archived.get(budget) if action == "restore" else None
    current, rights = archived or (standing[budget] if budget else None), Rights(tree, viewer)
    if action not in rights.actions(budget):
        raise Forbidden("you cannot do that to this budget: its page shows what is open to you")
    parent = budget if action == "add" else parent_of(budget)
    return pages.page(
        request,
        "budgets/change.html",
        action=action,
        path=budget,
        budget=current,
        tree=tree,
        tree_version=version,
        rights=rights,
        parent=parent,
        claims=claims,
        stakes=[] if archived else claims.stakes(parent, "" if action == "add" else budget),
        is_followed=is_followed,
        deciders=roles.managers(tree, parent),
    )


@dataclass(frozen=True)
class Rights:
    """Which controls a viewer is shown. The API makes the same checks again."""

    tree: BudgetTree
    viewer: Caller

    def manages(self, path: str) -> bool:
        """Whether the viewer may edit the budget's purpose and people, and add budgets below it."""
        return roles.manages(self.tree, self.viewer, path)

    def fund(self, *paths: str) -> bool:
        """Whether the viewer may set these budgets' shares, and decide their requests."""
        return all(self.manages(parent_of(path)) for path in paths)

    @cached_property
    def _own(self) -> set[str]:
        return roles.may_ask_for(self.tree, self.viewer.name)

    def ask(self, path: str) -> bool:
        """Whether the viewer may request a share: the budget is theirs, but they cannot set its share."""
        return path in self._own and not self.fund(path)

    def parents(self, path: str) -> list[str]:
        """The places to which the viewer may move a budget. "" is the top."""
        places = (place for place in ("", *(budget.path for budget in self.tree)) if not within(place, path))
        return [place for place in places if self.manages(roles.above_both(Move(path, place)))]

    def actions(self, path: str) -> dict[str, str]:
        """The forms that are open to the viewer, with their labels."""
        if path in self.tree.archived:
            return {"restore": "Restore"} if self.fund(path) else {}
        allowed = {
            ("edit", "Edit"): path and self.manages(path),
            ("grant", "Grant for a time"): path and self.fund(path),
            ("request", "Ask for more"): path and self.ask(path),
            ("add", "Divide" if path else "Add a budget"): self.manages(path),
            ("move", "Rename or move"): path and self.fund(path),
            ("archive", "Archive"): path and self.fund(path),
        }
        return dict(action for action, may in allowed.items() if may)
