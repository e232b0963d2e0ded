"""From Slurm's tasks and totals to a number of nodes, and what is needed on each."""

from collections.abc import Callable, Mapping
from math import ceil
from typing import Any, TypeVar

from fairgpu.cli.job_files.sbatch import values
from fairgpu.cli.job_files.sbatch.directives import Directive, Header
from fairgpu.units import count

T = TypeVar("T")

_COUNTS = ("ntasks", "ntasks-per-node", "ntasks-per-gpu", "cpus-per-task", "cpus-per-gpu", "mincpus")
_GPUS = ("gpus", "gpus-per-node", "gpus-per-task")
_MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")


class Shape:
    def __init__(self, header: Header) -> None:
        self._header = header
        self._lines: dict[str, Directive] = {}
        self._counts = self._read(_COUNTS, values.whole)
        self._range = self._read(("nodes",), values.node_range).get("nodes")
        self._memory = self._read(_MEMORY, values.memory)
        gpus = self._read(_GPUS, values.gpus) | self._read_gres()
        self._gpus = {name: asked.number for name, asked in gpus.items()}
        typed = [self._lines[name]._replace(value=asked.type) for name, asked in gpus.items() if asked.type]
        self.gpu_type = typed[0] if typed else None
        self._only_one_of(*_MEMORY)
        self._only_one_of("cpus-per-task", "cpus-per-gpu")
        if len({self._gpus[name] for name in ("gres", "gpus-per-node") if name in gpus}) > 1:
            self._only_one_of("gres", "gpus-per-node")

    def options(self, flags: Mapping[str, Any], largest_node: Callable[[], int]) -> dict[str, Any]:
        """A flag replaces one of these, and so changes those that are worked out from it."""
        nodes = max(flags["nodes"], 1) if "nodes" in flags else self._nodes(largest_node)
        gpus = flags["gpus"] if "gpus" in flags else self._gpus_on_each(nodes)
        cpus = flags["cpus"] if "cpus" in flags else self._cpus_on_each(nodes, gpus)
        memory = flags["memory"] if "memory" in flags else self._memory_on_each(gpus, cpus)
        return {"nodes": nodes, "gpus": gpus, "cpus": cpus, "memory": memory}

    def _read(self, names: tuple[str, ...], parse: Callable[[str], T]) -> dict[str, T]:
        found = {name: directive for name in names if (directive := self._header.take(name))}
        self._lines |= found
        return {name: directive.read(parse) for name, directive in found.items()}

    def _read_gres(self) -> dict[str, values.Gpus]:
        gpus, others = self._read(("gres",), values.gres).get("gres", (None, []))
        if others:
            self._header.ignore(self._lines["gres"]._replace(value=",".join(others)), "only gpu is known")
        return {"gres": gpus} if gpus else {}

    def _only_one_of(self, *names: str) -> None:
        given = [self._lines[name] for name in names if name in self._lines]
        if len(given) > 1:
            raise given[1].error(f"it conflicts with --{given[0].name} on line {given[0].line}: keep one of them")

    @property
    def _gpus_per_node(self) -> int | None:
        return self._gpus.get("gpus-per-node", self._gpus.get("gres"))

    @property
    def _total_gpus(self) -> int | None:
        tasks, spread = self._counts.get("ntasks"), "ntasks-per-node" in self._counts
        if "gpus" in self._gpus or not tasks or spread:
            return self._gpus.get("gpus")
        if "gpus-per-task" in self._gpus:
            return tasks * self._gpus["gpus-per-task"]
        return ceil(tasks / self._counts["ntasks-per-gpu"]) if "ntasks-per-gpu" in self._counts else None

    def _nodes(self, largest_node: Callable[[], int]) -> int:
        least, most = self._range or (1, values.MOST)
        total, counts = self._total_gpus, self._counts
        if "ntasks" in counts and "ntasks-per-node" in counts:
            needed = ceil(counts["ntasks"] / counts["ntasks-per-node"])
        elif total and self._gpus_per_node:
            needed = ceil(total / self._gpus_per_node)
        elif total and least < most and (largest := largest_node()):
            needed = next((n for n in range(least, total + 1) if total % n == 0 and total // n <= largest), least)
        else:
            needed = least
        nodes = min(max(needed, least), most)
        if self._range and least < most:
            self._header.remark(self._lines["nodes"], f"a job's size is fixed, so it asks for {count(nodes, 'node')}")
        return nodes

    def _tasks_on_each(self, nodes: int) -> int | None:
        if "ntasks-per-node" in self._counts:
            return min(self._counts["ntasks-per-node"], self._counts.get("ntasks", values.MOST))
        return ceil(self._counts["ntasks"] / nodes) if "ntasks" in self._counts else None

    def _gpus_on_each(self, nodes: int) -> int:
        if self._gpus_per_node is not None:
            return self._gpus_per_node
        if (total := self._total_gpus) is not None:
            each = ceil(total / nodes)
            if total % nodes:
                uneven = f"{count(total, 'GPU')} cannot be spread evenly over {nodes} nodes"
                self._header.remark(self._lines.get("gpus") or self._lines["ntasks"], f"{uneven}, so each has {each}")
            return each
        if "gpus-per-task" in self._gpus:
            return self._gpus["gpus-per-task"] * (self._tasks_on_each(nodes) or 1)
        remedy = "For one, add `#SBATCH --gpus=1`, or put --gpus 1 before the script"
        self._header.remarks.append((0, f"it asks for NO GPU, so it gets none, as in Slurm. {remedy}"))
        return 0

    def _cpus_on_each(self, nodes: int, gpus: float) -> float | None:
        counts, tasks = self._counts, self._tasks_on_each(nodes)
        if not counts:
            return 1 if "mem-per-cpu" in self._memory else None
        if "cpus-per-gpu" in counts:
            return max(counts["cpus-per-gpu"] * gpus, counts.get("mincpus", 1))
        if tasks is None and "ntasks-per-gpu" in counts:
            tasks = counts["ntasks-per-gpu"] * ceil(gpus)
        elif tasks is None and "gpus" in self._gpus and self._gpus.get("gpus-per-task"):
            tasks = ceil(gpus / self._gpus["gpus-per-task"])
        return max((tasks or 1) * counts.get("cpus-per-task", 1), counts.get("mincpus", 1))

    def _memory_on_each(self, gpus: float, cpus: float | None) -> int | None:
        for name, size in self._memory.items():
            if total := round(size * {"mem": 1, "mem-per-cpu": cpus or 1, "mem-per-gpu": gpus}[name]):
                return total
            self._header.ignore(self._lines[name], "it has no GPU" if size else "to set memory aside, give an amount")
        return None
