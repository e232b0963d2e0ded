"""The pages on which a change to the budgets is requested, previewed and decided."""

import asyncio
from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import Path, Request, Response

from fairgpu import wire
from fairgpu.api.bodies import Sentence
from fairgpu.api.bridge import Server
from fairgpu.budgets import roles
from fairgpu.budgets import views as budget_views
from fairgpu.budgets.tables import BudgetLog
from fairgpu.core.budgets import BudgetTree, parent_of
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
    tree, version = await server.read(lambda lab: (lab.scheduler.tree, lab.budgets.version))
    return pages.page(
        request,
        "budgets/request.html",
        ask=budget_views.of_request(found[0]),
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
    action: Literal["edit", "grant", "request", "add"],
    budget: Sentence = "",
) -> Response:
    tree, standing, version = await server.read(
        lambda lab: (lab.scheduler.tree, lab.budgets.standing, lab.budgets.version)
    )
    current, rights = standing[budget] if budget else None, Rights(tree, viewer)
    if action not in rights.actions(budget):
        raise Forbidden(f"{viewer.name} cannot do that to this budget: its page shows what is open to you")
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
        others=sum(sibling.share for sibling in tree.children(parent) if sibling.path != budget),
        deciders=roles.managers(tree, parent),
    )


@dataclass(frozen=True, slots=True)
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

    def ask(self, path: str) -> bool:
        """Whether the viewer may request a share: they can submit to the budget, but cannot set its share."""
        may = self.tree.names(path, self.viewer.name) or self.tree.is_open(path)
        return may and not self.fund(path)

    def actions(self, path: str) -> dict[str, str]:
        """The forms that are open to the viewer, with their labels."""
        allowed = {
            ("edit", "Edit"): path and self.manages(path),
            ("grant", "Grant for a time"): path and self.fund(path),
            ("request", "Ask for more"): path and self.ask(path),
            ("add", "Divide" if path else "Add a budget"): self.manages(path),
        }
        return dict(action for action, may in allowed.items() if may)
