"""From what an attempt's ranks have said of their saves to observations. local/supervision/saves.py reads the lines."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from fairgpu.executors.base import AttemptId, Saved, SavesAtNotice


def observations(
    id: AttemptId, ranks: Sequence[Mapping[str, str]], when: Callable[[str], tuple[int, float]]
) -> Iterator[Saved | SavesAtNotice]:
    """`when` turns the stamp of a save into milliseconds by the writer's clock, and an age."""
    if words := {said["saves"] for said in ranks if "saves" in said}:
        yield SavesAtNotice(id, words == {"notice"})
    if saves := [when(said["saved"]) for said in ranks if "saved" in said]:
        yield Saved(id, *max(saves))
