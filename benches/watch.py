"""Measure what watching costs the watcher, beside Prometheus's blackbox exporter.

Both are run in turn against the same mock vLLM servers on loopback. The exporter
is asked, at the same pace, for the two pages that a tick reads. It is the nearest
tool in common use, and does less: it needs a Prometheus to drive it, parses no
counters and keeps no state. Linux only.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import itertools
import json
import os
import resource
import shutil
import socket
import tempfile
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

TICK = 60.0
CHECK_TIMEOUT = 5

MODELS = json.dumps({"data": [{"id": "model", "owned_by": "vllm"}]})
COMPLETION = json.dumps({"choices": [{"text": "Hi"}], "usage": {"completion_tokens": 4}})
# As long as a real vLLM's page, 54 kB, most of which is histograms.
METRICS = """vllm:generation_tokens_total{engine="0",model_name="model"} 1.0
vllm:engine_sleep_state{engine="0",model_name="model",sleep_state="awake"} 1.0
""" + "".join(
    f'vllm:time_to_first_token_seconds_bucket{{engine="0",le="{n}.0",model_name="model"}} 0.0\n'
    for n in range(620)
)
PAGES = {"v1/models": MODELS, "v1/chat/completions": COMPLETION, "health": "", "metrics": METRICS}


class Fleet:
    """Server N lives under the path /N. A hung one only lists its model."""

    def __init__(self, hung_every: int) -> None:
        self.hung_every = hung_every
        self.checks: dict[int, list[float]] = defaultdict(list)
        self.port = 0

    def url(self, server: int) -> str:
        return f"http://127.0.0.1:{self.port}/{server}"

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, EOFError), contextlib.closing(writer):
            head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
            _, server, page = head.split(" ")[1].split("/", 2)
            if (int(server) + 1) % self.hung_every == 0 and page != "v1/models":
                await reader.read()
                return
            if "content-length: " in head:
                await reader.readexactly(int(head.split("content-length: ")[1].split("\r")[0]))
            if page == "health":
                self.checks[int(server)].append(time.monotonic())
            status = "200 OK" if page in PAGES else "404 Not Found"
            body = PAGES.get(page, "")
            head = f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\n\r\n"
            writer.write((head + body).encode())
            await writer.drain()

    def lateness(self) -> list[float]:
        """How much longer than a tick each healthy server waited for each check, sorted."""
        now = time.monotonic()
        rounds = ([*times, now] for times in self.checks.values())
        gaps = (after - before for times in rounds for before, after in itertools.pairwise(times))
        return sorted(max(0.0, gap - TICK) for gap in gaps if gap > TICK / 2) or [0.0]


@dataclass
class Cost:
    peak_mb: float
    first_tick_percent: float
    core_percent: float


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


async def cost_of(pid: int, ticks: int) -> Cost:
    """The first tick, in which every server is identified and probed, is counted apart."""
    await asyncio.sleep(TICK)
    first = cpu_seconds(pid)
    await asyncio.sleep(ticks * TICK)
    rest = cpu_seconds(pid) - first
    peak_kb = int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])
    return Cost(peak_kb * 1024 / 1e6, 100 * first / TICK, 100 * rest / (ticks * TICK))


@contextlib.asynccontextmanager
async def running(*command: str) -> AsyncIterator[int]:
    quiet = asyncio.subprocess.DEVNULL
    process = await asyncio.create_subprocess_exec(*command, stdout=quiet, stderr=quiet)
    try:
        yield process.pid
    finally:
        process.terminate()
        await process.wait()


async def wattchdog(binary: str, fleet: Fleet, servers: int, ticks: int, folder: Path) -> Cost:
    tables = (f'[[watch]]\nname = "s{n}"\nurl = "{fleet.url(n)}"\n' for n in range(servers))
    config = folder / "config.toml"
    config.write_text("".join(tables))
    state = str(folder / f"state-{servers}")
    async with running(binary, "run", "--config", str(config), "--state", state) as pid:
        return await cost_of(pid, ticks)


async def blackbox(binary: str, fleet: Fleet, servers: int, ticks: int, folder: Path) -> Cost:
    config = folder / "blackbox.yml"
    module = {"prober": "http", "timeout": f"{CHECK_TIMEOUT}s"}
    config.write_text(json.dumps({"modules": {"http": module}}))
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]

    async def scrape(target: str) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with contextlib.closing(writer):
            writer.write(f"GET /probe?module=http&target={target} HTTP/1.0\r\n\r\n".encode())
            await reader.read()

    listen = f"--web.listen-address=127.0.0.1:{port}"
    async with running(binary, f"--config.file={config}", listen) as pid:
        await asyncio.sleep(1)
        started = time.monotonic()
        async with asyncio.TaskGroup() as scrapes:
            cost = scrapes.create_task(cost_of(pid, ticks))
            for turn in range((1 + ticks) * servers):
                await asyncio.sleep(started + turn * TICK / servers - time.monotonic())
                for page in ("health", "metrics"):
                    scrapes.create_task(scrape(f"{fleet.url(turn % servers)}/{page}"))
        return cost.result()


async def measure(binary: str, peer: str, servers: int, hung_every: int, ticks: int) -> None:
    fleet = Fleet(hung_every)
    listener = await asyncio.start_server(fleet.serve, "127.0.0.1", 0, backlog=4096)
    fleet.port = listener.sockets[0].getsockname()[1]
    healthy = servers - servers // hung_every
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(listener):
        ours = await wattchdog(binary, fleet, servers, ticks, Path(folder))
        if len(fleet.checks) != healthy:
            raise SystemExit(f"only {len(fleet.checks)} of {healthy} servers were checked")
        late = fleet.lateness()
        theirs = await blackbox(peer, fleet, servers, min(ticks, 2), Path(folder))

    print(f"{servers} watched, {servers - healthy} of them hung, for 1 + {ticks} ticks")
    for name, cost in (("wattchdog", ours), ("blackbox exporter", theirs)):
        print(
            f"  {name:18} {cost.peak_mb:6.1f} MB at most, {cost.core_percent:5.2f}% of a core",
            end="",
        )
        print(f" ({cost.first_tick_percent:.2f}% in the first tick)")
    ratios = f"{ours.peak_mb / theirs.peak_mb:.2f} of its memory"
    if servers > 1:
        ratios += f", {ours.core_percent / theirs.core_percent:.2f} of its CPU time"
    print(f"  {'ratio':18} {ratios}")
    p99, worst = 1000 * late[len(late) * 99 // 100], 1000 * late[-1]
    print(f"  {len(late)} ticks were late by {p99:.0f} ms (99th percentile), {worst:.0f} ms (most)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="target/release/wattchdog")
    parser.add_argument("--peer", default="prometheus-blackbox-exporter")
    parser.add_argument("--servers", type=int, nargs="+", default=[1, 5000])
    parser.add_argument("--ticks", type=int, default=10, help="to measure, after the first")
    parser.add_argument("--hung-every", type=int, default=5, help="one server in so many hangs")
    args = parser.parse_args()
    for program in (args.binary, args.peer):
        if shutil.which(program) is None:
            raise SystemExit(f"{program} is missing: see docs/benchmarks.md")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    for servers in args.servers:
        asyncio.run(measure(args.binary, args.peer, servers, args.hung_every, args.ticks))


if __name__ == "__main__":
    main()
