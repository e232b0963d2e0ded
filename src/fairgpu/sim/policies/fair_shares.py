"""Hadoop's instantaneous fair shares: the pool, divided by weight among the queues that have work."""

from math import inf

from fairgpu.core.books.accounts import Account

_HALVINGS = 60


def fair_shares(account: Account, gpus: float) -> dict[Account, float]:
    """The GPUs due to each active leaf budget at or below an account that is due `gpus`."""
    active = [child for child in account.children.values() if child.budget and child.wanted.level]
    if not active:
        return {account: gpus} if account.budget else {}
    shares: dict[Account, float] = {}
    for child, part in zip(active, _divide(gpus, active), strict=True):
        shares |= fair_shares(child, part)
    return shares


def _divide(gpus: float, siblings: list[Account]) -> list[float]:
    """Each gets its weight times one ratio, kept between its minimum and maximum. Find the ratio that uses all."""
    terms = [(a.share, a.min_gpus, _max_gpus(a)) for a in siblings]

    def parts(ratio: float) -> list[float]:
        return [min(max(weight * ratio, least), most) for weight, least, most in terms]

    low, high = 0.0, gpus / min(a.share for a in siblings)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if sum(parts(middle)) < gpus else (low, middle)
    return [round(part, 6) for part in parts(high)]  # or 3.9999999 would put a queue that holds 4 above its share


def _max_gpus(account: Account) -> float:
    return inf if account.budget is None or account.budget.max_gpus is None else account.budget.max_gpus
