"""Checks that users on Kubernetes are kept apart, and can still write their checkpoints."""

import asyncio
import os

from fairgpu.cli.commands.doctor.installation import Installation, Verdicts, ok, problem, skipped, warning


def on_kubernetes(setup: Installation) -> Verdicts:
    if not setup.config or not (setup.kubeconfig or (setup.on_kubernetes and "KUBERNETES_SERVICE_HOST" in os.environ)):
        return
    from fairgpu.config import load_config
    from fairgpu.executors.kubernetes import check_installed

    if not (settings := load_config(setup.config).kubernetes):
        return
    security = settings.template_security
    if settings.users and (
        security("privileged") or security("allowPrivilegeEscalation") or security("runAsUser") == 0
    ):
        yield warning(
            "The pod template lets a job become root, and so take any user's uid.",
            "Remove `privileged`, `allowPrivilegeEscalation` and `runAsUser: 0` from it.",
        )
    if settings.budgets and settings.namespace in settings.govern:
        yield warning(
            f"Whoever may create pods in {settings.namespace} can use every budget's secrets and volumes.",
            "Give fairgpu's own jobs a namespace that is not in kubernetes.govern.",
        )
    if not (settings.users and settings.keeps_checkpoints):
        return
    if not settings.image:
        yield skipped("Set kubernetes.image to have the volume for checkpoints tried.")
        return
    check_installed()
    from fairgpu.executors.kubernetes.access import find_cluster
    from fairgpu.executors.kubernetes.folder_trial import who_cannot_write

    if why := asyncio.run(who_cannot_write(find_cluster(setup.kubeconfig), settings)):
        yield problem(
            why, "Give the top folder of the volume the mode 2775, and the pod template's `fsGroup` as group."
        )
    yield ok("Every user's jobs can write to a checkpoint folder.")
