"""Try, in real pods, whether each user's jobs could write to a checkpoint folder."""

import random
import secrets

from fairgpu.errors import Unavailable
from fairgpu.executors.base import NodeSeen
from fairgpu.executors.kubernetes.api import Api, ApiError, Endpoint
from fairgpu.executors.kubernetes.nodes import Nodes
from fairgpu.executors.kubernetes.pruning import run_script, script_pod
from fairgpu.executors.kubernetes.settings import NOBODY, Account, Settings

TIMEOUT = 120
_WRITE = """mkdir /job/trial 2>/dev/null && rmdir /job/trial && { rmdir "/volume/$1"; exit 0; }
echo "A new folder has the mode $(stat -c '%a and the owner %u:%g' /job), and the job has the groups $(id -G)."
exit 1
"""


async def who_cannot_write(endpoint: Endpoint, settings: Settings) -> str | None:
    """Return a sentence about the first user who could not. Raises Unavailable if no pod could be run."""
    api = Api(endpoint, settings.namespace)
    try:
        node = await _choose_node(api, settings)
        if why := await _try(api, settings, node, settings.account("")):
            return f"Jobs of users without a uid of their own cannot write checkpoints. {why}"
        # If the template's groups are enough for a stranger, they are enough for everyone.
        if settings.users and await _try(api, settings, node, Account(NOBODY - 1, NOBODY - 1)):
            for user, account in settings.users.items():
                if why := await _try(api, settings, node, account):
                    return f"The jobs of {user}, as uid {account.uid}, cannot write checkpoints. {why}"
        return None
    except (ApiError, TimeoutError) as error:
        cause = str(error) or f"it did not finish in {TIMEOUT} seconds"
        raise Unavailable(f"cannot try the volume for checkpoints in a pod ({cause}): check its claim") from None
    finally:
        await api.close()


async def _choose_node(api: Api, settings: Settings) -> str:
    nodes = Nodes(settings)
    async for page, _ in api.pages("nodes"):
        for node in page:
            nodes.update(node)
    every = [nodes.observation(name, [], lambda: True) for name in nodes.names()]
    if usable := [seen.name for seen in every if isinstance(seen, NodeSeen) and not seen.cordon]:
        return random.choice(usable)
    raise Unavailable("no node takes jobs, so the volume for checkpoints cannot be tried: see `kubectl get nodes`")


async def _try(api: Api, settings: Settings, node: str, account: Account | None) -> str | None:
    """The kubelet makes the folder, as it does for a job. It is a new one, since an old one keeps its old mode."""
    name = f"fairgpu-doctor-{secrets.token_hex(4)}"
    pod = script_pod(name, settings, node, [_WRITE, name, name], {"/job": name, "/volume": ""}, account)
    return await run_script(api, pod, TIMEOUT)
