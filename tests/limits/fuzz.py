"""Feeds damaged input to the parsers in parsers.py, under a cap on memory and on CPU time for each case.

    python -m tests.limits.fuzz --cases 20000 --seed 2 [PARSER...]
    python -m tests.limits.fuzz --atheris 60 PARSER      # guided by coverage; first `pip install atheris`

It prints each kind of failure once, with its shortest input.
"""

import argparse
import os
import random
import re
import resource
import signal
import sys
import tempfile
import traceback
from contextlib import nullcontext

MEMORY, SECONDS, LONGEST_MESSAGE = 1536 << 20, 3, 3000
NUMBERS = [
    *b"0 -1 0.0001 1e999 1e-999 nan inf 1e18 99999 2147483648 0x10 1_0 null true [] {}".split(),
    *(b"9" * digits for digits in (12, 19, 30, 400, 5000)),
    *(text.encode() for text in ("", "²", "٣")),
]
PIECES = [
    *(bytes([byte]) for byte in b"\n\r\t '\"\\#-=:;,.@%$0{}[]()<>&*!?|/_+a\0\x1b\xff"),
    *b"*a **/ -- <<: &a *a --- \\ud800 \\u0000 <a> &a; 0001-01-01T00:00:00+23:59 9999-12-31T23:59:59-23:59".split(),
    *(text.encode() for text in ("é", "İ", "\u2028", "\ufeff", "#SBATCH ", "gpu", "a: ", "- ")),
    *NUMBERS,
]


class TooSlow(BaseException):
    pass


def damage(dice, data):
    at = dice.randrange(len(data) + 1)
    match dice.randrange(8):
        case 0 | 1:
            return data[:at] + dice.choice(PIECES) + data[at + dice.choice([0, 1, 8]) :]
        case 2:
            return data[:at] + data[at + dice.choice([1, 1, 8, 100, len(data)]) :]
        case 3:  # backtracking and deep nesting show up on long runs
            piece = dice.choice([dice.choice(PIECES), data[at : at + dice.choice([1, 2, 5])]])[:20]
            return data[:at] + piece * (dice.choice([60, 3000, 40_000]) // max(len(piece), 1)) + data[at:]
        case 4:
            lines = data.split(b"\n")
            lines[dice.randrange(len(lines))] = dice.choice(lines)
            return b"\n".join(lines)
    words = list(re.finditer(dice.choice([rb"[0-9]+", rb"[\w.:/-]+", rb'"[^"\n]*"|\{[^{}]*\}|\[[^][]*\]']), data))
    if not words:
        return data
    word = dice.choice(words)
    return (
        data[: word.start()] + dice.choice([*NUMBERS, *(dice.choice(words)[0] for _ in range(8))]) + data[word.end() :]
    )


class Trial:
    def __init__(self, name, parse):
        self.name, self.parse = name, parse
        self.cases, self.refused, self.failures = 0, 0, {}

    def run(self, data):
        from fairgpu.errors import BadInput

        self.cases += 1
        signal.signal(signal.SIGVTALRM, _too_slow)
        signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS)
        try:
            try:
                self.parse(data)
            except BadInput as error:
                self.refused += 1
                if len(str(error)) > LONGEST_MESSAGE:
                    self._fail(error, data)
            finally:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        except (Exception, TooSlow) as error:
            self._fail(error, data)

    def _fail(self, error, data):
        frames = [f for f in traceback.extract_tb(error.__traceback__) if re.search("src/fairgpu|parsers", f.filename)]
        places = " < ".join(f"{f.filename.rpartition('/')[2]}:{f.lineno}" for f in frames[:-3:-1])
        kind = f"{type(error).__name__} at {places}"
        if kind not in self.failures or len(data) < len(self.failures[kind][0]):
            self.failures[kind] = data, str(error)

    def report(self):
        print(f"{self.name}: {self.cases} cases, {self.refused} refused, {len(self.failures)} kinds of failure")
        for kind, (data, message) in self.failures.items():
            print(f"  {kind}: {_short(ascii(message))[:300]}\n    {_short(repr(data))[:1500]}")
        sys.stdout.flush()


def _short(text):
    return re.sub(r"(.{1,30}?)\1{20,}", lambda run: f"<{run[1]} x{len(run[0]) // len(run[1])}>", text[:100_000])


def _too_slow(*_):
    raise TooSlow


def at_random(trial, seeds, cases, seed):
    dice = random.Random(seed)
    for data in seeds:
        trial.run(data)
    for _ in range(cases):
        data = dice.choice(seeds)
        for _ in range(dice.randint(1, 3)):
            data = damage(dice, data)
        trial.run(data)
    trial.report()


def guided(atheris, trial, seeds, seconds):
    """libFuzzer never returns, so the last case ends the process."""
    corpus, dice = tempfile.mkdtemp(dir="."), random.Random()
    for number, data in enumerate(seeds):
        with open(f"{corpus}/{number}", "wb") as file:  # noqa: PTH123
            file.write(data)
    until = os.times().user + seconds

    def run(data):
        trial.run(data)
        if os.times().user > until:
            trial.report()
            os._exit(bool(trial.failures))

    def mutate(data, most, _):
        return damage(dice, data)[:most] if dice.random() < 0.5 else atheris.Mutate(data, most)

    atheris.Setup(["fuzz", corpus, "-verbosity=0", "-max_len=100000", "-len_control=0"], run, custom_mutator=mutate)
    atheris.Fuzz()


def main():
    options = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    options.add_argument("parsers", nargs="*")
    options.add_argument("--cases", type=int, default=1000, help="for each parser")
    options.add_argument("--seed", type=int, default=1)
    options.add_argument("--atheris", type=int, metavar="SECONDS", help="of CPU time")
    asked = options.parse_args()
    atheris = __import__("atheris") if asked.atheris else None
    with atheris.instrument_imports(include=["fairgpu"]) if atheris else nullcontext():
        from tests.limits.parsers import PARSERS

    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    trials = [Trial(name, PARSERS[name][0]) for name in asked.parsers or PARSERS]
    with tempfile.TemporaryDirectory(prefix="fairgpu-fuzz-") as folder:
        os.chdir(folder)
        for trial in trials:
            if atheris:
                guided(atheris, trial, PARSERS[trial.name][1], asked.atheris)
            at_random(trial, PARSERS[trial.name][1], asked.cases, asked.seed)
    sys.exit(any(trial.failures for trial in trials))


if __name__ == "__main__":
    main()
