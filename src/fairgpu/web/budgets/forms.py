"""The pages on which a change is asked for, previewed and decided."""

import asyncio
from typing import Annotated, Literal

from fastapi import Path, Request, Response

from fairgpu.api.bodies import Sentence
from fairgpu.api.bridge import Server
from fairgpu.api.routes.previews import Runs
from fairgpu.controller.budgets import roles, showing
from fairgpu.core.budgets import parent_of
from fairgpu.errors import Forbidden, NotFound
from fairgpu.web import pages
from fairgpu.web.budgets.rights import Rights

router = pages.router()
Id = Annotated[int, Path(ge=1, lt=2**63)]


@router.get("/budgets/requests/{id}")
async def show_request(request: Request, server: Server, viewer: pages.Viewer, id: Id) -> Response:
    found = await asyncio.to_thread(server.controller.store.budget_log.requests, 1, id)
    if not found:
        raise NotFound(f"there is no request {id}")
    tree, version = await server.read(lambda lab: (lab.scheduler.tree, lab.budgeting.version))
    return pages.page(
        request,
        "budgets/request.html",
        ask=showing.of_request(found[0]),
        tree=tree,
        tree_version=version,
        rights=Rights(tree, viewer),
        deciders=roles.managers(tree, parent_of(found[0].path)),
    )


@router.get("/budgets/previews/{id}")
async def show_effects(request: Request, runs: Runs, viewer: pages.Viewer, id: Id) -> Response:
    """A part of a page, which the script puts under its form."""
    result = runs.view(id)["result"]
    if result is None:
        raise NotFound(f"preview {id} has no result")
    effects = [effect for effect in result["budgets"] if effect["notable"]]
    hours = [(effect["before"]["gpu_hours"], effect["after"]["gpu_hours"]) for effect in effects]
    widest = max((max(abs(after - before), before / 20) for before, after in hours), default=0)  # small looks small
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
        lambda lab: (lab.scheduler.tree, lab.budgeting.standing, lab.budgeting.version)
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
