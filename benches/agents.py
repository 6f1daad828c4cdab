"""Measure 10,000 agents that start together, and one that is idle.

Run it as `tests/live/postgres.sh tests/live/cluster.sh run python3 benches/agents.py`. The
peers are nginx, which gives the same client a fixed answer over the same TLS, curl, which
only has the tokens reviewed, and Prometheus's node exporter. Linux only.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gate import CLUSTER, create, curl
from processes import free_port, megabytes, running

AGENTS = 10_000
CONDEMNED = 300
# Seconds. The service has the API server review every token that is older.
NEW_FOR = 300
TOKEN = "a-shared-token-for-the-benchmark"
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextmanager
def service(binary: str, state: str, port: int) -> Iterator[int]:
    bad = (f"GPU-{n:08x}-5f60-4d1e-8a7b-b5c6d7e8f901,worn\n" for n in range(CONDEMNED))
    Path("bad.csv").write_text("uuid,reason\n" + "".join(bad))
    load = [binary, "ledger", "import", "bad.csv", "--state", state]
    subprocess.run(load, check=True, capture_output=True)
    Path("config.toml").write_text(
        f"[gate]\nselector = 'no=node'\n[gate.agents]\nlisten = '127.0.0.1:{port}'\n"
        "token_file = 'token'\nservice_account = 'default/default'\n"
        f"tls_cert = '{CLUSTER}/server.crt'\ntls_key = '{CLUSTER}/server.key'\n"
    )
    with running(binary, "run", "--config", "config.toml", "--state", state) as pid:
        yield pid


def start_fleet(fleet: str, port: int, agents: str) -> Any:
    command = [fleet, f"https://127.0.0.1:{port}", str(CLUSTER / "ca.crt"), agents]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def nginx(fleet: str) -> float:
    port = free_port()
    Path("nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; worker_rlimit_nofile 20000;"
        "events { worker_connections 19000; multi_accept on; } http { access_log off; server {"
        f"listen 127.0.0.1:{port} ssl backlog=16384; ssl_protocols TLSv1.3;"
        f"ssl_certificate {CLUSTER}/server.crt; ssl_certificate_key {CLUSTER}/server.key;"
        """return 200 '{"verdict": "go", "calls": []}'; } }"""
    )
    with running("nginx", "-p", ".", "-c", "nginx.conf", "-e", "stderr"):
        return float(start_fleet(fleet, port, "shared")["last_s"])


def bind_tokens() -> None:
    """A node, a pod and a token for each agent."""
    pool, pods = create(AGENTS), "/api/v1/namespaces/default/pods"
    names = [f"{pool}-{n}" for n in range(1, AGENTS + 1)]
    spec = {"containers": [{"name": "a", "image": "a"}], "tolerations": [{"operator": "Exists"}]}
    bodies = ({"metadata": {"name": name}, "spec": {**spec, "nodeName": name}} for name in names)
    curl((("POST", pods, "json", body) for body in bodies), as_admin=True)

    def bind(name: str) -> None:
        ask = {"audiences": ["wattchdog"], "boundObjectRef": {"kind": "Pod", "name": name}}
        path = "/api/v1/namespaces/default/serviceaccounts/default/token"
        url, body = os.environ["WATTCHDOG_TEST_API"] + path, json.dumps({"spec": ask}).encode()
        request = urllib.request.Request(url, body, {"Content-Type": "application/json"})
        with OPENER.open(request) as reply:
            Path(name).write_text(json.load(reply)["status"]["token"])

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(bind, names))
    Path("bound").write_text("".join(f"{name} {name}\n" for name in names))
    time.sleep(30)


def reviews() -> float:
    """What the API server needs to review the bound tokens, with nothing else to do."""
    files = (Path(line.split()[1]) for line in Path("bound").read_text().splitlines())
    asks = ({"spec": {"token": own.read_text(), "audiences": ["wattchdog"]}} for own in files)
    path = "/apis/authentication.k8s.io/v1/tokenreviews"
    return curl((("POST", path, "json", ask) for ask in asks), as_admin=True)


def idle(binary: str) -> None:
    cards = (f"{n}, GPU-1b2c3d4e-5f60-4d1e-8a7b-b5c6d7e8f90{n}\n" for n in range(8))
    Path("nvidia-smi").write_text(f"#!/bin/sh\necho 'index, uuid\n{''.join(cards)}'")
    Path("nvidia-smi").chmod(0o755)
    os.environ["PATH"] = f"{Path.cwd()}:{os.environ['PATH']}"
    port, other = free_port(), f"127.0.0.1:{free_port()}"
    flags = ["--token-file", "token", "--ca-file", str(CLUSTER / "ca.crt"), "--node", "a"]
    with (
        service(binary, "idle", port),
        running(binary, "agent", f"https://127.0.0.1:{port}", *flags) as agent,
        running("prometheus-node-exporter", f"--web.listen-address={other}") as peer,
    ):
        OPENER.open(f"http://{other}/metrics").close()
        time.sleep(60)
        own, peers = megabytes(agent, "VmRSS"), megabytes(peer, "VmRSS")
        print(f"An idle agent: {own:.1f} MB, {own / peers:.2f} of the node exporter's")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("target/release"))
    parser.add_argument("parts", nargs="*", default=["idle", "sqlite", "postgres", "bound", "old"])
    args = parser.parse_args()
    os.environ["KUBECONFIG"] = str(CLUSTER / "admin.conf")
    binary, fleet = (str(args.folder.resolve() / name) for name in ["wattchdog", "examples/fleet"])

    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("token").write_text(TOKEN)
        Path("shared").write_text("".join(f"n{n} token\n" for n in range(AGENTS)))
        for part in args.parts:
            if part == "idle":
                idle(binary)
                continue
            state, port, floor = f"{part}-{time.time_ns()}", free_port(), nginx(fleet)
            if part == "postgres":
                server, name = os.environ["WATTCHDOG_TEST_POSTGRES"], f"b{time.time_ns()}"
                make = ["psql", "-q", f"{server}/postgres", "-c", f"CREATE DATABASE {name}"]
                subprocess.run(make, check=True)
                state = f"{server}/{name}"
            is_bound = part in ("bound", "old")
            if is_bound and not Path("bound").exists():
                bind_tokens()
            if part == "old":
                time.sleep(max(0, Path("bound").stat().st_mtime + NEW_FOR - time.time()))
            with service(binary, state, port) as pid:
                run = start_fleet(fleet, port, "bound" if is_bound else "shared")
                assert run["refused"] == CONDEMNED, run
                print(f"{part}: the last after {run['last_s']:.1f} s, nginx's after {floor:.1f} s;")
                print(f"  a peak of {megabytes(pid, 'VmHWM'):.0f} MB; {run}", flush=True)
            if is_bound:
                time.sleep(15)  # until the API server has forgotten its answers
                print(f"  curl has the same tokens reviewed in {reviews():.1f} s", flush=True)


if __name__ == "__main__":
    main()
