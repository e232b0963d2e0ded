"""Asking many sources at once, and waiting for none of them beyond a deadline."""

import logging
import threading
from collections.abc import Collection, Sequence
from concurrent.futures import Future, wait

from fairgpu.telemetry.readings import Reading, Source, merged
from fairgpu.units import SECOND, format_duration

log = logging.getLogger("fairgpu")


class Rounds:
    def __init__(self, timeout: int) -> None:
        self._timeout = timeout
        self._late: dict[Source, Future[list[Reading]]] = {}  # not asked again until they return
        self._failing: set[Source] = set()

    def read(self, sources: Sequence[Source], resting: Collection[Source] = ()) -> list[Reading]:
        """The `resting` ones are not asked in this round."""
        self._late = {source: answer for source, answer in self._late.items() if not answer.done()}
        self._failing &= set(sources)
        answers = {source: _ask(source) for source in sources if source not in self._late and source not in resting}
        wait(answers.values(), self._timeout / SECOND)
        readings = []
        for source, answer in answers.items():
            if not answer.done():
                self._late[source] = answer
                source.interrupt()
                self._tell(source, f"no answer within {format_duration(self._timeout)}")
            elif error := answer.exception():
                self._tell(source, str(error)[:200] or type(error).__name__)
            else:
                readings += answer.result()
                self._tell(source, None)
        return merged(readings)

    def _tell(self, source: Source, problem: str | None) -> None:
        """The log gets only the changes."""
        if problem and source not in self._failing:
            self._failing.add(source)
            log.warning("telemetry is unknown", extra={"fields": {"source": source.name, "cause": problem}})
        elif not problem and source in self._failing:
            self._failing.remove(source)
            log.warning("telemetry is back", extra={"fields": {"source": source.name, "cause": None}})


def _ask(source: Source) -> Future[list[Reading]]:
    """On a daemon thread, since at exit Python would wait for a pool's."""
    answer: Future[list[Reading]] = Future()

    def run() -> None:
        try:
            answer.set_result(source.read())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=run, name=source.name, daemon=True).start()
    return answer
