"""Import and export a ledger at two sizes, the second ten times the first.

Ten times the rows or checks may take at most twelve times the CPU, and an export's or its
import's memory may not grow with them. Exits 1 if a target is missed. Linux only. It uses SQLite.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import random
import subprocess
import sys
import tempfile
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MOST_CPU_RATIO = 12
MOST_MEMORY_RATIO = 1.25
GPUS_A_NODE = 8
NODES = 50


@dataclass
class Use:
    cpu_seconds: float
    megabytes: float


def run(binary: Path, store: Path, *arguments: str) -> Use:
    command = [str(binary), "--state", str(store), "ledger", *arguments]
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return Use(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def gpu(number: int) -> str:
    return f"GPU-{uuid.UUID(int=random.Random(number).getrandbits(128))}"


def write_list(path: Path, rows: int) -> None:
    with path.open("w") as file:
        file.write("uuid,reason\n")
        for row in range(rows):
            file.write(f"{gpu(row)},ECC errors under load\n")


def output_of(check: int, kilobytes: int) -> str:
    numbers = random.Random(check)
    lines = (
        f"\t\t<reading_{n % 90}>{numbers.randrange(1000)} MHz</reading_{n % 90}>\n"
        for n in range(28)
    )
    return f"<check>{check}</check>\n" + "".join(lines) * kilobytes


def write_export(path: Path, checks: int, kilobytes: int) -> None:
    """One check at a time, since a child's peak memory starts from its parent's."""

    def digest(check: int) -> str:
        return hashlib.sha256(output_of(check, kilobytes).encode()).hexdigest()

    with path.open("w") as file:
        file.write('{"wattchdog_ledger":1,"events":[')
        for check in range(checks):
            node = check % NODES
            seen = {
                "time": datetime.fromtimestamp(1_700_000_000 + check, UTC).isoformat(),
                "kind": "check",
                "verdict": "ok",
                "place": {"node": f"gpu-{node}"},
                "evidence": digest(check),
            }
            cards = (seen | {"uuid": gpu(node * GPUS_A_NODE + card)} for card in range(GPUS_A_NODE))
            file.write("," * bool(check) + ",".join(map(json.dumps, cards)))
        file.write('],"evidence":{')
        for check in range(checks):
            file.write(
                "," * bool(check) + f'"{digest(check)}":{json.dumps(output_of(check, kilobytes))}'
            )
        file.write("}}\n")


def measure(binary: Path, rows: int, checks: int, kilobytes: int) -> dict[str, Use]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_list(folder / "list.csv", rows)
        write_export(folder / "export.json", checks, kilobytes)
        size = (folder / "export.json").stat().st_size
        print(f"{rows:,} rows; {checks:,} checks, which are {size / 1e6:,.0f} MB", flush=True)
        return {
            "import rows": run(binary, folder / "rows", "import", str(folder / "list.csv")),
            "export rows": run(binary, folder / "rows", "export"),
            "export rows as CSV": run(binary, folder / "rows", "export", "--csv"),
            "import checks": run(binary, folder / "checks", "import", str(folder / "export.json")),
            "export checks": run(binary, folder / "checks", "export"),
        }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=ROOT / "target/release/wattchdog")
    parser.add_argument("--rows", type=int, default=20_000, help="in the smaller list")
    parser.add_argument("--checks", type=int, default=500, help="in the smaller export")
    parser.add_argument("--kilobytes", type=int, default=220, help="of each check's output")
    args = parser.parse_args()

    small = measure(args.binary, args.rows, args.checks, args.kilobytes)
    large = measure(args.binary, 10 * args.rows, 10 * args.checks, args.kilobytes)
    has_missed = False
    for name, before in small.items():
        after = large[name]
        ratio = after.cpu_seconds / before.cpu_seconds
        # A list is read whole.
        has_grown = name != "import rows" and after.megabytes > MOST_MEMORY_RATIO * before.megabytes
        is_miss = ratio > MOST_CPU_RATIO or has_grown
        has_missed |= is_miss
        cpu = f"{before.cpu_seconds:6.2f} s, {after.cpu_seconds:6.2f} s ({ratio:4.1f} times)"
        memory = f"{before.megabytes:4.0f} MB, {after.megabytes:4.0f} MB"
        print(f"{name:20} CPU {cpu}   peak {memory}{'   MISSED' * is_miss}")
    return int(has_missed)


if __name__ == "__main__":
    sys.exit(main())
