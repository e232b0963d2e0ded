"""Create a pod in a namespace whose quota or LimitRange demands amounts that the job did not name.

A refusal says what is missing, so the server needs no right to read those objects, and sets no limit unasked.
"""

import re
from typing import NamedTuple

from fairgpu.executors.kubernetes.api import Api, ApiError
from fairgpu.executors.kubernetes.pods import quantity
from fairgpu.executors.kubernetes.settings import Json

MOST_TRIES = 6
_AMOUNT = r"(\d+(?:\.\d+)?[A-Za-z]*)"


class Share(NamedTuple):
    """A pod's part of its node, in proportion to its GPUs. It stands in for a limit that the job did not name."""

    cpu: float = 1
    memory: float = 1 << 30
    of_cluster: float = 0.01  # The pod has this part of all the GPUs.


async def create_pod(api: Api, pod: Json, share: Share, **params: str) -> Json:
    amounts = _Amounts(pod["spec"], share)
    for _ in range(MOST_TRIES - 1):
        try:
            return await api.create(pod, **params)
        except ApiError as error:
            if error.code not in (403, 422) or not amounts.amend(str(error)):
                raise
    return await api.create(pod, **params)


class _Amounts:
    def __init__(self, spec: Json, share: Share) -> None:
        self._containers = [*spec["containers"], *(spec.get("initContainers") or ())]
        self._share = share
        self._guesses: list[tuple[Json, str, str]] = []  # Only these may change again, since nobody asked for them.

    def amend(self, refusal: str) -> bool:
        """Change what the refusal complains of, and return whether anything changed."""
        before = repr(self._containers)
        demanded = refusal.partition("must specify")[2]
        limited = refusal.partition("limited:")[2]
        for name in ("cpu", "memory"):
            no_limit = rf"less than or equal to {name} limit|{name} [^,]*No limit is specified|{name} max limit to"
            if f"limits.{name}" in demanded or re.search(no_limit, refusal):
                self._add_limits(name)
            if re.search(rf"(?<!limits\.)\b{name}\b(?= for:|,|$)", demanded):
                self._add_requests(name)
            if found := re.search(rf"minimum {name} usage per \w+ is {_AMOUNT}", refusal):
                self._add_requests(name)
                self._bound("requests", name, least=quantity(found[1]))
            if found := re.search(rf"maximum {name} usage per \w+ is {_AMOUNT}", refusal):
                self._bound("limits", name, most=quantity(found[1]))
            if found := re.search(rf"limits\.{name}={_AMOUNT}", limited):  # The quota must go round all the GPUs.
                self._bound("limits", name, most=quantity(found[1]) * self._share.of_cluster)
        return repr(self._containers) != before

    def _add_limits(self, name: str) -> None:
        self._add_requests(name)  # Otherwise the request would become the limit, which the planner has not counted.
        for container in self._containers:
            asked, limits = _part(container, "requests"), _part(container, "limits")
            if name not in limits and quantity(str(asked[name])) and not self._is_guess(asked, name):
                limits[name] = asked[name]
            elif name not in limits:
                self._guess(limits, "limits", name, getattr(self._share, name))

    def _add_requests(self, name: str) -> None:
        for container in self._containers:
            if name not in _part(container, "requests") | _part(container, "limits"):
                self._guess(_part(container, "requests"), "requests", name, 0)

    def _guess(self, amounts: Json, part: str, name: str, amount: float) -> None:
        amounts[name] = _written(name, amount)
        self._guesses.append((amounts, part, name))

    def _is_guess(self, amounts: Json, name: str) -> bool:
        return any(each is amounts and guessed == name for each, _, guessed in self._guesses)

    def _bound(self, part: str, name: str, least: float = 0, most: float = float("inf")) -> None:
        for amounts, *guess in self._guesses:
            if guess == [part, name]:
                amounts[name] = _written(name, min(max(quantity(amounts[name]), least), most))


def _part(container: Json, part: str) -> Json:
    resources = container["resources"] = container.get("resources") or {}
    amounts: Json = resources.get(part) or {}
    resources[part] = amounts
    return amounts


def _written(name: str, amount: float) -> str:
    return f"{int(round(amount * 1000, 3))}m" if name == "cpu" else str(int(amount))
