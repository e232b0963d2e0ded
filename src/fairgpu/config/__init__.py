"""The configuration file as a whole. A feature reads its own section, in its settings.py, and the rest are here.

A new section needs a reader in SECTIONS and a field of Config. yaml_values.py parses the file.
"""

from dataclasses import dataclass, field, fields
from pathlib import Path

from fairgpu.budgets.settings import read_budgets
from fairgpu.config.kubernetes import read_kubernetes
from fairgpu.config.sign_in import SignIn, read_sign_in
from fairgpu.config.webhooks import Webhooks, read_webhooks
from fairgpu.core.budgets import BudgetTree
from fairgpu.core.policy import Policy
from fairgpu.executors.kubernetes.settings import Settings
from fairgpu.files import read_text
from fairgpu.health import settings as health_settings
from fairgpu.health.settings import read_health
from fairgpu.telemetry.settings import Telemetry, read_telemetry
from fairgpu.units import HOUR
from fairgpu.yaml_values import MAX_BYTES, Reader, Value, parse_document

_POLICY: dict[str, Reader] = {field.name: Value.duration for field in fields(Policy)} | {
    "window": Value.positive_duration,
    "max_min_runtime": Value.positive_duration,
}


def read_gpus(value: Value) -> str:
    names = [item.matching(r"[\w-]+", "an index or a UUID, as in `nvidia-smi -L`") for item in value.items()]
    if not names:
        raise value.error("gpus is an empty list: name the GPUs to manage, or remove the key to manage them all")
    return ",".join(names)


def read_policy(section: Value) -> Policy:
    return Policy(**section.fields(_POLICY))


def read_retention(value: Value) -> int | None:
    if value.text() == "forever":
        return None
    if (retention := value.duration()) < HOUR:  # "0" could mean never, and "3m" three months.
        raise value.expected("`forever`, or at least 1h, such as 90d")
    return retention


SECTIONS: dict[str, Reader] = {
    "budgets": read_budgets,
    "policy": read_policy,
    "gpus": read_gpus,
    "kubernetes": read_kubernetes,
    "health": read_health,
    "telemetry": read_telemetry,
    "sign_in": read_sign_in,
    "webhooks": read_webhooks,
    "retention": read_retention,
}


@dataclass(frozen=True, slots=True)
class Config:
    budgets: BudgetTree | None = None
    policy: Policy = field(default_factory=Policy)
    gpus: str | None = None  # These are the GPUs to manage, written as for `serve --gpus`.
    kubernetes: Settings | None = None
    health: health_settings.Settings = field(default_factory=health_settings.Settings)
    telemetry: Telemetry = field(default_factory=Telemetry)
    sign_in: SignIn = field(default_factory=SignIn)
    webhooks: Webhooks = field(default_factory=Webhooks)
    retention: int | None = None  # The files of an ended job are kept for this long, or with None for ever.


def load_config(path: Path) -> Config:
    return parse_config(read_text(path, MAX_BYTES), str(path))


def parse_config(text: str, filename: str) -> Config:
    return Config(**parse_document(text, filename).fields(SECTIONS))
