"""How many GPUs each pool had over a period, how many were out of service, and each budget's claim to them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from math import inf

from fairgpu.core.constraints import Names
from fairgpu.core.model import NodeState
from fairgpu.figures.history import Span
from fairgpu.figures.series import Series, Steps
from fairgpu.reports.queries import History, TreeInForce
from fairgpu.store.schema import UNHEALTHY
from fairgpu.units import WHOLE


class Capacity:
    def __init__(self, history: History) -> None:
        self.installed: defaultdict[str, list[Span]] = defaultdict(list)  # The keys are pools.
        self.out_of_service: list[Span] = []  # Negative spans subtract the GPUs that jobs still held there.
        self.bypassing: defaultdict[str, list[Span]] = defaultdict(list)  # The keys are namespaces.
        self.drains: list[tuple[int, int]] = []  # Each pair is when a drain began, and when a job left the node.
        self._largest: defaultdict[str, Counter[str]] = defaultdict(Counter)  # It has each pool's nodes' most GPUs.

        # This has each state of a node that was out of service, with the time when its drain began.
        outages: dict[int, tuple[Span, int | None]] = {}
        draining_since: dict[str, int | None] = {}
        outside: defaultdict[str, list[tuple[str, Span]]] = defaultdict(list)
        for name, namespace, gpus, start, end in history.outside_use():
            outside[name].append((namespace, Span(start, end, gpus)))
        for node in history.nodes():
            began = (draining_since.get(node.name) or node.at) if node.state == NodeState.DRAINING else None
            draining_since[node.name] = began
            if node.state is not None and node.ends > history.since and history.pool in (None, node.pool):
                span = Span(node.at, node.ends, sum(map(bool, node.gpu_uuids)))
                _extend(self.installed[node.pool], span)
                largest = self._largest[node.pool]
                largest[node.name] = max(largest[node.name], int(span.gpus))
                if node.state != NodeState.READY:
                    outages[node.id] = span, began
                    self.out_of_service.append(span)
                for namespace, use in outside[node.name]:
                    if (start := max(use.start, span.start)) >= (end := min(use.end, span.end)):
                        continue
                    if namespace == UNHEALTHY:
                        if node.state == NodeState.READY:
                            self.out_of_service.append(Span(start, end, min(use.gpus, span.gpus)))
                    else:  # These GPUs are not ours to give, so they count nowhere.
                        self.installed[node.pool].append(less := Span(start, end, -min(use.gpus, span.gpus)))
                        if node.state != NodeState.READY:
                            self.out_of_service.append(less)
                        if namespace:
                            self.bypassing[namespace].append(Span(start, end, -less.gpus))
        for held in history.held_out_of_service() if outages else ():
            if held.id in outages:
                span, began = outages[held.id]
                end = min(span.end, held.ended)
                self.out_of_service.append(
                    Span(max(span.start, held.started), end, -min(held.centigpus / WHOLE, span.gpus))
                )
                if began is not None:
                    self.drains.append((began, end))

    def usable(self, pool: str, demand: Mapping[Names, Iterable[tuple[int, int, int]]], hours: Steps) -> list[float]:
        """Add up changes in demand, by the hour. Jobs that are confined to some nodes can want no more than those."""
        totals = [0.0] * len(hours)
        for names, changes in demand.items():
            series = Series(hours)
            for change in changes:
                series.change(*change)
            most = inf if names is None else sum(self._largest[pool][name] for name in names) * hours.length
            totals = [total + min(wanted, most) for total, wanted in zip(totals, series.totals(), strict=True)]
        return totals

    def claims(self, pool: str, trees: list[TreeInForce], hours: Steps) -> Iterator[tuple[str, list[float]]]:
        """For each budget, its claim to the pool in each hour, in GPU-milliseconds."""
        terms = []
        for version, end in zip(trees, [*(version.start for version in trees[1:]), hours.until], strict=True):
            installed = Series(Steps.aligned(version.start, end, hours.length, hours.origin), self.installed[pool])
            terms.append((version.claims(pool), hours.index(version.start), installed.totals()))
        for path in dict.fromkeys(path for claims, _, _ in terms for path in claims):
            by_hour = [0.0] * len(hours)
            for claims, first, gpu_times in terms:
                if claim := claims.get(path):
                    for hour, gpu_time in enumerate(gpu_times, first):
                        by_hour[hour] += claim * gpu_time
            yield path, by_hour


def _extend(spans: list[Span], span: Span) -> None:
    """Add a span, or lengthen the last one, since most changes to a node leave its GPUs as they were."""
    if spans and (spans[-1].end, spans[-1].gpus) == (span.start, span.gpus):
        span = span._replace(start=spans.pop().start)
    spans.append(span)
