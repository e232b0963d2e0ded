"""Work out from sbatch's tasks and totals how many nodes a job needs, and how much of each."""

from collections.abc import Callable, Mapping
from functools import partial
from math import ceil, prod
from typing import Any, NamedTuple, TypeVar

from fairgpu.slurm import values
from fairgpu.slurm.directives import TOPOLOGY, Directive, Header
from fairgpu.units import count

T = TypeVar("T")

_TASKS = ("ntasks", "ntasks-per-node", "ntasks-per-gpu")
_CPUS = ("cpus-per-task", "cpus-per-gpu")
_GPUS = ("gpus", "gpus-per-node", "gpus-per-task")
_MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")


class Size(NamedTuple):
    """The most that a job can have of one node."""

    gpus: int
    cpus: float
    memory: int


class Shape:
    """A job's nodes, GPUs, CPUs and memory. A fairgpu flag overrides one of the four, and those derived from it."""

    def __init__(self, header: Header, flags: Mapping[str, Any]) -> None:
        self._header, self._flags = header, flags
        self._lines: dict[str, Directive] = {}
        self._counts = self._read((*_TASKS, *_CPUS, *TOPOLOGY, "ntasks-per-socket", "mincpus"), values.whole)
        self._range = self._read(("nodes",), values.node_range).get("nodes")
        self._memory = self._read(_MEMORY, values.memory)
        self._asked = self._read((*_GPUS, "gpus-per-socket"), values.gpus)
        self._asked |= self._read(("gres",), partial(values.gres, has_flag="gpus" in flags))
        self._gpus = {name: asked.number for name, asked in self._asked.items()}
        typed = [self._lines[name]._replace(value=asked.type) for name, asked in self._asked.items() if asked.type]
        self.gpu_type = typed[0] if typed else None
        self._overcommit = header.take("overcommit") is not None
        self._exclusive = _is_exclusive(header.take("exclusive", "oversubscribe"))
        self._only_one_of(*_MEMORY)
        self._only_one_of(*_CPUS)
        self._only_one_of("gpus-per-task", "ntasks-per-gpu")
        self._gpus_per_node = self._per_node()
        sizes = [self._lines[name] for name in ("nodes", "gpus", "ntasks") if name in self._lines]
        self.size_line = sizes[0] if sizes and "nodes" not in flags else None  # This directive sets the node count.

    def options(self, node: Callable[[], Size]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the four amounts, and sbatch's options adjusted to fit them. `node` gives the largest usable node."""
        flags = self._flags
        nodes = max(flags["nodes"], 1) if "nodes" in flags else self._nodes(node)
        gpus = flags["gpus"] if "gpus" in flags else self._gpus_on_each(nodes, node)
        tasks = self._tasks(nodes, ceil(gpus))
        each = ceil((tasks or 1) / nodes)
        cpus = flags["cpus"] if "cpus" in flags else self._cpus_on_each(each, gpus, node)
        memory = flags["memory"] if "memory" in flags else self._memory_on_each(gpus, cpus, node)
        amounts = {"nodes": nodes, "gpus": gpus, "cpus": cpus, "memory": memory}
        slurm = {"ntasks": tasks, "ntasks-per-node": self._counts.get("ntasks-per-node")}
        slurm |= self._of_gpus(nodes, ceil(gpus), each) | self._of_cpus(ceil(gpus), cpus, each) | self._of_memory()
        return amounts, {name.replace("-", "_"): value for name, value in slurm.items() if value}

    def _read(self, names: tuple[str, ...], parse: Callable[[str], T]) -> dict[str, T]:
        found = {name: directive for name in names if (directive := self._header.take(name))}
        self._lines |= found
        return {name: directive.read(parse) for name, directive in found.items()}

    def _only_one_of(self, *names: str) -> None:
        given = [self._lines[name] for name in names if name in self._lines]
        if len(given) > 1:
            where = f"on line {given[0].line}" if given[0].line else f"from {given[0].source}"
            raise given[1].error(f"it conflicts with --{given[0].name} {where}: change or remove one of them")

    def _per_node(self) -> int | None:
        ways = {name: self._gpus[name] for name in ("gres", "gpus-per-node") if self._gpus.get(name)}
        if "gpus-per-socket" in self._gpus:
            if "sockets-per-node" not in self._counts:
                raise self._lines["gpus-per-socket"].error("add --sockets-per-node, or use --gpus-per-node")
            ways["gpus-per-socket"] = self._gpus["gpus-per-socket"] * self._counts["sockets-per-node"]
        if len(set(ways.values())) > 1:
            self._only_one_of(*ways)
        each = max(ways.values(), default=None)
        if each and self._gpus.get("gpus", 0) % each:
            self._only_one_of(*ways, "gpus")
        return each

    @property
    def _total_gpus(self) -> int | None:
        tasks = self._counts.get("ntasks")
        if "gpus" in self._gpus or not tasks:
            return self._gpus.get("gpus")
        if "gpus-per-task" in self._gpus:
            return tasks * self._gpus["gpus-per-task"]
        return ceil(tasks / self._counts["ntasks-per-gpu"]) if "ntasks-per-gpu" in self._counts else None

    def _nodes(self, node: Callable[[], Size]) -> int:
        least, most = self._range or (1, values.MOST)
        total, tasks, per_task = self._total_gpus, self._counts.get("ntasks"), self._gpus.get("gpus-per-task")
        if total and per_task:
            if tasks and total < tasks * per_task:
                self._only_one_of("gpus", "gpus-per-task")
            tasks = tasks or ceil(total / per_task)
        needs = {"nodes": min(least, tasks or least)}  # Slurm leaves out the nodes that would have no task.
        if tasks and "ntasks-per-node" in self._counts:
            needs["ntasks-per-node"] = ceil(tasks / self._counts["ntasks-per-node"])
        if total and self._gpus_per_node:
            name = next(name for name in ("gres", "gpus-per-node", "gpus-per-socket") if self._gpus.get(name))
            needs[name] = ceil(total / self._gpus_per_node)
        elif total and least < most:
            counts = range(max(needs.values()), min(total, most, values.MOST) + 1)
            largest = node().gpus
            needs["nodes"] = next((n for n in counts if total % n == 0 and total // n <= largest), needs["nodes"])
        name, nodes = max(needs.items(), key=lambda need: need[1])
        if nodes > most:
            raise self._lines[name].error(f"at that rate the job needs {nodes:,} nodes: raise it, or raise --nodes")
        if self._range and least < most:
            self._header.remark(self._lines["nodes"], f"a job's size is fixed, so it asks for {count(nodes, 'node')}")
        return nodes

    def _gpus_on_each(self, nodes: int, node: Callable[[], Size]) -> int:
        each = self._gpus_per_node or 0
        if not each and (total := self._total_gpus):
            each = ceil(total / nodes)
            if total % nodes:
                uneven = f"{count(total, 'GPU')} cannot be spread evenly over {nodes} nodes"
                self._header.remark(self._lines.get("gpus") or self._lines["ntasks"], f"{uneven}, so each has {each}")
        elif "ntasks" not in self._counts and "gpus" not in self._gpus:
            tasks = self._counts.get("ntasks-per-node", 1)
            if "gpus-per-task" in self._gpus:
                if 0 < each < tasks * self._gpus["gpus-per-task"]:
                    self._only_one_of("gres", "gpus-per-node", "gpus-per-socket", "gpus-per-task")
                each = each or tasks * self._gpus["gpus-per-task"]
            elif "ntasks-per-gpu" in self._counts and not each:
                raise self._lines["ntasks-per-gpu"].error("say how many GPUs with --gpus, or tasks with --ntasks")
        if self._exclusive:
            return max(each, node().gpus)
        if not self._gpus and not each:
            remedy = "For one, add `#SBATCH --gpus=1`, or put --gpus 1 before the script"
            self._header.note(f"it asks for NO GPU, so it gets none, as in Slurm. {remedy}")
        return each

    def _tasks(self, nodes: int, gpus: int) -> int | None:
        """The number of tasks. It is None where Slurm leaves SLURM_NTASKS unset, which libraries test for."""
        counts = self._counts
        most = counts["ntasks-per-node"] * nodes if "ntasks-per-node" in counts else None
        if "ntasks" in counts:
            return min(counts["ntasks"], most or values.MOST)
        if most:
            return most
        if self._gpus.get("gpus-per-task"):
            return max(gpus // self._gpus["gpus-per-task"], 1) * nodes
        if "ntasks-per-gpu" in counts:
            return counts["ntasks-per-gpu"] * max(gpus, 1) * nodes
        if "ntasks-per-socket" in counts and "sockets-per-node" not in counts:
            raise self._lines["ntasks-per-socket"].error("add --sockets-per-node, or use --ntasks-per-node")
        if self._range and (parts := [counts[name] for name in TOPOLOGY if name in counts]):
            return min(prod(parts) * counts.get("ntasks-per-socket", 1) * nodes, values.MOST)
        return None

    def _cpus_on_each(self, tasks: int, gpus: float, node: Callable[[], Size]) -> float | None:
        counts = self._counts
        if "cpus-per-gpu" in counts:
            cpus = counts["cpus-per-gpu"] * gpus
        else:
            cpus = (1 if self._overcommit else tasks) * counts.get("cpus-per-task", 1)
            if gpus and cpus > 1 and "cpus-per-task" not in counts:  # The script named GPUs but no CPUs.
                cpus = min(cpus, node().cpus)
        cpus = max(cpus, counts.get("mincpus", 1), node().cpus if self._exclusive else 0)
        return cpus if cpus > 1 or counts or "mem-per-cpu" in self._memory else None

    def _memory_on_each(self, gpus: float, cpus: float | None, node: Callable[[], Size]) -> int | None:
        if "mem-per-gpu" in self._memory and not gpus and "gpus" not in self._flags:
            raise self._lines["mem-per-gpu"].error("the job has no GPU: ask for one, or use --mem")
        times = {"mem": 1, "mem-per-cpu": cpus or 1, "mem-per-gpu": gpus}
        asked = sum(round(size * times[name]) for name, size in self._memory.items())
        if self._exclusive or 0 in self._memory.values():
            return max(asked, node().memory) or None
        return asked or None

    def _of_gpus(self, nodes: int, gpus: int, tasks: int) -> dict[str, Any]:
        """The GPU options that the job will see. As in Slurm, an exclusive job sees the numbers that it asked for."""
        numbers = {name: self._gpus[name] for name in _GPUS if name in self._gpus}
        if self._flags.keys() & {"gpus", "nodes"} or not self._exclusive:
            numbers = {name: {"gpus": gpus * nodes, "gpus-per-node": gpus}.get(name, n) for name, n in numbers.items()}
        if "gpus" in self._flags and "gpus-per-task" in numbers:
            numbers["gpus-per-task"] = gpus // tasks
        found: dict[str, Any] = {name: str(self._asked[name]._replace(number=n)) for name, n in numbers.items() if n}
        if gpus and "ntasks-per-gpu" in self._counts:
            found["ntasks-per-gpu"] = ceil(tasks / gpus) if "gpus" in self._flags else self._counts["ntasks-per-gpu"]
        return found

    def _of_cpus(self, gpus: int, cpus: float | None, tasks: int) -> dict[str, Any]:
        found = {name: self._counts[name] for name in _CPUS if name in self._counts}
        if "cpus" in self._flags:
            among = {"cpus-per-task": tasks, "cpus-per-gpu": gpus or 1}
            found = {name: max(int(cpus or 1) // among[name], 1) for name in found}
        return found | {"overcommit": self._overcommit or (tasks > 1 and tasks > (cpus or 1))}

    def _of_memory(self) -> dict[str, Any]:
        sizes = {"mem": self._flags["memory"]} if "memory" in self._flags else self._memory
        return {name: ceil(size / 2**20) for name, size in sizes.items()}


def _is_exclusive(line: Directive | None) -> bool:
    if line and line.value.lower() not in ("", "exclusive"):
        raise line.error("a node cannot be kept for some jobs only: remove it, or write --exclusive for a whole node")
    return line is not None and line.name == "exclusive"
