"""Puts a partition's gate into slurm.conf, and takes it out. Our comments there record what the edits replaced."""

import re

from fairgpu.errors import FairgpuError
from fairgpu.executors.slurm.records import twin_of
from fairgpu.executors.slurm.setup.conf_file import Conf, Line, PartitionLine

_OURS = "# fairgpu: "
_OUR_COMMENTS = re.compile(rf"(?:^{_OURS}.*\n)*\Z", re.MULTILINE)
_NOT_COPIED = ("partitionname", "state", "alternate", "default", "hidden")
_LOSS = f"{_OURS}Slurm kills the jobs in the next partition if its line is lost."
_APPEND = f"{_OURS}a requeued job keeps its output. Before, there was "


def twin_line(conf: Conf, name: str) -> str:
    """The twin has all of the partition's limits. It follows the partition's line, so it inherits the same defaults."""
    home = _home(conf, name)
    copied = [setting.written for setting in home.line.settings if setting.key not in _NOT_COPIED]
    # Owners cannot see their jobs in a hidden partition.
    copied += [f"{key}=NO" for key in ("Default", "Hidden") if _is_on(home.inherited.get(key.lower(), ""))]
    return " ".join([f"PartitionName={twin_of(name)}", *copied, "State=DOWN", f"Alternate={name}"])


def has_gate(conf: Conf, name: str) -> bool:
    home, twin = conf.partitions.get(name), conf.partitions.get(twin_of(name))
    return bool(home and twin and home.state == "DOWN" and _matches(twin, home, name))


def with_gate(conf: Conf, name: str) -> Conf:
    if has_gate(conf, name):
        return conf
    home, twin = _home(conf, name), conf.partitions.get(twin_of(name))
    had = _had(conf, twin.line) if twin and home.state == "DOWN" else None
    had = had or _describe(home.line, "State")
    if twin:
        conf = _without(conf, twin.line)
    if _home(conf, name).state != "DOWN":
        conf = _set(conf, _home(conf, name).line, "State", "DOWN")
    note = f"{_OURS}`fairgpu slurm release {name}` undoes this. Before, there was {had}."
    return _followed_by(conf, _home(conf, name).line, note, _LOSS, twin_line(conf, name))


def without_gate(conf: Conf, name: str, keep_twin: bool) -> Conf:
    """Open the partition. A twin that must stay for its jobs becomes an ordinary partition."""
    if not (twin := conf.partitions.get(twin_of(name))):
        return conf
    if twin.state != "UP":
        conf = opened(conf, name, _had(conf, twin.line) or "")

    def line() -> Line:
        return conf.partitions[twin_of(name)].line

    if not keep_twin:
        return _without(conf, line())
    conf = _unset(conf, line(), "Alternate")
    conf = _set(conf, line(), "State", "UP")
    return _commented(conf, line(), f"{_OURS}`fairgpu slurm release {name}` removes this once it is empty.", _LOSS)


def opened(conf: Conf, name: str, had: str = "") -> Conf:
    """Undo a partition's State=DOWN, in the spelling that it had before if that meant UP."""
    if not (home := conf.partitions.get(name)) or home.state != "DOWN":
        return conf
    if had == "no State" and home.inherited.get("state", "UP").upper() == "UP":
        return _unset(conf, home.line, "State")
    return _set(conf, home.line, "State", had.partition("=")[2] if had.upper() == "STATE=UP" else "UP")


def with_appending(conf: Conf, name: str) -> Conf:
    """Without JobFileAppend, Slurm empties the output of a job that starts again after a preemption."""
    if not (line := conf.last_with("jobfileappend")):
        twin = conf.partitions[twin_of(name)].line
        return _followed_by(conf, twin, f"{_APPEND}no JobFileAppend.", "JobFileAppend=1")
    if (setting := line.find("jobfileappend")) and _is_on(setting.value):
        return conf
    note = f"{_APPEND}{_describe(line, 'JobFileAppend')}."
    return _commented(_set(conf, line, "JobFileAppend", "1"), line, note)


def without_appending(conf: Conf) -> Conf:
    """Undo `with_appending`. A setting that was the site's own stays."""
    if not (line := conf.last_with("jobfileappend")) or not (had := _had(conf, line)):
        return conf
    if had == "no JobFileAppend":
        return _without(conf, line)
    return _commented(_set(conf, line, "JobFileAppend", had.partition("=")[2]), line)


def _home(conf: Conf, name: str) -> PartitionLine:
    if name not in conf.partitions:
        raise FairgpuError(f"{conf.main} has no line for the partition {name}, so a restart would lose it: add one")
    return conf.partitions[name]


def _matches(twin: PartitionLine, home: PartitionLine, name: str) -> bool:
    ours, theirs = (
        {key: value.upper() for key, value in each.values.items() if key not in _NOT_COPIED} for each in (twin, home)
    )
    is_plain = not any(_is_on(twin.values.get(key, "")) for key in ("default", "hidden"))
    return ours == theirs and is_plain and twin.state == "DOWN" and twin.values.get("alternate") == name


def _is_on(value: str) -> bool:
    return value.upper() in ("YES", "UP", "TRUE", "1")


def _describe(line: Line, key: str) -> str:
    return f"{key}={setting.value}" if (setting := line.find(key.lower())) else f"no {key}"


def _had(conf: Conf, line: Line) -> str | None:
    found = re.search(r"Before, there was (.*)\.", _comments_above(conf, line))
    return found[1] if found else None


def _comments_above(conf: Conf, line: Line) -> str:
    comments: str = _OUR_COMMENTS.findall(conf.texts[line.path][: line.start])[0]
    return comments


def _line_break(conf: Conf, line: Line) -> str:
    return "\r\n" if "\r\n" in conf.texts[line.path] else "\n"


def _set(conf: Conf, line: Line, key: str, value: str) -> Conf:
    if setting := line.find(key.lower()):
        return conf.edited(line.path, setting.value_start, setting.end, value)
    return conf.edited(line.path, line.settings[-1].end, line.settings[-1].end, f" {key}={value}")


def _unset(conf: Conf, line: Line, key: str) -> Conf:
    if not (setting := line.find(key.lower())):
        return conf
    return conf.edited(line.path, line.settings[line.settings.index(setting) - 1].end, setting.end, "")


def _followed_by(conf: Conf, line: Line, *lines: str) -> Conf:
    return conf.edited(line.path, line.end, line.end, "".join(_line_break(conf, line) + each for each in lines))


def _commented(conf: Conf, line: Line, *comments: str) -> Conf:
    """Replace our comments above a line."""
    text = "".join(comment + _line_break(conf, line) for comment in comments)
    return conf.edited(line.path, line.start - len(_comments_above(conf, line)), line.start, text)


def _without(conf: Conf, line: Line) -> Conf:
    """Remove a line, our comments on it, and the line break that `_followed_by` put before them."""
    before = conf.texts[line.path][: line.start - len(_comments_above(conf, line))]
    return conf.edited(line.path, len(before.removesuffix("\n").removesuffix("\r")), line.end, "")
