"""The `kubernetes` section."""

from pathlib import Path

from fairgpu.config.document import MAX_BYTES
from fairgpu.config.pod_template import parse_pod_template
from fairgpu.config.values import Reader, Value
from fairgpu.executors.kubernetes.settings import Json, Settings
from fairgpu.files import read_text

_NAMESPACE = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_OBJECT = r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?"
_WORD = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"


def read_kubernetes(section: Value) -> Settings:
    return Settings(**section.fields(_KEYS))


def _label(value: Value) -> str:
    return value.matching(f"({_OBJECT}/)?{_WORD}", "the name of a label, such as example.com/rack")


def _selector(value: Value) -> dict[str, str]:
    return {
        _label(Value(name, entry.filename, entry.line, value.key)): entry.matching(f"({_WORD})?", "a label's value")
        for name, entry in value.entries().items()
    }


def _path(value: Value) -> Path:
    return (Path(value.filename).parent / value.matching(r"[^~].*", "a path without ~")).absolute()


def _template(value: Value) -> Json:
    if not isinstance(value.content, str):
        raise value.expected("the path of a file that holds a Pod")
    path = _path(value)
    with value.blamed():
        text = read_text(path, MAX_BYTES)
    return parse_pod_template(text, path)


_KEYS: dict[str, Reader] = {
    "namespace": lambda value: value.matching(_NAMESPACE, "a name of lower-case letters, digits and '-'"),
    "image": lambda value: value.matching(r"[!-~]+", "an image, such as pytorch/pytorch:2.9.0"),
    "node_selector": _selector,
    "pool_label": _label,
    "topology_label": _label,
    "secrets": lambda value: tuple(item.matching(_OBJECT, "a list of names of secrets") for item in value.items()),
    "pod_template": _template,
    "log_dir": _path,
    "start_timeout": lambda value: value.positive_duration() / 1000,
    "node_timeout": lambda value: value.positive_duration() / 1000,
}
