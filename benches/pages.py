"""Measure the pages over 10,000 nodes and a year of records, and the ticks beside them.

The store is the demo's, with its rows multiplied. The peer is nginx, serving the same pages from
files to the same client.
"""

from __future__ import annotations

import argparse
import http.client
import os
import sqlite3
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from pathlib import Path

from processes import free_port, running

NODES, GONE, SERVERS, CLIENTS = 10_000, 110_000, 16, 2
YEAR = 365 * 86_400 * 10**6
TICKS: dict[str, list[float]] = {}


class Engine(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path.endswith("/health"):
            TICKS.setdefault(self.path, []).append(time.monotonic())
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(
            b'{"data": [{"id": "a", "owned_by": "vllm"}], "usage": {"completion_tokens": 4},'
            b' "choices": [{"message": {"content": "Hi"}}]}'
        )

    def do_POST(self) -> None:
        self.do_GET()

    def log_message(self, *_: object) -> None:
        pass


def multiply(store: sqlite3.Connection, table: str, where: str, count: int, **new: str) -> None:
    """Add `count` copies of one row. In the expressions for its columns, `n` counts them."""
    columns = [own[1] for own in store.execute(f"PRAGMA table_info({table})") if own[1] != "id"]
    values = ", ".join(new.get(column, column) for column in columns)
    added = store.execute(
        f"INSERT INTO {table} ({', '.join(columns)}) WITH RECURSIVE numbers(n) AS"
        f" (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})"
        f" SELECT {values} FROM (SELECT * FROM {table} WHERE {where} LIMIT 1), numbers"
    )
    assert added.rowcount == count, where


def fill(binary: str) -> str:
    """Return a condemned card's id."""
    command = [binary, "demo", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as demo:
        assert demo.stderr
        folder = demo.stderr.readline().split("Store: ")[1].strip()
        time.sleep(12)
        store = sqlite3.connect("wattchdog.db")
        sqlite3.connect(f"{folder}/wattchdog.db").backup(store)
        demo.terminate()
    for start, where, count in [
        ("a", "state = 'admitted'", NODES - 300),
        ("k", "state = 'kept_back'", 300),
        ("t", "state = 'terminated'", GONE),
    ]:
        name, gone = f"'{start}' || n", str(int(start == "t"))
        multiply(store, "nodes", where, count, uid=name, name=name, gone=gone, closed=gone)
    for kind, count, subject in [
        ("probe.healthy' AND level = 'routine", SERVERS * 52_560, f"'s' || (n % {SERVERS})"),
        ("gate.admitted", 3 * (NODES + GONE), f"'a' || (n % {NODES})"),
        ("gate.returner", 5000, "'t' || n"),
    ]:
        at = f"at - {YEAR} + n * {YEAR // count}"
        multiply(store, "journal", f"kind = '{kind}'", count, subject=subject, at=at)
    # A tenth of the machines have had a fault, and those that have gone lived for a month each.
    for start, count, ended in [("a", NODES, "NULL"), ("t", GONE, f"seen_at - {YEAR // GONE} * n")]:
        uid, seen = f"'{start}' || n", f"coalesce({ended}, seen_at) - {YEAR // 12}"
        multiply(store, "machines", "true", count, uid=uid, host=uid, seen_at=seen, ended_at=ended)
        multiply(store, "outages", "true", count // 10, uid=f"{uid} || '0'")
    uuid = "printf('GPU-%08x-5f60-4d1e-8a7b-b5c6d7e8f901', n + {})"
    for where, count, first in [("ruling = 'condemned'", 3000, 0), ("ruling = ''", 500_000, 3000)]:
        own = uuid.format(first)
        multiply(store, "gpus", where, count, gpu=own, uuid=own, serial=f"'9' || (n + {first})")
    store.commit()
    return str(store.execute("SELECT gpu FROM gpu_events WHERE kind = 'condemn'").fetchone()[0])


def get(port: int, path: str) -> tuple[float, bytes]:
    started, connection = time.monotonic(), http.client.HTTPConnection("127.0.0.1", port)
    connection.request("GET", path)
    reply = connection.getresponse()
    body = reply.read()
    assert reply.status == 200, (path, body)
    return 1000 * (time.monotonic() - started), body


def worst_hundredth(port: int, path: str) -> float:
    with ThreadPoolExecutor(CLIENTS) as clients:
        return sorted(clients.map(lambda _: get(port, path)[0], range(300)))[296]


def latest_tick() -> float:
    gaps = [b - a for times in TICKS.values() for a, b in pairwise(times)]
    TICKS.clear()
    return 1000 * (max(gaps) - 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=Path("target/release/wattchdog"))
    binary = str(parser.parse_args().binary.resolve())
    engine = ThreadingHTTPServer(("127.0.0.1", 0), Engine)
    threading.Thread(target=engine.serve_forever, daemon=True).start()

    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        card, port, other = fill(binary), free_port(), free_port()
        watch = "[[watch]]\nname = 's{0}'\nurl = '127.0.0.1:{1}/{0}'\ntick = '1s'\n"
        Path("config.toml").write_text(
            f"state = '.'\nlisten = '127.0.0.1:{port}'\nkeep_routine = '365d'\n"
            + "".join(watch.format(n, engine.server_port) for n in range(SERVERS))
        )
        Path("nginx.conf").write_text(
            "daemon off; master_process off; pid nginx.pid; events {}"
            f"http {{ access_log off; server {{ listen 127.0.0.1:{other}; root {folder}; }} }}"
        )
        paths = ["/", "/servers", "/fleet", "/fleet?state=admitted", "/gpus", "/energy", "/metrics"]
        paths += ["/fleet?q=A77&sort=latest", "/search?q=A77", "/repairs", "/reliability", "/usage"]
        paths += [f"/explain?name={name}" for name in ["s1", "coordinator", "a7", card]]
        with (
            running(binary, "run", "--config", "config.toml"),
            running("nginx", "-p", ".", "-c", "nginx.conf", "-e", "stderr"),
        ):
            TICKS.clear()
            time.sleep(8)
            quiet = latest_tick()
            for path in paths:
                first, page = get(port, path)
                Path("page").write_bytes(page)
                own, peer = worst_hundredth(port, path), worst_hundredth(other, "/page")
                times = (
                    f"{own:.0f} ms, {own / peer:.0f} times nginx's; the first took {first:.0f} ms"
                )
                print(f"{path}: {times}", flush=True)
            print(f"A tick was at most {latest_tick():.0f} ms late; with no load, {quiet:.0f} ms")


if __name__ == "__main__":
    main()
