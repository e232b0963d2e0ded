"""Choosing a server's sources of telemetry."""

from fairgpu.config import Config
from fairgpu.controller.controller import Controller
from fairgpu.controller.telemetry.monitor import Monitor
from fairgpu.errors import BadInput
from fairgpu.executors.kubernetes.manifest import pod_name
from fairgpu.executors.kubernetes.settings import Settings
from fairgpu.server.sites import Cluster, Machine
from fairgpu.telemetry.gpus import Gpus


def monitor(controller: Controller, config: Config, place: Machine | Cluster, fake_gpus: bool) -> Monitor:
    settings, health, installation = config.telemetry, controller.health, controller.store.installation
    on_kubernetes, namespace = isinstance(place, Cluster), (config.kubernetes or Settings()).namespace
    gpus = Gpus(
        settings,
        health.report_fault,
        config.health.xids,
        pod_of=(lambda *rank: (namespace, pod_name(installation, *rank))) if on_kubernetes else None,
        use_nvml=not (on_kubernetes or fake_gpus),
    )
    return Monitor(controller, settings, gpus, health.webhook)


def check(config: Config, place: Machine | Cluster) -> None:
    exporter = config.telemetry.dcgm_exporter
    if isinstance(place, Cluster) and exporter and "{node}" not in exporter:
        raise BadInput(
            "telemetry.dcgm_exporter would ask one exporter about every node: put {node} where the node's name goes"
        )
