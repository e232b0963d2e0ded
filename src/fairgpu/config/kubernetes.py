"""The `kubernetes` section, and the pod template that it names."""

import json
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.resolver import VersionedResolver

from fairgpu.config.people import OBJECT, check_apart, read_accounts, read_owners, read_secrets
from fairgpu.errors import BadInput
from fairgpu.executors.kubernetes.settings import GPU, Json, Settings
from fairgpu.files import read_text
from fairgpu.yaml_values import MAX_BYTES, Reader, Value, parse_document, unread

_NAMESPACE = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_WORD = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"


def read_kubernetes(section: Value) -> Settings:
    settings = Settings(**section.fields(_KEYS))
    check_apart(settings, section)
    return settings


def _label(value: Value) -> str:
    return value.matching(f"({OBJECT}/)?{_WORD}", "the name of a label, such as example.com/rack")


def _selector(value: Value) -> dict[str, str]:
    return {
        _label(Value(name, entry.filename, entry.line, value.key)): entry.matching(f"({_WORD})?", "a label's value")
        for name, entry in value.entries().items()
    }


def _govern(value: Value) -> dict[str, tuple[str, ...]]:
    govern = {}
    for name, entry in value.entries().items():
        Value(name, entry.filename, entry.line, value.key).matching(_NAMESPACE, "the name of a namespace")
        if entry.empty or not entry.items():
            raise entry.expected("a list of the budgets that this namespace may charge, such as [vision]")
        paths = (item.matching(r"\w[\w.-]*(/\w[\w.-]*)*", "a budget's path") for item in entry.items())
        govern[name] = tuple(dict.fromkeys(paths))
    return govern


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
    "secrets": read_secrets,
    "budgets": read_owners,
    "users": read_accounts,
    "govern": _govern,
    "pod_template": _template,
    "log_dir": _path,
    "start_timeout": lambda value: value.positive_duration() / 1000,
    "node_timeout": lambda value: value.positive_duration() / 1000,
}


# A template may not set these parts of a pod. Each comes with what to do instead.
_PLACED = "fairgpu chooses the node: use kubernetes.node_selector"
_OWN_PROCESSES = "a job needs a process namespace of its own: remove it"
_OF_THE_JOB = "it comes from each job: remove it"
_NO_CLAIMS = "only kube-scheduler can allocate a claim, so no job would start: use a device plugin's resource"
_NOT_IN_SPEC = {
    "resourceClaims": _NO_CLAIMS,
    **dict.fromkeys(("affinity", "nodeName", "nodeSelector", "schedulerName", "schedulingGates"), _PLACED),
    **dict.fromkeys(("hostPID", "shareProcessNamespace"), _OWN_PROCESSES),
    **dict.fromkeys(("activeDeadlineSeconds", "resources", "terminationGracePeriodSeconds"), _OF_THE_JOB),
    "automountServiceAccountToken": "jobs get no token: if they need one, mount a projected volume",
}
_NOT_IN_CONTAINER = {
    **dict.fromkeys(("args", "command", "lifecycle", "terminationMessagePath"), _OF_THE_JOB),
    "image": "use kubernetes.image",
}


class _AsKubectl(VersionedResolver):
    """Kubernetes needs typed values, and reads them as YAML 1.1 does: 0644 is octal."""

    processing_version = (1, 1)


def parse_pod_template(text: str, path: Path) -> Json:
    """The text is parsed twice: as Values, which know their lines, to check it, and then as kubectl would parse it."""
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    _check_pod(parse_document(text, str(path)))
    yaml = YAML(typ="safe", pure=True)
    yaml.Resolver = _AsKubectl
    try:
        pod = json.loads(json.dumps(next(filter(None, yaml.load_all(text)), {}), default=str))
    except (YAMLError, TypeError, ValueError):
        raise BadInput(f"{path} holds a value that is not plain YAML: remove its !tags, and quote its dates") from None
    return {key.lower(): part for key, part in pod.items() if key.lower() in ("metadata", "spec") and part}


def _check_pod(document: Value) -> None:
    parts = document.fields(dict.fromkeys(("apiversion", "kind", "metadata", "spec"), unread))
    # An empty file, as from a failed export, must not run jobs without their restrictions.
    if not parts.keys() & {"metadata", "spec"}:
        raise document.error("this template has no 'spec': add one, or remove pod_template from the configuration")
    if "kind" in parts and parts["kind"].text() != "Pod":
        raise parts["kind"].expected("Pod")
    if "metadata" in parts:
        _require_mappings(parts["metadata"], "labels", "annotations")
    if "spec" in parts:
        _check_spec(parts["spec"])


def _check_spec(spec: Value) -> None:
    _refuse(spec, _NOT_IN_SPEC)
    for name in ("volumes", "tolerations"):
        _list_of_mappings(spec, name)
    containers = _list_of_mappings(spec, "containers")
    if len(containers) > 1:
        raise containers[1].error("a template has one container, the job's: make this one an init container")
    for container in containers:
        _refuse(container, _NOT_IN_CONTAINER)
        for name in ("envFrom", "volumeMounts"):
            _list_of_mappings(container, name)
        for variable in _list_of_mappings(container, "env"):
            parts = {key: part.content for key, part in variable.entries().items()}
            if parts == {"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}:
                raise variable.error("this overrides the device plugin, so all jobs would share GPU 0: remove it")
        _require_mappings(container, "securityContext")
        if resources := container.entries().get("resources"):
            _refuse(resources, {"claims": _NO_CLAIMS})
            for amounts in resources.entries().values():
                _refuse(amounts, dict.fromkeys(("cpu", "memory", GPU), _OF_THE_JOB))


def _require_mappings(parent: Value, *keys: str) -> None:
    for key, value in parent.entries().items():
        if key in keys:
            value.entries()  # This raises unless the value is a mapping.


def _list_of_mappings(parent: Value, key: str) -> list[Value]:
    value = parent.entries().get(key)
    items = [] if value is None or value.empty else value.items()
    for item in items:
        if not item.entries():
            raise item.expected("a list of mappings")
    return items


def _refuse(mapping: Value, remedies: dict[str, str]) -> None:
    for key, value in mapping.entries().items():
        if key in remedies and value.content != "false":
            raise value.error(f"a pod template cannot set {key!r}; {remedies[key]}")
