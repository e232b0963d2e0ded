"""The `policy` section."""

from dataclasses import fields

from fairgpu.core.policy import Policy
from fairgpu.yaml_values import Reader, Value

_KEYS: dict[str, Reader] = {field.name: Value.duration for field in fields(Policy)} | {
    "window": Value.positive_duration,
    "max_min_runtime": Value.positive_duration,
}


def read_policy(section: Value) -> Policy:
    return Policy(**section.fields(_KEYS))
