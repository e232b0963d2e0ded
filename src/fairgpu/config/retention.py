"""The `retention` setting."""

from fairgpu.units import HOUR
from fairgpu.yaml_values import Value


def read_retention(value: Value) -> int | None:
    if value.text() == "forever":
        return None
    if (retention := value.duration()) < HOUR:  # "0" could mean never, and "3m" three months
        raise value.expected("`forever`, or at least 1h, such as 90d")
    return retention
