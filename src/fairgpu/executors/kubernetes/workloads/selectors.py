"""Kubernetes' selectors of labels, of nodes and of pods, in a form that can be hashed."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from fairgpu.executors.kubernetes.settings import Json

Labels = Mapping[str, str]

HOSTNAME = "kubernetes.io/hostname"
NODE_NAME = " name"  # No label can have this key, so a node's name is kept under it among its labels.


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def holds(self, labels: Labels) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if len(self.values) == 1 and _is_integer(value or "") and _is_integer(self.values[0]):
                excess = int(value or "") - int(self.values[0])
                return excess > 0 if self.operator == "Gt" else excess < 0
        return False


Selector = tuple[Requirement, ...]  # All of these must hold.
NodeTerms = tuple[Selector, ...]  # One of these must match.

NOTHING: Selector = (Requirement(NODE_NAME, "In"),)


class PodTerm(NamedTuple):
    """The pods that a rule of affinity is about. Nodes with the same value of the label `topology` count as one."""

    selector: Selector
    namespaces: frozenset[str] | None  # None stands for all of them.
    topology: str

    def selects(self, namespace: str, labels: Labels) -> bool:
        return (self.namespaces is None or namespace in self.namespaces) and matches(self.selector, labels)


def matches(selector: Selector, labels: Labels) -> bool:
    return all(requirement.holds(labels) for requirement in selector)


def matches_all(constraints: tuple[NodeTerms, ...], labels: Labels) -> bool:
    return all(any(matches(selector, labels) for selector in terms) for terms in constraints)


def equal_to(labels: Labels) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items()))


def read_selector(selector: Json | None) -> Selector:
    if selector is None:
        return NOTHING
    return equal_to(selector.get("matchLabels") or {}) + _expressions(selector.get("matchExpressions"))


def read_node_terms(selector: Json) -> NodeTerms:
    """An empty term matches no node. The only field that a term can name is the node's name."""
    return tuple(
        _expressions(term.get("matchExpressions"))
        + tuple(field._replace(key=NODE_NAME) for field in _expressions(term.get("matchFields")))
        or NOTHING
        for term in selector.get("nodeSelectorTerms") or ()
    )


def _expressions(given: list[Json] | None) -> Selector:
    return tuple(Requirement(each["key"], each["operator"], tuple(each.get("values") or ())) for each in given or ())


def _is_integer(text: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[0-9]{1,19}", text))
