"""Measure how the service's CPU time grows with the number of alerts that are firing.

Every server gets one alert: its key is rejected (blind), or its completions fail after one has
passed (zombie). A webhook takes the notifications. Linux only.
"""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import json
import resource
import shutil
import tempfile
from collections import Counter
from pathlib import Path

from watch import COMPLETION, MODELS, cpu_seconds, running

PAGES = {"v1/models": MODELS, "metrics": 'vllm:generation_tokens_total{engine="0"} 1.0\n'}


class Fleet:
    """Server N lives under the path /N, and the receiver under /hook."""

    def __init__(self, fault: str) -> None:
        self.fault = fault
        self.passed: set[str] = set()
        self.told: Counter[str] = Counter()

    def answer(self, server: str, page: str, body: bytes) -> tuple[int, str]:
        if server == "hook":
            self.told[json.loads(body)["name"]] += 1
            return 200, ""
        is_dead = server in self.passed
        if page == "health":
            return (500 if is_dead else 200), ""
        if page in PAGES:
            return 200, PAGES[page]
        if page != "v1/chat/completions":
            return 404, ""
        if self.fault == "blind":
            return 401, ""
        self.passed.add(server)
        return (500, "") if is_dead else (200, COMPLETION)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, EOFError), contextlib.closing(writer):
            head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
            _, server, page = head.split(" ")[1].split("/", 2)
            length = head.partition("content-length: ")[2].partition("\r")[0]
            status, body = self.answer(server, page, await reader.readexactly(int(length or 0)))
            reply = f"HTTP/1.1 {status} X\r\nContent-Length: {len(body)}\r\n\r\n{body}"
            writer.write(reply.encode())
            await writer.drain()


async def measure(args: argparse.Namespace, servers: int) -> tuple[float, float]:
    """The CPU seconds of the warm-up, in which all are told, and the share of a core after it."""
    fleet = Fleet(args.fault)
    listener = await asyncio.start_server(fleet.serve, "127.0.0.1", 0, backlog=4096)
    url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    tables = [f'[[notify]]\nkind = "webhook"\nurl = "{url}/hook/"\n']
    tables += [f'[[watch]]\nname = "s{n}"\nurl = "{url}/{n}"\n' for n in range(servers)]
    alert = "ProbeBlind" if args.fault == "blind" else "Zombie"
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(listener):
        config = Path(folder, "config.toml")
        config.write_text("".join(tables))
        async with running(args.binary, "run", "--config", str(config), "--state", folder) as pid:
            await asyncio.sleep(args.warm_up)
            if fleet.told.pop(alert, 0) != servers:
                raise SystemExit(f"the receiver was not told of each of {servers} servers once")
            if fleet.told:
                print(f"it was also told {dict(fleet.told)}: is this machine overloaded?")
            raising = cpu_seconds(pid)
            await asyncio.sleep(args.seconds)
            return raising, (cpu_seconds(pid) - raising) / args.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="target/release/wattchdog")
    parser.add_argument("--servers", type=int, nargs="+", default=[500, 5000])
    parser.add_argument("--fault", choices=["blind", "zombie"], default="blind")
    parser.add_argument("--warm-up", type=int, default=360, help="seconds to raise and tell them")
    parser.add_argument("--seconds", type=int, default=120, help="to measure after that")
    args = parser.parse_args()
    if shutil.which(args.binary) is None:
        raise SystemExit(f"{args.binary} is missing: see docs/benchmarks.md")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    first = None
    for servers in args.servers:
        raising, share = asyncio.run(measure(args, servers))
        first = first or (raising, share)
        print(f"{servers:5} {args.fault}: {raising:6.1f} s of CPU in the warm-up", end=" ")
        print(f"({raising / first[0]:.1f}x), then {100 * share:5.2f}% of a core", end=" ")
        print(f"({share / first[1]:.1f}x)", flush=True)


if __name__ == "__main__":
    main()
