"""What a job's command does: how long it works, how it exits, and how it saves."""

from typing import NamedTuple

from fairgpu.units import AT_NOTICE

NEVER, DECLARES_NOTICE, SAYS_NOTICE, TAKES_IT_BACK = "never", "declares-notice", "says-notice", "takes-it-back"
DECLARES_SPAN, PRINTS_LINES, DECLARES_AND_PRINTS = "declares-span", "prints-lines", "declares-and-prints"
HABITS = (NEVER, DECLARES_NOTICE, SAYS_NOTICE, TAKES_IT_BACK, DECLARES_SPAN, PRINTS_LINES, DECLARES_AND_PRINTS)


class Program(NamedTuple):
    work: int
    statuses: str  # It has one digit for each attempt, and the last goes for the rest.
    habit: str
    span: int  # It saves this often, or takes back its word about the notice after this long.
    says_done: bool

    @classmethod
    def of(cls, command):
        _, work, statuses, habit, span, done = command
        return cls(int(work), statuses, habit, int(span), done == "True")

    @property
    def command(self):
        return ("work", *map(str, self))

    def status(self, attempt):
        return int(self.statuses[:attempt][-1])

    @property
    def declared(self):
        """What its owner gives as `--saves`, which is true."""
        return {DECLARES_NOTICE: AT_NOTICE, DECLARES_SPAN: self.span, DECLARES_AND_PRINTS: self.span}.get(self.habit)

    @property
    def slack(self):
        """A save that is only declared is trusted this long after it is due."""
        return (self.declared or 0) // 10

    @property
    def prints_lines(self):
        return self.habit in (PRINTS_LINES, DECLARES_AND_PRINTS)
