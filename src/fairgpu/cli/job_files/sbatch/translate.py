"""From the options of sbatch to ours."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairgpu.cli.job_files.sbatch import names, others, values
from fairgpu.cli.job_files.sbatch.directives import Header
from fairgpu.cli.job_files.sbatch.shape import Shape, Size
from fairgpu.cli.params import array
from fairgpu.cli.text import duration
from fairgpu.errors import BadInput, NotFound

if TYPE_CHECKING:
    from fairgpu.client import Client
    from fairgpu.wire import Info, Node

KILL_WAIT = 30  # Slurm leaves so many seconds between TERM and KILL.


class Translation:
    """`options` has what the script asks for and `flags` do not, under the names of the client's parameters."""

    def __init__(self, header: Header, flags: Mapping[str, Any], client: Client) -> None:
        self._header, self._flags, self._client = header, flags, client
        self._found: dict[str, Any] = {"name": Path(flags["command"][0]).name[:128]}
        self._slurm: dict[str, Any] = {}
        others.spell_out(header)
        shape = Shape(header, flags)
        parts = (self._plain, self._folder, self._files, self._after, self._export, self._signal, self._times)
        for part in (*parts, self._budget, partial(self._pools, shape), self._disk):
            self._found |= part()
        amounts, tasks = shape.options(self._largest_node)
        others.settle(header, amounts["nodes"])
        self.size_line = shape.size_line
        found = self._found | amounts | {"slurm": self._slurm | tasks}
        self.options = {name: value for name, value in found.items() if value is not None}

    def _chosen(self, name: str) -> Any:
        return self._flags.get(name, self._found.get(name))

    @cached_property
    def _info(self) -> Info:
        return self._client.info()

    @cached_property
    def _nodes(self) -> list[Node]:
        return self._client.nodes()

    def _largest_node(self) -> Size:
        """Of several with as many GPUs, the job may get any."""
        pools = self._chosen("pool")
        nodes = [node for node in self._nodes if not pools or node["pool"] in re.split(r"\s*,\s*", pools)]
        gpus = max((node["gpus"] for node in nodes), default=0)
        largest = [node for node in nodes if node["gpus"] == gpus]
        cpus = min((node["cpus"] - node["taken_cpus"] for node in largest), default=1)
        return Size(gpus, cpus // 1, min((node["memory"] - node["taken_memory"] for node in largest), default=0))

    def _plain(self) -> dict[str, Any]:
        """The options that have an exact equivalent."""
        table: dict[str, tuple[str, Any]] = {
            "job-name": ("name", partial(values.line_of_text, most=128)),
            "nice": ("priority", values.priority),
            "array": ("array", array),
            "hold": ("hold", lambda _: True),
            "test-only": ("dry_run", lambda _: True),
        }
        found = {ours: line.read(parse) for name, (ours, parse) in table.items() if (line := self._header.take(name))}
        if line := self._header.take("requeue", "no-requeue"):
            found["requeue"] = line.name == "requeue"
        if line := self._header.take("gpu-bind"):
            self._slurm["gpu_bind"] = line.read(_text)
        if (line := self._header.take("wait")) and not self._flags.get("waits"):
            raise line.error("`fairgpu submit` does not wait: use `fairgpu run`")
        for line in self._header.unused:  # The job sees these as they were written.
            if line.name in ("account", "partition", "qos") and line.value:
                self._slurm[line.name] = line.read(_text)
        for name, flag in ("account", "budget"), ("partition", "pool"):
            if flag in self._flags:
                self._slurm.pop(name, None)
        return found

    def _folder(self) -> dict[str, Any]:
        if not (line := self._header.take("chdir")) or "cwd" in self._flags:
            return {}
        if self._client.is_beside_server() and not self._flags.get("snapshot"):
            self._slurm["submit_dir"] = str(Path.cwd())
        return {"cwd": line.read(_text)}

    def _files(self) -> dict[str, Any]:
        if line := self._header.take("open-mode"):
            self._slurm["open_mode"] = line.read(values.open_mode)
        files = {"output": "slurm-%A_%a.out" if self._chosen("array") else "slurm-%j.out"}
        for name in "output", "error", "input":
            if line := self._header.take(name):
                files[name] = line.read(_pattern)
                if re.search(r"\$|^~", line.value):
                    self._header.remark(line, f"as in Slurm, $ and ~ are not expanded in --{name}")
        output = files.pop("output")
        self._slurm |= files
        return {"output": None if output == os.devnull else output}

    def _after(self) -> dict[str, Any]:
        if not (line := self._header.take("dependency")) or "after" in self._flags:
            return {}
        found: dict[str, Any] = {
            "after": line.read(lambda text: values.dependencies(text, self._has_started, self._namesakes))
        }
        if "singleton" in line.value.lower().split(",") and (indices := self._chosen("array")):
            if "array" in self._flags and not indices.endswith("%1"):
                raise line.error("singleton runs one task at a time: end --array with %1")
            found["array"] = f"{indices.partition('%')[0]}%1"
        return found

    def _has_started(self, id: str) -> bool:
        try:
            return self._client.job(id)["state"] != "queued"
        except NotFound as error:
            raise BadInput(str(error)) from None

    def _namesakes(self) -> list[int]:
        jobs = self._client.jobs(live=True, user=self._info["user"], fold=True)
        return sorted({job["array_id"] or job["id"] for job in jobs if job["name"] == self._chosen("name")})

    def _export(self) -> dict[str, Any]:
        if not (line := self._header.take("export")):
            return {}
        entries = re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", line.value)
        named = [entry for entry in entries if entry.upper() not in ("ALL", "NONE", "NIL")]
        if any(entry.startswith("=") for entry in named):
            raise line.error("a variable needs a name: write it like ALL,NAME=value")
        if "ALL" not in map(str.upper, entries):
            self._slurm["export"] = ",".join(entry.partition("=")[0] for entry in named) or "NONE"
        return {"env": tuple(entry for entry in named if "=" in entry or entry in os.environ)}

    def _signal(self) -> dict[str, Any]:
        """A preemption sends the warning too, so the grace holds both of the waits that Slurm has."""
        if not (line := self._header.take("signal")):
            return {}
        name, lead, to_script = line.read(values.warning)
        self._slurm |= {"warning": lead, "warn_script": to_script}
        most = self._info["max_grace"]
        if "grace" not in self._flags and lead > most:
            self._header.remark(line, f"if it is preempted it has {duration(most)} to save, the most that is allowed")
        return {"signal": name, "grace": min(lead + KILL_WAIT, most)}

    def _times(self) -> dict[str, Any]:
        """Such a script counts on running undisturbed, so it is protected for as much of its time as is allowed."""
        time, least = self._header.take("time"), self._header.take("time-min")
        limit, enough = (line.read(values.seconds) if line else None for line in (time, least))
        if least and limit and enough and enough > limit:
            raise least.error("it is longer than --time: lower the one or raise the other")
        timeout = self._flags.get("timeout", limit)
        line = least if enough else time
        if not line or self._flags.keys() & {"min_runtime", "spare", "debug"}:
            return {"timeout": timeout}
        wanted, cap = min(filter(None, (enough, timeout)), default=None), self._info["max_min_runtime"]
        if wanted is None or wanted > cap:
            self._header.remark(
                line,
                f"only the first {duration(cap)} of each attempt can be protected. After that it runs on, but may be "
                "preempted and started again, so have it save checkpoints",
            )
        return {"timeout": timeout, "min_runtime": min(wanted or cap, cap)}

    def _budget(self) -> dict[str, Any]:
        if not (account := self._header.take("account")) or "budget" in self._flags:
            return {}
        is_leaf = {each["path"]: each["leaf"] for each in self._client.budgets() if not each["archived"]}
        return {"budget": names.budget(self._header, account, is_leaf)}

    def _pools(self, shape: Shape) -> dict[str, Any]:
        places = [line for name in ("constraint", "partition") if (line := self._header.take(name))]
        hosts = [line for name in ("nodelist", "exclude") if (line := self._header.take(name))]
        if not (places or hosts or shape.gpu_type):
            return {}
        known = sorted({node["pool"] for node in self._nodes})
        if "pool" in self._flags:
            chosen = [pool.strip() for pool in self._flags["pool"].split(",")]
        else:
            chosen = names.pools(self._header, shape.gpu_type, places, known)
        for line in hosts:
            chosen = names.pools_of_hosts(self._header, line, self._nodes, chosen, "pool" in self._flags)
        return {"pool": ",".join(chosen) or None}

    def _disk(self) -> dict[str, Any]:
        """Slurm sets no disk aside for --tmp, and only picks a node that has so much."""
        if line := self._header.take("tmp"):
            disk = os.statvfs("/tmp")
            if not self._client.is_beside_server() or line.read(values.memory) > disk.f_blocks * disk.f_frsize:
                raise line.error("no node is known to have so much in /tmp: lower it, or remove it")
        return {}


def _text(text: str) -> str:
    return values.line_of_text(text, most=1000)


def _pattern(text: str) -> str:
    if text.rpartition("/")[2] in ("", ".", ".."):
        raise BadInput("it needs a file, not a folder: write it like logs/%j.out")
    return _text(text)
