"""Tells people things where `kubectl describe` shows them: as Events, and in a pod's PodScheduled condition."""

import asyncio
import logging
import uuid
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from fairgpu.executors.kubernetes.api import Api, ApiError
from fairgpu.executors.kubernetes.settings import SCHEDULER, Json
from fairgpu.executors.kubernetes.workloads.model import Member, Spawn
from fairgpu.text import printable

log = logging.getLogger(__name__)

RATE = 25  # At most so many objects are told something each second.
# These are in seconds.
FIRST_PAUSE, LONGEST_PAUSE = 1.0, 60.0  # The pause between two reasons for one object doubles each time.
REPEAT = 1800.0  # Kubernetes deletes an Event after an hour, so a reason that still holds is given again.


@dataclass(slots=True)
class _Reason:
    """Why an object waits."""

    subject: Json
    message: str
    condition: str | None
    task: asyncio.Task[None] = field(init=False)
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class Events:
    def __init__(self, api: Api, spawn: Spawn) -> None:
        self._api, self._spawn = api, spawn
        self._reasons: dict[str, _Reason] = {}
        self._said: dict[str, dict[str, str]] = {}  # Each pod has its last message for each reason.
        # Each namespace has one place in the common line, so that none can hold up another.
        self._lines: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._turn = asyncio.Lock()
        self._last_error = 0

    def tell(self, member: Member, reason: str, message: str, warning: bool = False) -> None:
        """Record that something happened to a pod, unless it was just told so."""
        if self._said.setdefault(member.uid, {}).get(reason) != message:
            self._said[member.uid][reason] = message
            self.record(_pod(member.raw), reason, message, warning)

    def record(self, subject: Json, reason: str, message: str, warning: bool) -> None:
        async def send() -> None:
            await self._wait_for_turn(subject["metadata"]["namespace"])
            await self._post(subject, reason, message, warning)

        self._spawn(send())

    def explain(self, subject: Json, message: str, condition: str | None = None) -> None:
        """Show why a pod or its owner waits, until `withdraw`. `condition` is the reason for a pod's PodScheduled."""
        subject = subject if "kind" in subject else _pod(subject)
        if known := self._reasons.get(uid := subject["metadata"]["uid"]):
            if (known.message, known.condition) != (message, condition):
                known.changed.set()
            known.subject, known.message, known.condition = subject, message, condition
        else:
            known = self._reasons[uid] = _Reason(subject, message, condition)
            known.task = self._spawn(self._keep_explaining(known))

    def withdraw(self, uid: str) -> None:
        if known := self._reasons.pop(uid, None):
            known.task.cancel()

    def forget(self, uid: str) -> None:
        self.withdraw(uid)
        self._said.pop(uid, None)

    async def _keep_explaining(self, reason: _Reason) -> None:
        pause, posted = FIRST_PAUSE, None
        await asyncio.sleep(FIRST_PAUSE / 2)  # Most pods that start at once then get no Event about waiting.
        while True:
            await self._wait_for_turn(reason.subject["metadata"]["namespace"])
            reason.changed.clear()
            message = reason.message
            if posted != message and await self._post(reason.subject, "FailedScheduling", message, True):
                posted = message
            is_done = await self._set_condition(reason) and posted == message
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE)
            if is_done:
                with suppress(TimeoutError):
                    await asyncio.wait_for(reason.changed.wait(), REPEAT)
                    continue
                pause, posted = FIRST_PAUSE, None

    async def _wait_for_turn(self, namespace: str) -> None:
        async with self._lines[namespace], self._turn:
            await asyncio.sleep(1 / RATE)

    async def _post(self, subject: Json, reason: str, message: str, warning: bool) -> bool:
        metadata, now = subject["metadata"], datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        involved = {key: metadata[key] for key in ("namespace", "name", "uid")}
        event = {
            "metadata": {"name": f"{metadata['name'][:200].rstrip('.-')}.{uuid.uuid4().hex[:16]}"},
            "involvedObject": {"apiVersion": subject["apiVersion"], "kind": subject["kind"], **involved},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": printable(message[:1000]),
            "source": {"component": SCHEDULER},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        return await self._call("POST", f"namespaces/{metadata['namespace']}/events", event)

    async def _set_condition(self, reason: _Reason) -> bool:
        metadata, status = reason.subject["metadata"], reason.subject.get("status", {})
        wanted = {"type": "PodScheduled", "status": "False", "reason": reason.condition, "message": reason.message}
        if not reason.condition or any(wanted.items() <= each.items() for each in status.get("conditions", ())):
            return True
        # The version keeps us from saying this of a pod that has just been bound.
        patch = {"metadata": {"resourceVersion": metadata["resourceVersion"]}, "status": {"conditions": [wanted]}}
        return await self._call("PATCH", f"namespaces/{metadata['namespace']}/pods/{metadata['name']}/status", patch)

    async def _call(self, method: str, path: str, body: Json) -> bool:
        try:
            await self._api.call(method, path, body)
        except ApiError as error:
            if error.code not in (404, 409, self._last_error):
                self._last_error = error.code
                log.warning("Cannot tell a pod why it waits: %s", error)
            return False
        return True


def _pod(raw: Json) -> Json:
    return {**raw, "apiVersion": "v1", "kind": "Pod"}
