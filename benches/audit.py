"""Time a whole audit beside polars, which only reads and groups the same file.

Each is a fresh process, run in turn on a generated file that is in the page cache.
polars is timed from inside, so starting Python and importing it cost it nothing.
Linux only; it needs polars, and 4 GB of disk.

Exits 1 unless, for every shape, the audit takes no longer than the streaming scan_csv, needs under
half of read_csv's memory, and grows no more than tenfold in either at ten times the rows.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RELEASE = ROOT / "target" / "release"
GROUP = '.group_by("device").agg(pl.col("watts").mean())'
PEERS = {"read_csv": f"pl.read_csv(path){GROUP}", "scan_csv": f"pl.scan_csv(path){GROUP}.collect()"}
# Cards, seconds between polls, and how times are written.
SHAPES = [(22, 1, "unix"), (64, 5, "rfc3339"), (1000, 15, "rfc3339")]


@dataclass
class Use:
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:5.2f} s {self.megabytes:5.0f} MB"


def run(command: list[str]) -> tuple[Use, str]:
    with tempfile.TemporaryFile("w+") as out:
        start = time.perf_counter()
        child = subprocess.Popen(command, stdout=out)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            sys.exit(f"{command[0]} failed")
        out.seek(0)
        return Use(seconds, usage.ru_maxrss / 1024), out.read()


def audit(path: Path) -> Use:
    use, out = run([str(RELEASE / "wattchdog"), "audit", str(path), "--json"])
    periods = [round(source["period_s"], 2) for source in json.loads(out)["sources"]]
    if periods != [60.78]:
        sys.exit(f"the audit found {periods}, and not the one ping")
    return use


def polars(path: Path, query: str) -> Use:
    setup = "import sys, time, polars as pl; path = sys.argv[1]; start = time.perf_counter()"
    program = f"{setup}; {query}; print(time.perf_counter() - start)"
    use, out = run([sys.executable, "-c", program, str(path)])
    return Use(float(out), use.megabytes)


def median(uses: list[Use]) -> Use:
    seconds = statistics.median(use.seconds for use in uses)
    return Use(seconds, statistics.median(use.megabytes for use in uses))


def generate(path: Path, rows: int, shape: tuple[int, int, str]) -> None:
    with path.open("wb") as out:
        command = [str(RELEASE / "examples" / "trace"), str(rows), *map(str, shape)]
        subprocess.run(command, stdout=out, check=True)
        os.fsync(out.fileno())


def ratios(ours: Use, other: Use) -> tuple[float, float]:
    return ours.seconds / other.seconds, ours.megabytes / other.megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--runs", type=int, default=7)
    args = parser.parse_args()
    for target in (["-p", "wattchdog"], ["-p", "wattchdog-sim", "--example", "trace"]):
        subprocess.run(["cargo", "build", "-q", "--release", *target], cwd=ROOT, check=True)

    missed: list[str] = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "power.csv"
        for shape in SHAPES:
            generate(path, args.rows, shape)
            turns = [
                [audit(path), *(polars(path, query) for query in PEERS.values())]
                for _ in range(args.runs)
            ]
            ours, *peers = (median(list(uses)) for uses in zip(*turns, strict=True))
            title = f"{shape[0]} cards every {shape[1]} s, {shape[2]} times"
            print(f"{title}\n  audit     {ours}")
            for name, peer in zip(PEERS, peers, strict=True):
                speed, memory = ratios(ours, peer)
                print(f"  {name}  {peer}: {speed:.2f} of its time, {memory:.2f} of its memory")
                if name == "scan_csv" and speed > 1:
                    missed.append(f"{title}: slower than scan_csv")
                if name == "read_csv" and memory >= 0.5:
                    missed.append(f"{title}: half of read_csv's memory or more")
            generate(path, 10 * args.rows, shape)
            large = median([audit(path) for _ in range(3)])
            speed, memory = ratios(large, ours)
            print(f"  10x rows  {large}: {speed:.1f} times the time, {memory:.1f} the memory")
            if max(speed, memory) > 10:
                missed.append(f"{title}: grows faster than the rows")
    if missed:
        sys.exit("\n".join(["missed:", *missed]))


if __name__ == "__main__":
    main()
