"""Try cargo-mutants' mutants of the decisions and the verdict rules against the quick tests.

cargo-mutants builds once for each, which takes most of a day. Here it only lists them. Each
function is rewritten to hold all of its own behind a switch, so one build serves them all, and
each meets only the tests that reach its function. One that survives fails the run, unless
reasons.txt says why it may.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import resource
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
FILES = [
    "crates/control/**",
    "crates/health/src/{bandwidth,judge,ladder,ports,profile,verdict}.rs",
    "crates/health/src/{checks,rules,signs}/**",
]
PACKAGES = ["-pwattchdog-control", "-pwattchdog-health"]
OWN_TESTS = [*PACKAGES, "--lib", "--test=judging"]
ALL_TESTS = [*OWN_TESTS, "-pwattchdog-sim", "--test=gate", "--test=scenarios"]
# These take seconds each. Without them a mutant has a better chance.
SLOW = re.compile("chaos::|no_death_of|at_any_step|every_single_step|waves|within_a_twentieth")
SWITCH = """
pub(crate) fn mutant(function: usize) -> usize {
    use std::sync::{LazyLock, atomic::{AtomicBool, Ordering}};
    static CHOSEN: LazyLock<usize> =
        LazyLock::new(|| std::env::var("MUTANT").unwrap().parse().unwrap());
    static SAID: [AtomicBool; 10_000] = [const { AtomicBool::new(false) }; 10_000];
    if *CHOSEN == 0 && !SAID[function].swap(true, Ordering::Relaxed) {
        eprintln!("reached {function}");
    }
    *CHOSEN
}
"""


@dataclass
class Mutant:
    number: int
    file: str
    start: int
    end: int
    new: str
    # The offsets of its function's braces. A constant has none.
    body: tuple[int, int] | None
    is_iterator: bool
    line: int
    key: str
    function: int = 0
    fate: str = "survived"


@dataclass
class Test:
    command: list[str]
    seconds: float
    reaches: set[int]
    passes: bool


def output(*command: str) -> str:
    return subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True).stdout


def read_mutant(number: int, listed: Any) -> Mutant:
    text, function = (ROOT / listed["file"]).read_text(), listed["function"]
    lines = text.splitlines(keepends=True)

    def offsets(span: Any) -> list[int]:
        ends = [span["start"], span["end"]]
        return [sum(map(len, lines[: at["line"] - 1])) + at["column"] - 1 for at in ends]

    (start, end), body, new = offsets(listed["span"]), None, listed["replacement"]
    if function:
        head, last = offsets(function["span"])
        # A pattern among the arguments has braces too, but they are indented further.
        indent = function["span"]["start"]["column"] - 1
        opening = re.compile(rf"^ {{{indent}}}([^ /].*)?\{{\n", re.MULTILINE)
        brace = opening.search(text, head - indent)
        assert brace
        body = (brace.end() - 2, last)
    before, after = text[text.rfind("\n", 0, start) + 1 : start], text[end : text.find("\n", end)]
    change = f"{before}«{text[start:end].splitlines()[0][:60]} → {new}»{after}".strip()
    change = f"returns {new}" if listed["genre"] == "FnValue" else change
    key = f"{function['function_name'] if function else listed['file']}: {change}"
    is_iterator = bool(function) and "impl Iterator" in function["return_type"]
    line = listed["span"]["start"]["line"]
    return Mutant(number, listed["file"], start, end, new, body, is_iterator, line, key)


def rewrite(text: str, mutants: list[Mutant]) -> tuple[str, dict[int, Mutant]]:
    """Return the new text, and whose each of its lines is."""
    out, done, owners = "", 0, {}
    for first, last in sorted({own.body for own in mutants if own.body}):
        if first < done:  # It is inside the last.
            continue
        inside = [own for own in mutants if own.body and first <= own.start < last]
        form = "Vec::from_iter({}).into_iter()" if inside[0].is_iterator else "{}"
        out += f"{text[done:first]}{{ match crate::mutant({inside[0].number}) {{\n"
        # The original comes first, so that a mutant of another type gets the blame.
        numbers = "|".join(str(own.number) for own in inside)
        out += f"n if !matches!(n, {numbers}) => {form.format(text[first:last])},\n"
        for own in inside:
            body = text[first : own.start] + own.new + text[own.end : last]
            arm, line = f"{own.number} => {form.format(body)},\n", out.count("\n") + 1
            owners.update(dict.fromkeys(range(line, line + arm.count("\n")), own))
            own.function, out = inside[0].number, out + arm
        out, done = out + "_ => unreachable!() } }", last
    return out + text[done:], owners


def cargo(tree: Path, *arguments: str) -> list[Any]:
    settings = {"CARGO_PROFILE_DEV_OPT_LEVEL": "1", "CARGO_PROFILE_DEV_DEBUG": "false"}
    command = ["cargo", *arguments, "--quiet", "--locked", "--message-format=json"]
    done = subprocess.run(command, cwd=tree, env=os.environ | settings, capture_output=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def lay_out(tree: Path, mutants: list[Mutant], constant: Mutant | None) -> dict[Any, Mutant]:
    owners = {}
    for name in output("git", "ls-files", "-co", "--exclude-standard", "crates", "Cargo.*").split():
        content, path = (ROOT / name).read_bytes(), tree / name
        if constant and constant.file == name:
            text = content.decode()
            content = (text[: constant.start] + constant.new + text[constant.end :]).encode()
        if own := [own for own in mutants if own.file == name and own.fate != "unviable"]:
            text, lines = rewrite(content.decode(), own)
            content = text.encode()
            owners.update({(name, line): owner for line, owner in lines.items()})
        if name in ["crates/control/src/lib.rs", "crates/health/src/lib.rs"]:
            content = b"#![allow(warnings)]" + content + SWITCH.encode()
        if not path.exists() or path.read_bytes() != content:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    return owners


def build(
    tree: Path, suites: list[str], mutants: list[Mutant], constant: Mutant | None
) -> list[str]:
    """Drop the mutants that do not compile, and return the tests' programs."""
    for step in [["check", *PACKAGES], ["test", "--no-run", *suites]]:
        while True:
            owners, said = lay_out(tree, mutants, constant), cargo(tree, *step)
            errors = [own["message"] for own in said if "message" in own]
            errors = [error for error in errors if error["level"] == "error"]
            if not errors:
                break
            spans = [span for error in errors for span in error["spans"] if span["is_primary"]]
            places = [(span["file_name"], span["line_start"]) for span in spans]
            if not (broken := [owners[place] for place in places if place in owners]):
                sys.exit("".join(error["rendered"] for error in errors))
            for own in broken:
                own.fate = "unviable"
    return [own["executable"] for own in said if own.get("executable")]


def run(command: list[str], mutant: int, seconds: float) -> subprocess.CompletedProcess[bytes]:
    environment = {"MUTANT": str(mutant), "WATTCHDOG_SEEDS": "2"}
    quiet = subprocess.DEVNULL
    errors = quiet if mutant else subprocess.PIPE
    return subprocess.run(command, env=environment, stdout=quiet, stderr=errors, timeout=seconds)


def survey(programs: list[str]) -> list[Test]:
    tests = []
    for program in programs:
        for name in re.findall(r"(.*): test", output(program, "--list")):
            if not SLOW.search(name):
                command, began = [program, "--exact", name, "--nocapture"], time.monotonic()
                done = run(command, 0, 600)
                reaches = set(map(int, re.findall(rb"reached (\d+)", done.stderr)))
                tests.append(Test(command, time.monotonic() - began, reaches, not done.returncode))
    return sorted(tests, key=lambda test: test.seconds)


def hunt(mutant: Mutant, tests: list[Test]) -> None:
    for test in [test for test in tests if mutant.function in test.reaches]:
        try:
            if run(test.command, mutant.number, 2 + 10 * test.seconds).returncode:
                mutant.fate = "caught"
                return
        except subprocess.TimeoutExpired:
            mutant.fate = "hung"
            return


def reasons() -> set[str]:
    """Survivors stand at the margin, and their reason is indented below them."""
    text = (Path(__file__).parent / "reasons.txt").read_text()
    groups = re.findall(r"((?:^[^#\s].*\n)+) +\S", text, re.MULTILINE)
    return {key for group in groups for key in group.splitlines()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--since", metavar="COMMIT", help="only the lines changed since then")
    parser.add_argument("--again", action="store_true", help="only the last run's survivors")
    parser.add_argument("--no-constants", action="store_true", help="each needs a build of its own")
    parser.add_argument("--tree", type=Path, default=ROOT / "target/mutants")
    args = parser.parse_args()
    args.tree.mkdir(parents=True, exist_ok=True)
    listing = ["cargo", "mutants", "--list", "--json", *PACKAGES, *(f"-f{own}" for own in FILES)]
    if args.since:
        (args.tree / "change").write_text(output("git", "diff", args.since))
        listing.append(f"--in-diff={args.tree / 'change'}")
    listed = json.loads(output(*listing) or "[]")
    mutants = [read_mutant(number, own) for number, own in enumerate(listed, 1)]
    mutants = [own for own in mutants if own.body or not args.no_constants]
    record = args.tree / "fates.json"
    fates = json.loads(record.read_text()) if args.again else {}
    for own in mutants:
        own.fate = fates.get(own.key, own.fate)
    left = [own for own in mutants if own.fate == "survived"]

    for constant in [own for own in left if not own.body]:
        builds = (build(args.tree, suites, [], constant) for suites in [OWN_TESTS, ALL_TESTS])
        if not all(test.passes for programs in builds for test in survey(programs)):
            constant.fate = "caught"
    left = [own for own in left if own.body]
    tests = survey(build(args.tree, ALL_TESTS, left, None))
    if failing := [test.command for test in tests if not test.passes]:
        sys.exit(f"These fail without a mutant: {failing}")
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        viable = [own for own in left if own.fate == "survived"]
        for done, _ in enumerate(threads.map(lambda own: hunt(own, tests), viable)):
            if done % 100 == 0:
                print(f"{done} of {len(viable)}", file=sys.stderr)

    # Where two have one key, the survivor counts.
    ordered = sorted(mutants, key=lambda own: own.fate == "survived")
    record.write_text(json.dumps({own.key: own.fate for own in ordered}))
    survivors, excused = [own for own in mutants if own.fate == "survived"], reasons()
    complaints = [f"{o.file}:{o.line}\n{o.key}" for o in survivors if o.key not in excused]
    if not args.since:
        complaints += [f"needs no reason: {key}" for key in excused - {o.key for o in survivors}]
    print(*complaints, dict(Counter(own.fate for own in mutants)), sep="\n")
    sys.exit(bool(complaints))


if __name__ == "__main__":
    main()
