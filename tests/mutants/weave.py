"""Compiles all of cargo-mutants' changes into one core, in which $MUTANTS turns them on at run time.

    weave.py LIST WOVEN

It rewrites the checkout in the current folder. LIST is the output of `cargo mutants --list --json`. WOVEN gets, for
each mutant, its name and either the number of its function or why it was left out.
"""

import json
import re
import subprocess
import sys
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

MARK = re.compile(r"/\*(mutant|end) (\d+)\*/")


@dataclass
class Mutant:
    number: int
    name: str
    file: str
    start: int
    end: int
    replacement: str
    left_out: str = ""
    function: int = -1


@dataclass(frozen=True)
class Function:
    """The offsets of its body's braces, and its signature."""

    opening: int
    closing: int
    signature: str


def functions_in(text: str) -> list[Function]:
    """The outermost functions. It relies on rustfmt's layout."""
    found: list[Function] = []
    for match in re.finditer(r"^( *)(?:pub\S* |\S+\) |const |unsafe |extern \S+ )*fn \w+.*?\{$", text, re.M | re.S):
        if not found or match.start() > found[-1].closing:
            closing = text.index(f"\n{match[1]}}}", match.end()) + len(match[1]) + 1
            found.append(Function(match.end() - 1, closing, match[0]))
    return found


def read_mutant(number: int, entry: dict[str, Any], text: str) -> Mutant:
    lines = text.splitlines(keepends=True)
    start, end = (
        sum(map(len, lines[: place["line"] - 1])) + place["column"] - 1
        for place in (entry["span"]["start"], entry["span"]["end"])
    )
    return Mutant(number, entry["name"], entry["file"], start, end, entry["replacement"])


def woven_body(text: str, function: Function, mutants: list[Mutant]) -> str:
    """A copy of the body for each mutant, and then the original."""
    body = text[function.opening : function.closing + 1]
    # Each copy's iterator has a type of its own.
    left, right = ("crate::os::mutant::Or::A", "crate::os::mutant::Or::B")
    if "-> impl Iterator" not in function.signature:
        left = right = ""
    for mutant in mutants:
        changed = text[function.opening : mutant.start] + mutant.replacement + text[mutant.end : function.closing + 1]
        marked = f"\n/*mutant {mutant.number}*/ {left}({changed}) /*end {mutant.number}*/\n"
        body = f"{{ if crate::os::mutant::is_chosen({mutant.number}) {{ {marked} }} else {{ {right}({body}) }} }}"
    return f"{{ crate::os::mutant::enter({mutants[0].function}); {body} }}"


def weave(text: str, mutants: list[Mutant]) -> str:
    for function in reversed(functions_in(text)):
        inside = [mutant for mutant in mutants if function.opening < mutant.start <= function.closing]
        if "const fn" in function.signature or not inside:
            continue
        for mutant in inside:
            mutant.function = inside[0].number
        if viable := [mutant for mutant in inside if not mutant.left_out]:
            text = text[: function.opening] + woven_body(text, function, viable) + text[function.closing + 1 :]
    for mutant in mutants:
        if mutant.function < 0:
            mutant.left_out = "constant"
    return text


def blamed(span: dict[str, Any]) -> int | None:
    """The mutant whose copy holds a span of a compiler's error."""
    while span["expansion"]:
        span = span["expansion"]["span"]
    marks = MARK.findall(Path(span["file_name"]).read_bytes()[: span["byte_start"]].decode())
    return int(marks[-1][1]) if marks and marks[-1][0] == "mutant" else None


def unviable_mutants() -> set[int]:
    check = ["cargo", "check", "--quiet", "--package", "rdmalloc-core", "--message-format", "json"]
    output = subprocess.run(check, capture_output=True, text=True, check=False).stdout
    messages = (json.loads(line).get("message", {}) for line in output.splitlines())
    errors = [message for message in messages if message.get("level") == "error" and message["spans"]]
    found = {blamed(span) for error in errors for span in error["spans"] if span["is_primary"]}
    if found == {None}:
        sys.exit("".join(error["rendered"] for error in errors))
    return {number for number in found if number is not None}


def main() -> None:
    entries = json.loads(Path(sys.argv[1]).read_text())
    sources = {entry["file"]: Path(entry["file"]).read_text() for entry in entries}
    mutants = [read_mutant(number, entry, sources[entry["file"]]) for number, entry in enumerate(entries)]
    while True:
        for file, of_file in groupby(mutants, lambda mutant: mutant.file):
            Path(file).write_text(weave(sources[file], list(of_file)))
        if not (unviable := unviable_mutants()):
            break
        for number in unviable:
            mutants[number].left_out = "unviable"
    Path(sys.argv[2]).write_text(json.dumps([[mutant.name, mutant.left_out or mutant.function] for mutant in mutants]))


if __name__ == "__main__":
    main()
