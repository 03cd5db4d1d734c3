"""Runs the mutants of a woven core against the tests that reach their functions, the quickest test first.

    judge.py WOVEN TESTS VERDICTS

TESTS has a command on each line. A mutant that VERDICTS already shows as caught is not tried again.

A test runs with many mutants at once, one in each function, and a group that fails is split. So a mutant is caught
only alone, while one that others have masked may be reported as missed.
"""

import array
import json
import os
import random
import re
import select
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from pathlib import Path

# Some tests mostly sleep.
JOBS = (os.cpu_count() or 1) + 1
# Larger ones mask too much.
LARGEST_GROUP = 20


@dataclass
class Test:
    command: str
    seconds: float
    functions: set[int]


def memory_is_short() -> bool:
    kibibytes = {line.split()[0]: int(line.split()[1]) for line in Path("/proc/meminfo").read_text().splitlines()}
    return kibibytes["MemAvailable:"] < kibibytes["MemTotal:"] / 2


def ends_in_time(pid: int, limit: float) -> bool:
    """A mutant may pin memory without end, so it runs out of time once half of the machine's is gone."""
    deadline = time.monotonic() + limit
    # `wait` with a timeout polls, which takes longer than most tests do.
    with open(os.pidfd_open(pid), "rb") as ended:
        while not select.select([ended], [], [], 0.05)[0]:
            if time.monotonic() > deadline or memory_is_short():
                return False
    return True


def passes(command: str, variables: dict[str, str], limit: float, descriptors: tuple[int, ...] = ()) -> bool | None:
    """None if it runs out of time."""
    words = shlex.split(command)
    while "=" in words[0]:
        variables = variables | dict([words.pop(0).split("=", 1)])
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            words, env=os.environ | variables, stdout=output, stderr=output, pass_fds=descriptors, process_group=0
        )
        in_time = ends_in_time(process.pid, limit)
        os.killpg(process.pid, signal.SIGKILL)
        status = process.wait()
        output.seek(0)
        # A program of C cases says how each went, and exits with 0.
        return status == 0 and not re.search(rb"^(fail|skip)\t", output.read(), re.M) if in_time else None


def trace(command: str) -> Test:
    with tempfile.TemporaryFile("a+b") as file:
        began = time.monotonic()
        if not passes(command, {"MUTANT_TRACE": str(file.fileno())}, 120, (file.fileno(),)):
            sys.exit(f"This fails with no mutant: {command}")
        file.seek(0)
        return Test(command, time.monotonic() - began, set(array.array("H", file.read())))


def culprits(test: Test, group: list[int]) -> dict[int, str]:
    outcome = passes(test.command, {"MUTANTS": " ".join(map(str, group))}, 0.7 + 5 * test.seconds)
    if outcome:
        return {}
    if len(group) == 1:
        return {group[0]: f"{'timed out' if outcome is None else 'caught'}\t{test.command}"}
    # A hang is paid for at every level, so it gets few.
    parts = min(len(group), 12 if outcome is None else 4)
    return {number: why for part in range(parts) for number, why in culprits(test, group[part::parts]).items()}


def groups(functions: dict[int, int]) -> list[list[int]]:
    by_function = defaultdict(list)
    for number in random.sample(list(functions), len(functions)):
        by_function[functions[number]].append(number)
    rows = [[number for number in row if number is not None] for row in zip_longest(*by_function.values())]
    return [row[start : start + LARGEST_GROUP] for row in rows for start in range(0, len(row), LARGEST_GROUP)]


def main() -> None:
    woven, commands, record = map(Path, sys.argv[1:])
    mutants: list[tuple[str, int | str]] = json.loads(woven.read_text())
    earlier = dict(line.split("\t", 1) for line in record.read_text().splitlines()) if record.exists() else {}
    verdicts, alive = {}, {}
    for number, (name, function) in enumerate(mutants):
        verdicts[number] = earlier.get(name, "not reached") if isinstance(function, int) else function
        if isinstance(function, int) and verdicts[number] in ("not reached", "missed"):
            alive[number] = function

    with ThreadPoolExecutor(JOBS) as pool:
        tests = sorted(pool.map(trace, commands.read_text().splitlines()), key=lambda test: test.seconds)
        for done, test in enumerate(tests, 1):
            reached = {number: function for number, function in alive.items() if function in test.functions}
            verdicts |= dict.fromkeys(reached, "missed")
            for caught in pool.map(partial(culprits, test), groups(reached)):
                verdicts |= caught
                alive = {number: function for number, function in alive.items() if number not in caught}
            record.write_text("".join(f"{mutants[number][0]}\t{why}\n" for number, why in verdicts.items()))
            if done % 20 == 0:
                print(f"{len(alive)} mutants are left after {done} of {len(tests)} tests", flush=True)
    for kind, count in Counter(why.split("\t")[0] for why in verdicts.values()).most_common():
        print(f"{count:5} {kind}")
    print(f"Each verdict is in {record}")


if __name__ == "__main__":
    main()
