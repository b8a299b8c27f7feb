"""Fuzz the parsers: `python -m bench.fuzz [--seconds N] [--seed N] [READER...]`.

Each reader runs in its own process, with a memory limit and a CPU time limit for each input. Its
inputs are mutations of valid samples, and samples in which one piece is repeated many times, which
exposes slow regular expressions and nested loops. A reader may reject any input with a `FabError`.
Any other exception is a finding, and so is CPU time that grows superlinearly.
"""

import argparse
import gc
import os
import random
import re
import resource
import signal
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import psutil

from bench import fuzz_readers, fuzz_state_readers  # noqa: F401 (they fill READERS)
from bench.fuzz_registry import READERS
from supervisor.errors import FabError
from tests.support.sandbox import Sandbox

MEMORY_BYTES = 1 << 30
CPU_S = 2.0
LARGE_CHARS = 60_000
# The maximum time ratio for an input eight times as large, and the minimum time that is compared.
MAX_GROWTH_RATIO, MEASURABLE_S = 24, 0.1
# While a CPU timer is armed, the kernel may count CPU time only in whole ticks.
CLOCK_TICK_S = 0.01
_PIECES = [
    *" \t\n\r\0\x1b\x85\u2028\ufeff\u0301界²٣İ`'\"\\|#*_-:[]{}()<>&!$%@,./?=;~0a",
    *("```", "<!--", "-->", "---\n", "\n  ", "\n- ", "- [", "**", "*/", "../", "$(", "${", "<<"),
    *("&a ", "*a", "<<: ", "!!binary ", "? ", "null", "true", "1e999", "-1", "\x1b[", "\x1b]"),
    *("\\u0000", "\\ud800", "[]", "{}", "9" * 30, "9" * 5000),
]
_JSON_VALUE = re.compile(r'(?<=: )("[^"]*"|[\w.]+|\[[^][]*\]|\{[^{}]*\})')
_JSON_VALUES = [
    *("null", "true", "-1", "0.5", "NaN", "1e999", "9" * 30, "9" * 400, '""', '"a"', '"\\ud800"'),
    *('"\\u0000"', "[]", "[1]", "[null]", "{}", '{"a": []}', "[" * 200_000),
]


class TooSlowError(BaseException):
    """A reader exceeded its CPU time limit, or its time grows superlinearly."""


def mutate_text(text, rng):
    """Return `text` with random tokens deleted, inserted or copied, or a JSON value replaced."""
    if text.startswith("{") and rng.random() < 0.5:
        value = rng.choice(list(_JSON_VALUE.finditer(text)))
        return text[: value.start()] + rng.choice(_JSON_VALUES) + text[value.end() :]
    tokens = tokenize_text(text)
    for _ in range(rng.choice([1, 1, 2, 4, 12])):
        index = rng.randrange(len(tokens) + 1)
        source_index = rng.randrange(len(tokens) + 1)
        replacement = rng.choice(
            [[], [rng.choice(_PIECES)], tokens[source_index : source_index + 6]]
        )
        tokens[index : index + rng.choice([0, 1, 1, 3, 20])] = replacement
    return "".join(tokens)


def split_for_repetition(text, rng):
    """Split `text` into a head, a piece to repeat, and a tail that may force backtracking."""
    tokens = tokenize_text(text)
    index = rng.randrange(len(tokens))
    segment = "".join(tokens[index : index + rng.choice([1, 1, 2, 3, 5, 12])])
    line = rng.choice(text.splitlines(keepends=True))
    piece = rng.choice(
        [segment, segment, line, " ", rng.choice(_PIECES), segment + rng.choice(_PIECES)]
    )
    tail = rng.choice(["", "", "!", "\n"]) + "".join(tokens[index + rng.choice([0, 1, 4, 999]) :])
    return "".join(tokens[:index]), piece, tail


def tokenize_text(text):
    """Split `text` into words and single other characters."""
    return re.findall(r"\w+|.", text, re.S)


def measure_cpu_time(read, text):
    """Return the CPU seconds that `read(text)` takes. SIGPROF is raised after `CPU_S`."""
    started_s = time.process_time()
    signal.setitimer(signal.ITIMER_PROF, CPU_S)
    try:
        read(text)
    except FabError:
        pass
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return time.process_time() - started_s


def check_growth(read, head, piece, tail):
    """Raise `TooSlowError` if the time of `read` is superlinear in the repetitions of `piece`."""

    def measure_at_size(chars):
        return measure_cpu_time(read, head + piece * (1 + chars // len(piece)) + tail)

    if (large_s := measure_at_size(LARGE_CHARS)) > MEASURABLE_S:
        small_s = max(measure_at_size(LARGE_CHARS // 8), CLOCK_TICK_S)
        if (
            large_s > MAX_GROWTH_RATIO * small_s
            and measure_at_size(LARGE_CHARS) > MAX_GROWTH_RATIO * small_s
        ):
            raise TooSlowError(f"{small_s:.3f} s, and {large_s:.3f} s for eight times as much")


def fuzz_reader(name, seed, rounds, seconds):
    """Fuzz the reader `name`. Return the input count and one finding for each failing location."""

    def raise_too_slow(*_):
        raise TooSlowError(f"over {CPU_S} s")

    signal.signal(signal.SIGPROF, raise_too_slow)
    # A fork begins with all the objects and address space of its parent.
    gc.freeze()
    limit_bytes = psutil.Process().memory_info().vms + MEMORY_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (limit_bytes, limit_bytes))
    (read, samples), rng = READERS[name], random.Random(f"{seed} {name}")
    try:
        list(map(read, samples))
    except FabError as error:
        return 0, [f"{name}: a good sample is refused: {error}"]
    findings, input_count, deadline_s = {}, 0, time.process_time() + seconds
    while input_count < rounds and time.process_time() < deadline_s:
        input_count += 1
        try:
            if input_count % 10:
                measure_cpu_time(read, input_text := mutate_text(rng.choice(samples), rng))
            else:
                head, piece, tail = split_for_repetition(rng.choice(samples), rng)
                input_text = f"{head[-60:]}«{piece[:60]}»…{tail[:20]}"
                check_growth(read, head, piece, tail)
        except (Exception, TooSlowError) as error:
            frames = traceback.extract_tb(error.__traceback__)
            project_frames = [
                frame
                for frame in frames
                if re.search("/(fab|readiness|supervisor)/", frame.filename)
            ]
            location = (
                f"{project_frames[-1].filename}:{project_frames[-1].lineno}"
                if project_frames
                else f"{frames[-1].name}:{frames[-1].lineno}"
            )
            description = (
                f"{name}: {location}: {error!r:.200} on {re.sub('9{99,}', '9…', input_text)!r:.700}"
            )
            findings.setdefault((type(error), location), description)
    return input_count, list(findings.values())


def fuzz_in_subprocess(name, seed, rounds=sys.maxsize, seconds=float("inf")):
    """Run `fuzz_reader` in a forked process, inside a new project, and return its result."""
    with (
        Sandbox() as sandbox,
        ProcessPoolExecutor(1, get_context("fork"), os.chdir, [sandbox.root]) as pool,
    ):
        sandbox.create_project(git=False).add_change()
        return pool.submit(fuzz_reader, name, seed, rounds, seconds).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("readers", nargs="*", metavar="READER", help=", ".join(READERS))
    parser.add_argument("--seconds", type=float, default=10, help="of CPU time, for each reader")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    if unknown := set(args.readers) - set(READERS):
        parser.error(f"no reader named {', '.join(unknown)}")
    failed = False
    for name in args.readers or READERS:
        input_count, findings = fuzz_in_subprocess(name, args.seed, seconds=args.seconds)
        print(f"{name}: {input_count} inputs, {len(findings)} findings", *findings, sep="\n  ")
        failed |= bool(findings)
    return failed


if __name__ == "__main__":
    sys.exit(main())
