"""Choosing a server's sources of telemetry."""

from fairgpu.config import Config
from fairgpu.controller.controller import Controller
from fairgpu.controller.telemetry.monitor import Monitor
from fairgpu.errors import BadInput
from fairgpu.executors.base import AttemptId
from fairgpu.executors.kubernetes.manifest import pod_name
from fairgpu.executors.kubernetes.settings import Settings
from fairgpu.server.sites import Cluster, Machine
from fairgpu.telemetry.gpus import Gpus
from fairgpu.telemetry.users import Users


def monitor(controller: Controller, config: Config, place: Machine | Cluster, fake_gpus: bool) -> Monitor:
    settings, health, installation = config.telemetry, controller.health, controller.store.installation
    namespace = (config.kubernetes or Settings()).namespace

    def pod_of(attempt: AttemptId, rank: int) -> tuple[str, str]:
        return namespace, pod_name(installation, attempt, rank)

    users = Users(place.node, place.home, settings.outsider_memory) if isinstance(place, Machine) else None
    gpus = Gpus(settings, health.report_fault, config.health.xids, users or pod_of, bool(users and not fake_gpus))
    return Monitor(controller, settings, gpus, health.webhook)


def check(config: Config, place: Machine | Cluster) -> None:
    exporter = config.telemetry.dcgm_exporter
    if isinstance(place, Cluster) and exporter and "{node}" not in exporter:
        raise BadInput(
            "telemetry.dcgm_exporter would ask one exporter about every node: put {node} where the node's name goes"
        )
