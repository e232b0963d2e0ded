"""Bring a snapshot to an attempt's pods, through the API server and into `tar`.

So a pod needs no route to us and no credential, and nothing passes through etcd. The ranks wait meanwhile, as a gang
does for its last container. A delivery may be repeated at any point, by this server or the next.
"""

import asyncio
import os
from typing import IO

from fairgpu.errors import NotFound, Unavailable
from fairgpu.executors.base import Launch
from fairgpu.executors.job_setup import FILES, LOST_SNAPSHOT, open_snapshot, unpack_command
from fairgpu.executors.kubernetes.api import Api, ApiError, together
from fairgpu.executors.kubernetes.manifest import WORK_MOUNT
from fairgpu.executors.kubernetes.websocket import PodCommand, exec_query
from fairgpu.snapshots.store import SnapshotStore

AT_ONCE = 8  # Only this many are sent at once, so that an array does not flood the API server.
CHUNK = 1 << 18

# The stream cannot be closed in one direction only, so `head` ends it. Input that is left unread would break the
# connection before the status arrives.
_RECEIVE = f"""PATH=$PATH:/usr/bin:/bin
[ -d {WORK_MOUNT}/{FILES} ] && exit
head -c 1 </dev/null || exit
echo send
head -c "$0" | {{ "$@"; status=$?; cat >/dev/null; exit $status; }}
"""


class SnapshotSender:
    def __init__(self, api: Api, snapshots: SnapshotStore) -> None:
        self._api = api
        self._snapshots = snapshots
        self._turns = asyncio.Semaphore(AT_ONCE)

    async def deliver(self, launch: Launch, pods: list[str]) -> str | None:
        """Return why, if the snapshot can never be delivered. Raises ApiError if another try might work."""
        # The first pod goes alone, since on a shared volume its copy serves the others too.
        if failure := await self._send(launch, pods[0]):
            return failure
        failures = await together(self._send(launch, pod) for pod in pods[1:])
        return next(filter(None, failures), None)

    async def _send(self, launch: Launch, pod: str) -> str | None:
        try:
            async with self._turns:
                with await asyncio.to_thread(open_snapshot, self._snapshots, launch) as archive:
                    failure = await self._stream(archive, pod)
        except NotFound:
            return f"{LOST_SNAPSHOT} A standby needs a kubernetes.log_dir that both servers see."
        except (ConnectionError, Unavailable) as error:
            raise ApiError(0, str(error)) from None
        except OSError as error:
            raise ApiError(0, f"its snapshot cannot be read ({error.strerror})") from None
        except ApiError as error:
            if error.code != 403:
                raise
            return "Its snapshot cannot be sent without pods/exec: an administrator must apply deploy/rbac.yaml."
        return failure and f"Its snapshot cannot be unpacked, which needs room, and tar, gzip and head: {failure}"

    async def _stream(self, archive: IO[bytes], pod: str) -> str | None:
        """Return the end of the unpacker's stderr if it failed."""
        size = os.fstat(archive.fileno()).st_size
        query = exec_query(_RECEIVE, [str(size), *unpack_command(WORK_MOUNT)], ("stdin", "stdout", "stderr"))
        async with await self._api.socket(pod, f"exec?{query}") as socket:
            unpacker, errors = PodCommand(socket), b""
            while output := await unpacker.read():
                if output.stream == 2:
                    errors = (errors + output.data)[-500:]
                else:  # The pod has no copy yet, and asks for one.
                    while chunk := await asyncio.to_thread(archive.read, CHUNK):
                        await unpacker.write(chunk)
        if status := unpacker.status():
            return " ".join(errors.decode(errors="replace").split()) or f"it exited with status {status}"
        return None
