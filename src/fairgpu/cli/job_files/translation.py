"""Translate the options of sbatch into fairgpu's, including accounts into budgets and partitions into pools."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairgpu.cli.params import array
from fairgpu.cli.text import duration
from fairgpu.errors import BadInput, NotFound, did_you_mean
from fairgpu.slurm import values
from fairgpu.slurm.accounts import find_budget
from fairgpu.slurm.directives import Directive, Header, settle, spell_out
from fairgpu.slurm.notation import KILL_WAIT
from fairgpu.slurm.resources import Shape, Size
from fairgpu.text import valid_name

if TYPE_CHECKING:
    from fairgpu.client import Client
    from fairgpu.wire import Info, Node


class Translation:
    """Translates a script's directives. `options` then has the result, under the names of the client's parameters."""

    def __init__(self, header: Header, flags: Mapping[str, Any], client: Client) -> None:
        self._header, self._flags, self._client = header, flags, client
        self._found: dict[str, Any] = {"name": Path(flags["command"][0]).name[:128]}
        self._slurm: dict[str, Any] = {}
        spell_out(header)
        shape = Shape(header, flags)
        parts = (self._plain, self._folder, self._files, self._after, self._export, self._signal, self._times)
        for part in (*parts, self._budget, partial(self._pools, shape), self._disk):
            self._found |= part()
        amounts, tasks = shape.options(self._largest_node)
        settle(header, amounts["nodes"])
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
        """The node with the most GPUs. If several tie, this has the least CPUs and memory among them."""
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
        for line in self._header.unused:  # The job's variables repeat these as they were written.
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
        """A preemption sends the warning too, so the grace must cover both the warning's lead and Slurm's KillWait."""
        if not (line := self._header.take("signal")):
            return {}
        name, lead, to_script = line.read(values.warning)
        self._slurm |= {"warning": lead, "warn_script": to_script}
        most = self._info["max_grace"]
        if "grace" not in self._flags and lead > most:
            self._header.remark(line, f"if it is preempted it has {duration(most)} to save, the most that is allowed")
        return {"signal": name, "grace": min(lead + KILL_WAIT, most)}

    def _times(self) -> dict[str, Any]:
        """A Slurm script expects to run undisturbed, so its time limit becomes its minimum runtime, up to the cap."""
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
        return {"budget": _find_budget(self._header, account, is_leaf)}

    def _pools(self, shape: Shape) -> dict[str, Any]:
        places = [line for name in ("constraint", "partition") if (line := self._header.take(name))]
        hosts = [line for name in ("nodelist", "exclude") if (line := self._header.take(name))]
        if not (places or hosts or shape.gpu_type):
            return {}
        known = sorted({node["pool"] for node in self._nodes})
        if "pool" in self._flags:
            chosen = [pool.strip() for pool in self._flags["pool"].split(",")]
        else:
            chosen = _find_pools(self._header, shape.gpu_type, places, known)
        for line in hosts:
            chosen = _pools_of_hosts(self._header, line, self._nodes, chosen, "pool" in self._flags)
        return {"pool": ",".join(chosen) or None}

    def _disk(self) -> dict[str, Any]:
        """Slurm reserves no disk for --tmp, and only picks a node that has enough, so checking the size will do."""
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


def _find_budget(header: Header, account: Directive, is_leaf: Mapping[str, bool]) -> str | None:
    try:
        budget = find_budget(account.value, is_leaf)
    except NotFound as error:
        raise account.error(f"{error} A --budget before the script wins") from None
    except BadInput as error:
        raise account.error(str(error)) from None
    if budget is None:
        header.ignore(account, "no budget has that name, and there is only one")
    return budget


def _find_pools(
    header: Header, gpu_type: Directive | None, places: list[Directive], known: Collection[str]
) -> list[str]:
    """Each option narrows the choice of pools. An unknown name is refused, unless there is no choice to make."""
    chosen: list[str] = []
    unknown = []
    for line in filter(None, (gpu_type, *places)):
        named = _pools_in(line, known)
        if not named:
            unknown.append(line)
        elif not (chosen := [pool for pool in named if pool in (chosen or known)]):
            raise line.error(f"pool {named[0]} is ruled out by the type of GPU or by --constraint: change one of them")
    for line in unknown:
        # A partition often stands for a length of queue, and then the job's other options name its hardware.
        if len(known) > 1 and not (chosen and line.name == "partition"):
            hint = did_you_mean(line.value, sorted(known))
            raise line.error(f"there is no pool {line.value[:60]!r}. {hint} A --pool before the script wins")
        why = "the job's pool is already chosen" if chosen else "this server has only one pool of GPUs"
        if line is gpu_type:
            header.remark(line, f"ignoring the type {line.value[:60]!r}: {why}")
        else:
            header.ignore(line, why)
    return chosen


def _pools_of_hosts(header: Header, line: Directive, nodes: list[Node], chosen: list[str], is_fixed: bool) -> list[str]:
    """A job chooses pools and not nodes, so --nodelist and --exclude work only if they name whole pools."""
    hosts = set(line.read(values.hosts))
    pools = chosen or sorted({node["pool"] for node in nodes})
    named = {node["name"] for node in nodes if {node["name"], node["name"].partition(".")[0]} & hosts}
    if line.name == "nodelist" and len(named) < len(hosts):
        raise line.error("it names a node that is not in `fairgpu node list`: correct it, or remove it")
    barred = {node["pool"] for node in nodes if (node["name"] in named) == (line.name == "exclude")}
    if barred.isdisjoint(pools):
        header.ignore(line, "it rules out no node that the job could get")
        return chosen
    if is_fixed or barred.issuperset(pools):
        raise line.error(
            "a job chooses pools, and every pool that it could get has a node that this rules out: remove it"
        )
    return [pool for pool in pools if pool not in barred]


def _pools_in(line: Directive, known: Collection[str]) -> list[str]:
    """The pools that an option allows. Any partition will do; in a constraint `|` is or, and `&` or `,` is and."""
    found = []
    for choice in re.sub(r"[][()]|\*[0-9]+", "", line.value).split("," if line.name == "partition" else "|"):
        first, *rest = (_named(word, known) for word in re.split("[&,]", choice))
        found += [pool for pool in first if all(pool in others for others in rest)]
    return list(dict.fromkeys(found))


def _named(word: str, known: Collection[str]) -> list[str]:
    """`a100` names the pool `A100`, or failing that `NVIDIA-A100-80GB`, but never `a1000`."""

    def spaced(name: str) -> str:
        return f" {re.sub(r'[_.-]+', ' ', valid_name(name.lower()))} "

    same = [pool for pool in sorted(known) if spaced(pool) == spaced(word)]
    return same or [pool for pool in sorted(known) if spaced(word) in spaced(pool)]


# This is the advice for someone who types one of sbatch's options at fairgpu's command line.
_INSTEAD = {
    "-A --account": "use --budget",
    "-p --partition -C --constraint": "use --pool",
    "-G --gres --gpus-per-node --gpus-per-task": "use --gpus N, which counts for each node",
    "-N": "use --nodes",
    "-n --ntasks --ntasks-per-node": "put it in a script, as an #SBATCH line, and start the tasks with srun",
    "-c --cpus-per-task --cpus-per-gpu": "use --cpus, which counts for each node",
    "--mem --mem-per-cpu --mem-per-gpu": "use --memory, which counts for each node",
    "-t --time": "use --min-runtime for how long it is protected, and --timeout for when it is stopped",
    "--time-min": "use --min-runtime",
    "-J --job-name": "use --name",
    "-a": "use --array",
    "-d --dependency": "use --after ID for afterok, --after any:ID for afterany, or --after failed:ID for afternotok",
    "-o -e --error": "use --output, which gets errors too",
    "-D --chdir": "use --cwd",
    "--export": "use --env",
    "-H": "use --hold",
    "--test-only": "use --dry-run",
    "--nice": "use --priority, where higher goes first",
    "-q --qos": "budgets decide who goes first. See --spare and --debug",
    "--mail-type --mail-user": "use --webhook",
    "--parsable": "leave it out, since `fairgpu submit` prints only the id on stdout",
    "--wrap": "give the command itself, after the options",
    "-W --wait": "use `fairgpu run`",
    "--pty": "use `fairgpu shell`",
    "--exclusive": "put it in a script, as an #SBATCH line",
    "-w --nodelist -x --exclude": "the scheduler picks the nodes",
}
INSTEAD = {flag: advice for flags, advice in _INSTEAD.items() for flag in flags.split()}
