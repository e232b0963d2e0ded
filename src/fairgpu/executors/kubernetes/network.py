"""Give each user a NetworkPolicy, so that their pods take connections only from their other pods."""

import hashlib
import logging

from fairgpu.executors.kubernetes.api import Api, ApiError
from fairgpu.executors.kubernetes.settings import Json

log = logging.getLogger(__name__)

OWNER = "fairgpu/owner"


class Policies:
    def __init__(self, api: Api, namespace: str) -> None:
        self._api, self._namespace = api, namespace
        self._tried: set[str] = set()
        self._refused = False

    async def protect(self, pod: Json, user: str) -> None:
        """Label a pod that is about to be created, and see that its owner's policy exists."""
        owner = hashlib.sha256(user.encode(errors="replace")).hexdigest()[:32]  # Few names would do as a label.
        pod["metadata"]["labels"][OWNER] = owner
        if user in self._tried:
            return
        theirs = {"podSelector": {"matchLabels": {OWNER: owner}}}
        policy = {
            "metadata": {"name": f"fairgpu-{owner}", "annotations": {"fairgpu/user": user}},
            "spec": theirs | {"policyTypes": ["Ingress"], "ingress": [{"from": [theirs]}]},
        }
        try:
            await self._api.create_policy(self._namespace, policy)
        except ApiError as error:
            if error.code not in (403, 409):
                raise
            if error.code == 403 and not self._refused:
                self._refused = True
                log.warning("Users' jobs can connect to each other, unless deploy/network.yaml is applied: %s", error)
        self._tried.add(user)
