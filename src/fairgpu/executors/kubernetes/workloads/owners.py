"""Mirrors the Jobs and operators' objects of governed namespaces. A kind is followed from the first need for it."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, field

from fairgpu.executors.kubernetes.api import Api, ApiError
from fairgpu.executors.kubernetes.settings import Json
from fairgpu.executors.kubernetes.watch import Watch
from fairgpu.executors.kubernetes.workloads.kinds import KINDS, Missing, Ref
from fairgpu.executors.kubernetes.workloads.model import Spawn

log = logging.getLogger(__name__)

RETRY = 10.0  # A kind that is not installed, or cannot be read, is tried again after so many seconds.
LAG = 0.5  # A pod may be heard of before its owner. After so many seconds we ask whether the owner exists.
REMEMBERED = 10_000


@dataclass(slots=True)
class _Mirror:
    namespace: str
    kind: str
    path: str = ""
    state: Missing | None = Missing.NOT_YET
    objects: dict[str, Json] = field(default_factory=dict)  # These are by name.
    absent: dict[str, Missing] = field(default_factory=dict)  # These UIDs were deleted, or are being asked about.


class Owners:
    def __init__(self, api: Api, spawn: Spawn, changed: Callable[[str, str, str | None], None]) -> None:
        """`changed` is given a namespace, a kind and a name, or no name if any of that kind may have changed."""
        self._api, self._spawn, self._changed = api, spawn, changed
        self._mirrors: dict[tuple[str, str], _Mirror] = {}

    def find(self, namespace: str, ref: Ref) -> Json | Missing:
        if (mirror := self._mirrors.get((namespace, ref.kind))) is None:
            mirror = self._mirrors[namespace, ref.kind] = _Mirror(namespace, ref.kind)
            self._spawn(self._follow(mirror))
        if mirror.state:
            return mirror.state
        if (found := mirror.objects.get(ref.name)) and ref.uid in ("", found["metadata"]["uid"]):
            return found
        if ref.uid and ref.uid not in mirror.absent:
            _note(mirror, ref.uid, Missing.NOT_YET)
            self._spawn(self._confirm(mirror, ref))
        return mirror.absent.get(ref.uid, Missing.GONE)

    async def _follow(self, mirror: _Mirror) -> None:
        while True:
            state, watch = await self._load(mirror)
            if state is not mirror.state:
                mirror.state = state
                self._changed(mirror.namespace, mirror.kind, None)
            await (watch.follow() if watch else asyncio.sleep(RETRY))

    async def _load(self, mirror: _Mirror) -> tuple[Missing | None, Watch | None]:
        resource, group, versions = KINDS[mirror.kind]

        def see(subject: Json, deleted: bool) -> None:
            metadata = subject["metadata"]
            metadata.pop("managedFields", None)
            if deleted:
                mirror.objects.pop(metadata["name"], None)
                _note(mirror, metadata["uid"], Missing.GONE)
            else:  # A list of Jobs does not repeat their kind.
                mirror.objects[metadata["name"]] = {"apiVersion": "batch/v1", "kind": "Job", **subject}
            self._changed(mirror.namespace, mirror.kind, metadata["name"])

        def listed(present: dict[str, str]) -> None:
            mirror.objects = {name: mirror.objects[name] for name in present.values()}
            mirror.absent.clear()
            self._changed(mirror.namespace, mirror.kind, None)

        for version in versions:
            mirror.path = f"/apis/{group}/{version}/namespaces/{mirror.namespace}/{resource}"
            try:
                await (watch := Watch(self._api, mirror.path, see, listed, lambda: None)).load()
                return None, watch
            except ApiError as error:
                if error.code != 404:
                    if mirror.state is not Missing.UNREADABLE:
                        log.warning("Cannot read the %s of namespace %s: %s", resource, mirror.namespace, error)
                    return Missing.UNREADABLE, None
        return Missing.NOT_INSTALLED, None

    async def _confirm(self, mirror: _Mirror, ref: Ref) -> None:
        await asyncio.sleep(LAG)
        found = mirror.objects.get(ref.name)
        while not (found and found["metadata"]["uid"] == ref.uid):
            try:
                found = await self._api.call("GET", f"{mirror.path}/{ref.name}")
                if found["metadata"].get("uid") == ref.uid:
                    return  # The watch will bring it.
            except ApiError as error:
                if error.code not in (400, 404):
                    _note(mirror, ref.uid, Missing.UNREADABLE)
                    self._changed(mirror.namespace, ref.kind, ref.name)
                    await asyncio.sleep(RETRY)
                    continue
            _note(mirror, ref.uid, Missing.GONE)
            self._changed(mirror.namespace, ref.kind, ref.name)
            return


def _note(mirror: _Mirror, uid: str, why: Missing) -> None:
    mirror.absent[uid] = why
    if len(mirror.absent) > REMEMBERED:
        del mirror.absent[next(iter(mirror.absent))]
