"""The options that describe a job, and a reader for the plainest command lines that use them.

The options are only declared here, so that such a line need not wait for click to be imported. click gets whatever
`read_plain` declines: help, mistakes and job files.
"""

from collections.abc import Sequence
from typing import Any

from fairgpu.cli.params import AMOUNT, ARRAY, DURATION, GPUS, SAVES, SIZE, any_pool, leaf_budget

MIN_RUNTIME_OPTIONS = ("min_runtime", "spare", "debug")  # Each of these sets the minimum runtime.


class Option:
    """The arguments for `click.option`."""

    def __init__(self, flag: str, name: str = "", **settings: Any) -> None:
        self.flag, self.settings = flag, settings
        self.on, _, self.off = flag.partition("/")
        self.name = name or self.on.removeprefix("--").replace("-", "_")
        self.is_switch = bool(self.off or settings.get("is_flag"))
        self.repeats = bool(settings.get("multiple"))
        self.default = settings.get("default", () if self.repeats else False if self.is_switch else None)


JOB_OPTIONS = [
    Option("--budget", metavar="PATH", shell_complete=leaf_budget, help="Who pays. Optional if you have one."),
    Option("--gpus", type=GPUS, help="GPUs per node (default 1), or part of one: 0.5."),
    Option("--nodes", type=int, metavar="N", help="Nodes, which start and stop together (default 1)."),
    Option("--pool", metavar="A[,B]", shell_complete=any_pool, help="The kind of GPU, or several that will do."),
    Option("--cpus", type=AMOUNT, help="CPUs per node (default 1 with --gpus 0)."),
    Option("--memory", type=SIZE, help="Memory per node, like 64G."),
    Option("--min-runtime", type=DURATION, help="How long each attempt is protected (default 1h)."),
    Option("--spare", is_flag=True, help="Free, but yields at once to funded work."),
    Option("--debug", is_flag=True, help="Protected for 15m, and goes ahead of the queue."),
    Option("--saves", type=SAVES, help="When it saves: notice, a span like 1h, or never (default)."),
    Option("--grace", type=DURATION, help="Time to save, from notice to kill (default 30s)."),
    Option("--signal", metavar="NAME", help="The signal that follows the notice (default TERM)."),
    Option("--timeout", type=DURATION, help="Stop the job if an attempt runs this long."),
    Option("--requeue/--no-requeue", default=True, help="If preempted, queue again (the default) or end."),
    Option("--retries", type=int, default=0, metavar="N", help="Run it again up to N times if it fails."),
    Option("--priority", type=int, default=0, metavar="N", help="Order among your own jobs, higher first."),
    Option("--array", type=ARRAY, metavar="0-9[%N]", help="One task for each index, at most N at once."),
    Option("--after", multiple=True, metavar="ID", help="Wait for its success; or any:ID, failed:ID, each:ID."),
    Option("--hold", is_flag=True, help="Wait for `fairgpu release`."),
    Option("--dry-run", is_flag=True, help="Say what would happen, and submit nothing."),
    Option("--name", help="A label for the queue."),
    Option("--output", metavar="FILE", help="Copy its output to a file. %j is the job's id."),
    Option("--webhook", metavar="URL", help="Post there when it starts, is preempted and ends."),
    Option("--cwd", metavar="DIR", help="Its folder. Default: this one; by URL, an empty one."),
    Option("--env", multiple=True, metavar="K[=V]", help="Set a variable, or pass on yours. Repeatable."),
    Option("--snapshot", is_flag=True, help="Run in a copy of this folder, as it is now."),
    Option("--image", metavar="NAME", help="On a cluster: the container image."),
    Option("--secret", "secrets", multiple=True, metavar="NAME", help="On a cluster: a secret. Repeatable."),
]
DEFAULTS = {option.name: option.default for option in JOB_OPTIONS}
_BY_FLAG = {flag: option for option in JOB_OPTIONS for flag in (option.on, option.off) if flag}


def is_job_file(word: str) -> bool:
    return word.lower().endswith((".yaml", ".yml"))


def read_plain(words: Sequence[str]) -> dict[str, Any] | None:
    """The options that are given, and the command. Return None if click might read them otherwise, or say anything."""
    given: dict[str, Any] = {}
    rest = list(words)
    while rest and rest[0].startswith("-") and rest[0] != "--":
        flag, equals, text = rest.pop(0).partition("=")
        if not (option := _BY_FLAG.get(flag)) or (option.is_switch if equals else not rest):
            return None
        if option.is_switch:
            given[option.name] = flag == option.on
            continue
        try:
            value = option.settings.get("type", str)(text if equals else rest.pop(0))
        except Exception:
            return None
        given[option.name] = (*given.get(option.name, ()), value) if option.repeats else value
    if rest[:1] == ["--"]:
        del rest[0]
    elif any(word.partition("=")[0] in (*_BY_FLAG, "--file", "--json") for word in rest):  # They may be meant for us.
        return None
    if not rest or is_job_file(rest[0]) or len(given.keys() & MIN_RUNTIME_OPTIONS) > 1:
        return None
    return given | {"command": tuple(rest)}
