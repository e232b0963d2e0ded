"""One method for each thing that the /v1 API does."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self, cast

from fairgpu.client.address import Local, locate
from fairgpu.client.arguments import as_seconds, as_segment, as_time, job_path
from fairgpu.client.budgets import Budgets
from fairgpu.client.submitting import (
    absolute,
    batch_script,
    job_body,
    local_file,
    may_expect_slurm,
    own_environment,
    through_restart,
)
from fairgpu.client.transport import Transport
from fairgpu.client.watch import get_job, get_tasks, only_data, read_output, until_ended
from fairgpu.errors import BadInput

if TYPE_CHECKING:
    from datetime import datetime

    from fairgpu.wire import (
        Action,
        Alike,
        Export,
        Info,
        Job,
        Maintenance,
        NewToken,
        Node,
        Repair,
        Report,
        Sbatch,
        Token,
        Why,
    )

RESUBMIT_FOR = 30.0  # These seconds are enough for a server to restart, or for a standby to take over.
_NOT_SENT_AS_GIVEN = ("self", "cwd", "inherit_env", "snapshot")  # The other arguments of `submit` are the API's.


class Client(Budgets):
    """Talks to a fairgpu server: the one at `url` or in `home`, or else the one that the command line would use.

    Durations are seconds or text like "15m", and memory is bytes or text like "64G". Replies are plain
    dictionaries. Failures raise FairgpuError. Threads may share a client.
    """

    def __init__(
        self, url: str | None = None, token: str | None = None, *, home: str | os.PathLike[str] | None = None
    ) -> None:
        self._transport = Transport(locate(url, token, home))
        self._call = self._transport.call

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Drop the open connections."""
        self._transport.close()

    def info(self) -> Info:
        """The server, and who it takes the caller to be."""
        return cast("Info", self._call("GET", "/info", has="fake_gpus"))

    def is_beside_server(self) -> bool:
        """Whether jobs run on this computer, so that this process's folder and environment make sense to them."""
        if isinstance(self._transport.address, Local):
            return not self._server.get("cluster")
        if self._submits_to_slurm():  # A machine with sbatch is a login node, which shares its folders with the rest.
            from shutil import which

            return which("sbatch") is not None
        return "FAIRGPU_JOB_ID" in os.environ and self._server.get("in_job", False) and not self._server["cluster"]

    def _submits_to_slurm(self) -> bool:
        """Whether the server passes jobs to Slurm's own sbatch."""
        return self._server.get("slurm", False)

    @cached_property
    def _server(self) -> Info:
        """A submission asks for this first, so this too waits for a server that is restarting."""
        return through_restart(self.info, RESUBMIT_FOR, queues_job=False)

    def submit(
        self,
        command: Sequence[str | os.PathLike[str]],
        *,
        name: str | None = None,
        budget: str | None = None,
        pool: str | Sequence[str] | None = None,
        nodes: int | None = None,
        gpus: float | None = None,
        cpus: float | None = None,
        memory: int | str | None = None,
        min_runtime: float | str | None = None,
        debug: bool = False,
        saves: float | str | None = None,
        grace: float | str | None = None,
        signal: str | None = None,
        timeout: float | str | None = None,
        requeue: bool = True,
        retries: int = 0,
        priority: int = 0,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        inherit_env: bool = True,
        webhook: str | None = None,
        image: str | None = None,
        secrets: Sequence[str] = (),
        snapshot: bool = False,
        script: str | None = None,
        output: str | None = None,
        terminal: bool = False,
        slurm: Sbatch | None = None,
        array: str | None = None,
        after: Sequence[int | str] = (),
        hold: bool = False,
        dry_run: bool = False,
    ) -> Job:
        """Queue a job, exactly once even if the connection breaks. The options are those of `fairgpu submit`.

        `min_runtime=0` makes it spare. On the server's machine it runs in `cwd` (by default this process's folder)
        with this process's environment, less FAIRGPU_TOKEN, plus `env`. By URL, or to a cluster, only `env` and `cwd`
        are sent. With `snapshot`, `cwd` is the folder to copy.
        With `dry_run` nothing is queued, and the reply has the id 0.
        """
        options = {name: value for name, value in locals().copy().items() if name not in _NOT_SENT_AS_GIVEN}
        if isinstance(command, str | bytes):
            raise BadInput("give the command as a list of words, like ['python', 'train.py']")
        words = [os.fspath(word) for word in command]
        body = job_body(options | {"command": words})
        if script is None and (text := batch_script(words, cwd)):
            if self._submits_to_slurm():
                body["script"] = script = text
            elif slurm is None:  # Only the command line translates them.
                raise BadInput(
                    f"{words[0]} has #SBATCH lines, which the Python client does not read: use `fairgpu submit`"
                )
        if script is None and slurm is None and may_expect_slurm(words, here := os.fspath(cwd or ".")):
            from fairgpu.client.sources import needs_variables

            if needs_variables(words, here):
                body["slurm"] = {"open_mode": "append"} if output else {}
        if self.is_beside_server():
            body["cwd"] = folder = absolute(cwd)
            if not (after or snapshot or os.path.isdir(folder)):  # noqa: PTH112
                raise BadInput(f"there is no folder {folder[:300]!r} for the job to run in: make it, or correct --cwd")
        elif not snapshot:
            is_path = script is None and "/" in "".join(words[:1])
            body["cwd"] = self._folder_there(cwd, words if is_path else words[1:])
        if snapshot:
            from fairgpu.client.snapshots import upload

            program = words[0] if words and script is None else ""
            to_run = words if script is None else words[1:]  # A script travels as text.
            body["snapshot"] = upload(self._transport, absolute(cwd), program, RESUBMIT_FOR, dry_run, to_run)
        return self._queue("/jobs", body, inherit_env)

    def _folder_there(self, cwd: str | os.PathLike[str] | None, words: Sequence[str]) -> str | None:
        if cwd and self._server.get("cluster"):
            raise BadInput("on a cluster a job starts in its image's folder: leave out --cwd, or add --snapshot")
        if not cwd and (file := local_file(words)) and not self._server.get("cluster"):
            raise BadInput(
                f"{file[:300]!r} is in this folder, but a job that is submitted by URL starts in an empty one. Send a "
                "copy with --snapshot, or name a folder on the server with --cwd (`--cwd .` if it has this one)"
            )
        return absolute(cwd) if cwd else None

    def resubmit(self, id: int | str, **options: Any) -> Job:
        """Queue an ended job again with its checkpoint folder, or the tasks of an array that did not succeed.

        The options are those of `submit`, except the ones that say what runs and where. One that is left out stays as
        it was. But it gets its environment as a new job does, and `env`, `webhook` and `after` must be given again.
        """
        return self._queue(f"{job_path(id)}/resubmit", job_body(options))

    def _queue(self, path: str, body: dict[str, Any], inherit_env: bool = True) -> Job:
        if inherit_env and self.is_beside_server():
            body["inherited_env"] = own_environment()
        key = {"Idempotency-Key": os.urandom(16).hex()}
        post = partial(self._call, "POST", path, has="attempts", body=body, headers=key)
        return cast("Job", through_restart(post, RESUBMIT_FOR, queues_job=True))

    def jobs(
        self,
        *,
        live: bool = False,
        user: str | None = None,
        budget: str | None = None,
        limit: int | None = None,
        fold: bool = False,
    ) -> list[Job]:
        """The first 1,000 or `limit` jobs of `history`. With `live`, those that hold GPUs, then the queue in order.

        With `live` and `fold`, the queued tasks of an array make one entry.
        """
        query = {"live": live, "user": user, "budget": budget, "limit": limit, "fold": fold}
        return cast("list[Job]", self._call("GET", "/jobs", has="attempts", many=True, query=query))

    def _brief_jobs(self, user: str | None, budget: str | None, limit: int) -> list[Job | Alike]:
        """The unfinished jobs, for the table of `fairgpu queue`."""
        reply = self._call("GET", "/jobs/brief", has="jobs", query={"user": user, "budget": budget, "limit": limit})
        return cast("list[Job | Alike]", reply["jobs"])

    def history(
        self,
        *,
        state: str | None = None,
        name: str | None = None,
        user: str | None = None,
        budget: str | None = None,
        since: float | str | None = None,
        until: float | str | None = None,
        fold: bool = False,
        limit: int | None = None,
    ) -> Iterator[Job]:
        """All the jobs that match, read as they are needed: the unfinished ones, and then newest ending first.

        `state` may also be "ended", and `name` is any part of a name. `since` and `until` bound the end, as durations
        ago or ISO 8601 dates. With `fold`, an array is one entry, which is there if any of its tasks matches.
        """
        query: dict[str, Any] = {"state": state, "name": name, "user": user, "budget": budget, "fold": fold}
        query |= {"since": as_time(since), "until": as_time(until)}
        return self._transport.pages("/jobs", has="attempts", query=query, limit=limit)

    def job(self, id: int | str) -> Job:
        """The job or array as it is now. Here and below, "7_3" is the task of array 7 with the index 3."""
        return get_job(self._transport, id)

    def tasks(self, id: int) -> list[Job]:
        """An array's tasks, by index."""
        return get_tasks(self._transport, id)

    def wait(self, id: int | str, timeout: float | str | None = None) -> Job:
        """The job once it has ended, however it ended. Raises TimeoutError if `timeout` passes first."""
        return until_ended(self._transport, self.job(id), as_seconds(timeout))

    def logs(
        self, id: int | str, *, attempt: int | None = None, rank: int = 0, follow: bool = False
    ) -> Iterator[bytes]:
        """The output of one attempt, or of all in order, in pieces. With `follow`, until there can be no more.

        A gap in it is a warning of the logger `fairgpu`.
        """
        return only_data(read_output(self._transport, self.job(id), attempt, rank, follow))

    def cancel(self, id: int | str) -> Job:
        """Ask the job to stop for good. A running job still gets its notice and grace."""
        return cast("Job", self._call("POST", f"{job_path(id)}/cancel", has="attempts"))

    def hold(self, id: int | str) -> Job:
        """Let the job start no attempt until it is released."""
        return cast("Job", self._call("POST", f"{job_path(id)}/hold", has="attempts"))

    def release(self, id: int | str) -> Job:
        """End a hold."""
        return cast("Job", self._call("POST", f"{job_path(id)}/release", has="attempts"))

    def update(
        self,
        id: int | str,
        *,
        priority: int | None = None,
        budget: str | None = None,
        min_runtime: float | str | None = None,
        saves: float | str | None = None,
    ) -> Job:
        """Change a queued job, or the queued tasks of an array."""
        body = job_body({"priority": priority, "budget": budget, "min_runtime": min_runtime, "saves": saves})
        return cast("Job", self._call("PATCH", job_path(id), has="attempts", body=body))

    def why(self, id: int | str) -> Why:
        """Why the job waits or was stopped, and what would help."""
        return cast("Why", self._call("GET", f"{job_path(id)}/why", has="advice"))

    def export(self, *, since: float | str | None = None) -> Export:
        """The history of the last 30 days, or `since`, as the files of a scenario."""
        return cast("Export", self._call("GET", "/export", has="files", query={"since": as_seconds(since)}))

    def report(
        self,
        *,
        since: float | str | None = None,
        until: float | str | None = None,
        pool: str | None = None,
        budget: str | None = None,
        by: str | None = None,
    ) -> Report:
        """The figures of the last 30 days, or of a period whose ends are durations ago or ISO 8601 dates.

        `by` is "day", "week" or "user".
        """
        query = {"since": as_time(since), "until": as_time(until), "pool": pool, "budget": budget, "by": by}
        return cast("Report", self._call("GET", "/report", has="delivered", query=query))

    def nodes(self) -> list[Node]:
        """Every node."""
        return cast("list[Node]", self._call("GET", "/nodes", has="free_gpus", many=True))

    def drain(self, node: str, *, reason: str | None = None, force: bool = False) -> Node:
        """Give the node no new work, and stop each job on it when its protection ends or, with `force`, now."""
        body = {"reason": reason, "force": force}
        return cast("Node", self._call("POST", f"/nodes/{as_segment(node)}/drain", has="free_gpus", body=body))

    def resume(self, node: str, *, reason: str | None = None) -> Node:
        """End a drain, or hand back a node that needed a person."""
        body = {"reason": reason}
        return cast("Node", self._call("POST", f"/nodes/{as_segment(node)}/resume", has="free_gpus", body=body))

    def audit(self, node: str | None = None, *, since: float | str | None = None) -> list[Action]:
        """What administrators did by hand, to anything or to one node, within `since`: by default 30 days."""
        query = {"node": node, "since": as_seconds(since)}
        return cast("list[Action]", self._call("GET", "/audit", has="action", many=True, query=query))

    def repairs(self, node: str | None = None, *, since: float | str | None = None) -> list[Repair]:
        """The repairs that are open or ended within `since`, by default 30 days."""
        query = {"node": node, "since": as_seconds(since)}
        return cast("list[Repair]", self._call("GET", "/repairs", has="tries", many=True, query=query))

    def maintenance(self) -> list[Maintenance]:
        """The maintenance windows that are open or to come."""
        return cast("list[Maintenance]", self._call("GET", "/maintenance", has="start", many=True))

    def add_maintenance(
        self,
        nodes: Sequence[str] = (),
        *,
        duration: float | str,
        start: datetime | None = None,
        delay: float | str | None = None,
        reason: str | None = None,
    ) -> Maintenance:
        """Plan a window, at `start` or after `delay`, for these nodes or else for all."""
        when = {"start": start and start.astimezone().isoformat(), "delay": as_seconds(delay)}
        body = {"nodes": nodes, "duration": as_seconds(duration), "reason": reason, **when}
        return cast("Maintenance", self._call("POST", "/maintenance", has="start", body=body))

    def cancel_maintenance(self, id: int) -> Maintenance:
        """Drop a window, or close it early."""
        return cast("Maintenance", self._call("DELETE", f"/maintenance/{id:d}", has="start"))

    def tokens(self) -> list[Token]:
        """The tokens' records, without their secrets."""
        return cast("list[Token]", self._call("GET", "/tokens", has="expires", many=True))

    def create_token(
        self, *, user: str | None = None, name: str | None = None, lifetime: float | str | None = None
    ) -> NewToken:
        """A bearer token for the caller or, if the caller is an administrator, for `user`."""
        body = {"user": user, "name": name, "lifetime": as_seconds(lifetime)}
        return cast("NewToken", self._call("POST", "/tokens", has="token", body=body))

    def revoke_token(self, id: int) -> Token:
        """Make the token useless from now on."""
        return cast("Token", self._call("DELETE", f"/tokens/{id:d}", has="expires"))
