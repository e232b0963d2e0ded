"""The few calls to the API server, on plain JSON.

lightkube supplies the credentials. Its typed client has no preconditions on a delete, no `sinceTime` on a log and
no bookmarks on a watch, and safety here rests on those, so the requests are our own.
"""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import httpx2 as httpx
from lightkube import ConfigError
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.typing import Subprotocol

from fairgpu.executors.kubernetes.settings import Json

CONNECTIONS = 16
TIMEOUT = 15.0
WATCH_SECONDS = 10  # A watch is renewed this often, so that a silent connection is known to be dead.
PAGE = 500

T = TypeVar("T")


class ApiError(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code  # It is 0 if there was no answer, and the request may or may not have taken effect.


@dataclass(frozen=True, slots=True)
class Endpoint:
    url: str
    options: dict[str, Any]  # These are httpx's options for TLS and credentials.

    def client(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(**self.options)

    async def socket(self, pod_url: str, resource: str, ping_interval: float | None = 20) -> ClientConnection:
        """A WebSocket to a pod's `attach`, `exec` or `portforward`."""
        versions = (5, 4) if resource.startswith("exec") else (4,)
        try:
            with _translated():
                # Credentials are renewed only when they are refused, so let an ordinary request do that first.
                async with self.client() as client:
                    sent = (await client.get(pod_url, timeout=TIMEOUT)).request.headers
                return await connect(
                    f"ws{pod_url.removeprefix('http')}/{resource}",
                    ssl=self.options["verify"] if pod_url.startswith("https") else None,
                    additional_headers={"Authorization": sent["Authorization"]} if "Authorization" in sent else {},
                    subprotocols=[Subprotocol(f"v{version}.channel.k8s.io") for version in versions],
                    proxy=None,
                    compression=None,
                    open_timeout=TIMEOUT,
                    ping_interval=ping_interval,
                    close_timeout=1,
                )
        except InvalidStatus as error:
            raise ApiError(error.response.status_code, f"HTTP {error.response.status_code}") from None
        except WebSocketException as error:
            raise ApiError(0, str(error) or type(error).__name__) from None


class Api:
    def __init__(self, endpoint: Endpoint, namespace: str) -> None:
        self._endpoint = endpoint
        self._core = f"{endpoint.url}/api/v1"
        self._pods = f"{self._core}/namespaces/{namespace}/pods"
        # A client for each connection: httpx's own pool costs time in proportion to its size on every request.
        self._clients = [endpoint.client() for _ in range(CONNECTIONS)]
        self._idle = list(self._clients)
        self._turns = asyncio.Semaphore(CONNECTIONS)

    async def close(self) -> None:
        for client in self._clients:
            await client.aclose()

    async def create(self, pod: Json, **params: str) -> Json:
        return await self._request("POST", self._pods, pod, params or None)

    async def get(self, name: str) -> Json | None:
        try:
            return await self._request("GET", f"{self._pods}/{name}")
        except ApiError as error:
            if error.code == 404:
                return None
            raise

    async def bind(self, name: str, uid: str, node: str) -> None:
        binding = {"metadata": {"name": name, "uid": uid}, "target": {"kind": "Node", "name": node}}
        await self._request("POST", f"{self._pods}/{name}/binding", binding)

    async def patch(self, name: str, changes: Json) -> Json:
        """A `uid` or a `resourceVersion` in its metadata is a precondition."""
        return await self._request("PATCH", f"{self._pods}/{name}", changes)

    async def delete(self, name: str, uid: str) -> Json:
        """Delete a pod with its own grace, never by force, which would hide a process that still holds GPUs."""
        return await self._request("DELETE", f"{self._pods}/{name}", {"preconditions": {"uid": uid}})

    async def may(self, verb: str, resource: str, namespace: str) -> bool:
        resource, _, part = resource.partition("/")
        asked = {"verb": verb, "resource": resource, "subresource": part, "namespace": namespace}
        url = f"{self._endpoint.url}/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        return bool((await self._request("POST", url, {"spec": {"resourceAttributes": asked}}))["status"]["allowed"])

    async def pages(self, resource: str) -> AsyncIterator[tuple[list[Json], str]]:
        """Every node or pod in the cluster, with the version to watch from."""
        params = {"limit": str(PAGE)}
        while True:
            page = await self._request("GET", f"{self._core}/{resource}", params=params)
            yield page["items"], page["metadata"]["resourceVersion"]
            if not page["metadata"].get("continue"):
                return
            params["continue"] = page["metadata"]["continue"]

    async def watch(self, resource: str, version: str) -> AsyncGenerator[tuple[str, Json]]:
        """Changes after `version`. It ends only with an ApiError: code 410 if the version is too old."""
        params = {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(WATCH_SECONDS)}
        async with self._endpoint.client() as client:
            while True:
                query = params | {"resourceVersion": version}
                async with _stream(client, f"{self._core}/{resource}", query, WATCH_SECONDS + TIMEOUT) as chunks:
                    rest = b""
                    async for chunk in chunks:
                        *lines, rest = (rest + chunk).split(b"\n")
                        for event in map(json.loads, lines):
                            subject = event["object"]
                            if event["type"] == "ERROR":
                                raise ApiError(subject["code"], subject["message"])
                            version = subject["metadata"]["resourceVersion"]
                            if event["type"] != "BOOKMARK":
                                yield event["type"], subject

    async def log(self, name: str, container: str, since: str | None, follow: bool) -> AsyncGenerator[bytes]:
        """Output in which each line starts with its time."""
        params = {"container": container, "timestamps": "true", "follow": str(follow).lower()}
        if since:
            params["sinceTime"] = since
        async with (
            self._endpoint.client() as client,
            _stream(client, f"{self._pods}/{name}/log", params, None if follow else TIMEOUT) as chunks,
        ):
            async for chunk in chunks:
                yield chunk

    async def socket(self, name: str, resource: str) -> ClientConnection:
        # No pings: their answers would queue behind what a slow pod has yet to read.
        return await self._endpoint.socket(f"{self._pods}/{name}", resource, ping_interval=None)

    async def _request(
        self, method: str, url: str, body: Json | None = None, params: dict[str, str] | None = None
    ) -> Json:
        kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        async with self._turns:
            client = self._idle.pop()
            try:
                with _translated():
                    content = None if body is None else json.dumps(body)
                    response = await client.request(
                        method, url, content=content, params=params, headers={"Content-Type": kind}, timeout=TIMEOUT
                    )
                    _check(response)
                    answer: Json = response.json()
                    return answer
            finally:
                self._idle.append(client)


async def together(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Run them at once, and let each finish before any failure is raised."""
    results = []
    for result in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results


@asynccontextmanager
async def _stream(
    client: httpx.AsyncClient, url: str, params: dict[str, str], silence: float | None
) -> AsyncIterator[AsyncIterator[bytes]]:
    with _translated():
        async with client.stream("GET", url, params=params, timeout=httpx.Timeout(TIMEOUT, read=silence)) as response:
            if not response.is_success:
                await response.aread()
                _check(response)
            yield response.aiter_bytes()


def _check(response: httpx.Response) -> None:
    if not response.is_success:
        try:
            message = response.json()["message"]
        except (ValueError, KeyError, TypeError):
            message = f"HTTP {response.status_code} {response.reason_phrase}"
        raise ApiError(response.status_code, message)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (httpx.HTTPError, OSError, ConfigError, json.JSONDecodeError) as error:
        raise ApiError(0, str(error) or type(error).__name__) from error
