"""The queues in the allocation file of Hadoop's Fair Scheduler, fair-scheduler.xml."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.parsers import expat

from fairgpu.budgets.settings import MAX_GPUS
from fairgpu.core.budgets import MAX_SHARE
from fairgpu.errors import BadInput
from fairgpu.importers.records import Contents, Source, for_cell
from fairgpu.slurm.account_tree import Account
from fairgpu.text import some
from fairgpu.units import LONGEST, SECOND

MAX_NESTING = 32
MAX_ELEMENTS = 200_000

_QUEUES = ("queue", "pool")
_TIMEOUTS = ("minsharepreemptiontimeout", "fairsharepreemptiontimeout")
_USED = {*_QUEUES, *_TIMEOUTS, *(f"default{name}" for name in _TIMEOUTS)}
_USED |= {"weight", "minresources", "maxresources", "queuemaxresourcesdefault"}


@dataclass(slots=True)
class _Element:
    tag: str
    name: str
    line: int
    text: list[str] = field(default_factory=list)
    children: list["_Element"] = field(default_factory=list)

    @property
    def settings(self) -> dict[str, "_Element"]:
        return {child.tag.lower(): child for child in self.children}

    @property
    def value(self) -> str:
        return "".join(self.text).strip().lower()


def read_hadoop(source: Source, text: str) -> Contents:
    root = _parse(source, text)
    if root.tag.lower() != "allocations":
        raise source.error(root.line, f"the XML holds <{root.tag[:40]}>, but fair-scheduler.xml holds <allocations>")
    reader = _Queues(source, root.settings.get("queuemaxresourcesdefault"))
    timeouts = {name: root.settings[f"default{name}"] for name in _TIMEOUTS if f"default{name}" in root.settings}
    if not (accounts := list(reader.below(root, "", timeouts))):
        raise BadInput(f"{source.path} has no queues besides root: import the jobs without it")
    source.assume(
        "Weights become shares, GPUs in minResources and maxResources become min_gpus and max_gpus, and the shorter "
        "of a queue's two preemption timeouts becomes preempt_after. A queue with neither timeout never preempts "
        "in Hadoop, but does here."
    )
    if reader.unused:
        source.assume(f"These settings are left out: {some(sorted(reader.unused))}.")
    return Contents(accounts=accounts)


class _Queues:
    def __init__(self, source: Source, default_max: _Element | None) -> None:
        self._source, self._default_max = source, default_max
        self._keys: set[str] = set()
        self.unused: set[str] = set()

    def below(self, parent: _Element, prefix: str, inherited: dict[str, _Element]) -> Iterator[Account]:
        self.unused.update(child.tag for child in parent.children if child.tag.lower() not in _USED)
        for queue in (child for child in parent.children if child.tag.lower() in _QUEUES):
            timeouts = inherited | {name: queue.settings[name] for name in _TIMEOUTS if name in queue.settings}
            if not prefix and queue.name.lower() == "root":
                yield from self.below(queue, "", timeouts)
                continue
            key = f"{prefix}.{queue.name}".lstrip(".").lower()
            if not queue.name or key in self._keys:
                raise self._source.error(queue.line, 'each queue needs a name of its own, as in <queue name="vision">')
            self._keys.add(key)
            account = Account(key, for_cell(queue.name), prefix)
            if weight := queue.settings.get("weight"):
                account.share = self._number(weight, weight.value.removesuffix("f"), MAX_SHARE)
            waits = [self._number(timeout, timeout.value, 2**64) for timeout in timeouts.values()]
            account.preempt_after = min(round(min(waits, default=0)) * SECOND, LONGEST)
            self._limit(account, queue)
            yield account
            yield from self.below(queue, key, timeouts)

    def _limit(self, account: Account, queue: _Element) -> None:
        if (least := queue.settings.get("minresources")) and (gpus := self._gpus(least)):
            account.min_gpus = int(self._number(least, gpus, MAX_GPUS))
        if (most := queue.settings.get("maxresources", self._default_max)) and (gpus := self._gpus(most)):
            if gpus.endswith("%"):
                account.max_part = self._number(most, gpus[:-1], 100) / 100
            elif (limit := int(self._number(most, gpus, 2**64))) <= MAX_GPUS:
                account.max_gpus = limit

    def _gpus(self, resources: _Element) -> str | None:
        """From `vcores=4, yarn.io/gpu=2`, `4 vcores, 2 gpus`, or a bare `50%` of every resource."""
        for entry in (entry.strip() for entry in resources.value.split(",")):
            if re.search(r"gpus?\s*=", entry):
                return entry.partition("=")[2].strip()
            if re.search(r"gpus?$", entry):
                return re.split(r"[a-z]", entry)[0].strip() or entry
        if resources.value.endswith("%") and "=" not in resources.value:
            return resources.value
        self.unused.add(f"{resources.tag} without GPUs")
        return None

    def _number(self, element: _Element, text: str, most: float) -> float:
        if not re.fullmatch(r"([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?", text.strip()) or float(text) > most:
            problem = f"<{element.tag}> needs a number from 0 to {most:,.0f}, with a decimal point, not {text[:40]!r}"
            raise self._source.error(element.line, problem)
        return float(text)


def _parse(source: Source, text: str) -> _Element:
    skipped = text[: text.index("<")].count("\n")  # XML allows nothing before its declaration
    parser, open_elements, count = expat.ParserCreate(), [_Element("", "", 0)], 0

    def refuse(problem: str) -> None:
        raise source.error(parser.CurrentLineNumber + skipped, problem)

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal count
        if (count := count + 1) > MAX_ELEMENTS or len(open_elements) > MAX_NESTING:
            refuse(f"the XML passes the limit of {MAX_ELEMENTS:,} elements or {MAX_NESTING} levels")
        element = _Element(
            tag.rpartition(":")[2], attributes.get("name", "").strip(), parser.CurrentLineNumber + skipped
        )
        open_elements[-1].children.append(element)
        open_elements.append(element)

    def entity(*_: object) -> None:
        refuse("XML entities are not expanded: write their text in place")

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: open_elements.pop()
    parser.CharacterDataHandler = lambda data: open_elements[-1].text.append(data)
    parser.EntityDeclHandler = entity
    parser.SkippedEntityHandler = entity
    try:
        parser.Parse(text[text.index("<") :], True)
    except expat.ExpatError as error:
        raise source.error(error.lineno + skipped, f"this is not valid XML ({expat.ErrorString(error.code)})") from None
    return open_elements[0].children[0]
