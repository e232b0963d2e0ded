"""From `#SBATCH` options to ours."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from fairgpu.cli.job_files.sbatch import names, values
from fairgpu.cli.job_files.sbatch.directives import Header
from fairgpu.cli.job_files.sbatch.shape import Shape
from fairgpu.cli.params import array
from fairgpu.cli.text import duration
from fairgpu.executors.batch import check_output

if TYPE_CHECKING:
    from fairgpu.client import Client
    from fairgpu.wire import Info, Node

_INSTEAD = {
    "mail-type mail-user": "use --webhook",
    "qos": "budgets decide who goes first. See --spare and --debug",
    "exclusive": "for a whole node, ask for all its GPUs",
    "nodelist exclude nodefile": "the scheduler picks the nodes",
    "begin deadline": "it may start at once. See --hold",
    "wait": "use `fairgpu run`",
    "container container-image": "use --image",
    "open-mode": "each attempt adds to the file",
    "input": "a job reads from /dev/null",
}
_HINTS = {name: hint for listed, hint in _INSTEAD.items() for name in listed.split()}


class Translation:
    """`options` has what the script asks for and `flags` do not, under the names of the command's parameters."""

    def __init__(self, header: Header, flags: Mapping[str, Any], client: Client) -> None:
        self._header, self._flags, self._client = header, flags, client
        found: dict[str, Any] = {}
        slurm = self._slurm()
        shape = Shape(header)
        for part in (self._plain, self._requeue, self._output, self._after, self._export, self._signal, self._times):
            found |= part()
        found["slurm"] = slurm
        found.setdefault("output", "slurm-%A_%a.out" if "array" in found or "array" in flags else "slurm-%j.out")
        found |= self._budget() | self._pools(shape)
        found |= shape.options(flags, partial(self._largest_node, flags.get("pool") or found.get("pool")))
        for directive in header.unused:
            header.ignore(directive, _HINTS.get(directive.name, ""))
        if found["nodes"] > 1:
            header.remarks.append((0, "it runs on every node, where Slurm would run it only on the first"))
        self.options = {name: value for name, value in found.items() if value is not None}

    def _slurm(self) -> dict[str, Any]:
        slurm: dict[str, Any] = {"submit_dir": os.getcwd(), "submit_host": os.uname().nodename}  # noqa: PTH109
        for line in list(self._header.unused):
            key = line.name.replace("-", "_")
            if key in ("ntasks", "ntasks_per_node", "ntasks_per_gpu", "cpus_per_task", "cpus_per_gpu"):
                slurm[key] = line.read(values.whole)
            elif key in ("mem", "mem_per_cpu", "mem_per_gpu"):
                slurm[key] = line.read(values.memory) >> 20
            elif key in ("account", "partition", "qos", "gpus", "gpus_per_node", "gpus_per_task") and line.value:
                slurm[key] = line.value
            elif key in ("error", "input", "open_mode"):
                slurm[key] = line.value
                self._header.take_all(line.name)
            elif key == "signal":
                slurm |= {"warning": line.read(values.warning)[1], "warn_script": "B:" in line.value.upper()}
            elif key == "export" and "ALL" not in line.value.upper().split(","):
                slurm[key] = ",".join(each.partition("=")[0] for each in line.value.split(","))
        return slurm

    @cached_property
    def _info(self) -> Info:
        return self._client.info()

    @cached_property
    def _nodes(self) -> list[Node]:
        return self._client.nodes()

    def _largest_node(self, pools: str | None) -> int:
        sizes = [node["gpus"] for node in self._nodes if not pools or node["pool"] in pools.split(",")]
        return max(sizes, default=0)

    def _plain(self) -> dict[str, Any]:
        """The options that have an exact equivalent."""
        table: dict[str, tuple[str, Any]] = {
            "job-name": ("name", partial(values.line_of_text, most=128)),
            "nice": ("priority", values.priority),
            "chdir": ("cwd", partial(values.line_of_text, most=4096)),
            "array": ("array", array),
            "hold": ("hold", lambda _: True),
            "test-only": ("dry_run", lambda _: True),
        }
        return {ours: line.read(parse) for name, (ours, parse) in table.items() if (line := self._header.take(name))}

    def _requeue(self) -> dict[str, Any]:
        given = [each.name for each in self._header.unused if each.name in ("requeue", "no-requeue")]
        for name in given:
            self._header.take_all(name)
        return {"requeue": given[-1] == "requeue"} if given else {}

    def _output(self) -> dict[str, Any]:
        output, error = self._header.take("output"), self._header.take("error")
        if output and error and error.value != output.value:
            self._header.ignore(error, "errors are written with the output")
        elif error and not output:
            self._header.remark(error, "the file of --error gets the output too")
        if not (line := output):
            return {}
        if re.search(r"\$|^~", line.value):
            self._header.remark(line, f"as in Slurm, $ and ~ are not expanded in --{line.name}")
        return {"output": line.read(_pattern)}

    def _after(self) -> dict[str, Any]:
        if not (line := self._header.take("dependency")) or "after" in self._flags:
            return {}
        return {"after": line.read(values.dependencies)}

    def _export(self) -> dict[str, Any]:
        if not (line := self._header.take("export")):
            return {}
        entries = [entry for entry in line.value.split(",") if entry]
        if "ALL" not in map(str.upper, entries):
            self._header.remark(line, "ignoring the limit of --export: on one machine a job gets all your variables")
        named = [entry for entry in entries if entry.upper() not in ("ALL", "NONE", "NIL")]
        if any(entry.startswith("=") for entry in named):
            raise line.error("a variable needs a name: write it like ALL,NAME=value")
        return {"env": tuple(entry for entry in named if "=" in entry or entry in os.environ)}

    def _signal(self) -> dict[str, Any]:
        """Slurm warns some time before the end. Here that time is the grace, and comes with every stop."""
        if not (line := self._header.take("signal")):
            return {}
        name, lead = line.read(values.warning)
        if "grace" not in self._flags and lead > self._info["max_grace"]:
            self._header.remark(line, f"the grace is {duration(self._info['max_grace'])}, the most that is allowed")
        return {"signal": name, "grace": min(lead + 30, self._info["max_grace"])}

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
        if not (places or shape.gpu_type) or "pool" in self._flags:
            return {}
        known = {node["pool"] for node in self._nodes}
        return {"pool": ",".join(names.pools(self._header, shape.gpu_type, places, known)) or None}


def _pattern(text: str) -> str:
    check_output(values.line_of_text(text, most=1000))
    return text
