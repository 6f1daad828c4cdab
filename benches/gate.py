"""Measure the gate on a real API server, beside a bare client that makes the same writes.

Run it as `tests/live/cluster.sh run python3 benches/gate.py`. The bare client is curl,
with the gate's own service account, and does nothing but write: no list, watch, test or
store. It is run over HTTP/1.1 and HTTP/2, and the faster counts. Linux only.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CLUSTER = Path(os.environ["WATTCHDOG_TEST_CLUSTER"])
SERVER = f"https://127.0.0.1:{(CLUSTER / 'api.port').read_text().strip()}"
TOKEN = (CLUSTER / "gate.conf").read_text().split("token: ")[1].split("}")[0]
TAINT = {"key": "health-check-NotStarted", "effect": "NoSchedule"}
POOLS = (f"b{os.getpid()}-{number}" for number in itertools.count())
# Eight cards for each name on standard input.
IDENTITY = r"""awk -F- '{ print $0 ": uuid, serial, name"; for (card = 0; card < 8; card++)
    printf "%s: GPU-%08x-%04x-4d1e-8a7b-%08x%02xc7, 165%08d%02d, NVIDIA H100\n",
        $0, int(rand() * 2^31), card, $NF, card, $NF, card }'"""

# The method, the path, the type of the body, and the body.
Call = tuple[str, str, str, Any]


@dataclass
class Run:
    seconds: float
    writes: int
    peak_mb: float


def curl(calls: Iterable[Call], *flags: str, as_admin: bool = False) -> float:
    admin = f'cert "{CLUSTER}/admin.crt"\nkey "{CLUSTER}/admin.key"'
    common = "\n".join(
        ["fail", 'noproxy "*"', 'output "/dev/null"', f'cacert "{CLUSTER}/ca.crt"', *flags]
    )
    common += "\n" + (admin if as_admin else f'header "Authorization: Bearer {TOKEN}"')
    config = "\nnext\n".join(
        f'{common}\nrequest {method}\nurl "{SERVER}{path}"\n'
        f'header "Content-Type: application/{kind}"\ndata {json.dumps(json.dumps(body))}'
        for method, path, kind, body in calls
    )
    command = [
        "curl",
        "--no-progress-meter",
        "--fail-early",
        "--parallel",
        "--parallel-max",
        "32",
        "-K",
        "-",
    ]
    started = time.monotonic()
    subprocess.run(command, input=config, text=True, check=True)
    return time.monotonic() - started


def listed(pool: str) -> list[Any]:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(
        f"{os.environ['WATTCHDOG_TEST_API']}/api/v1/nodes?labelSelector=pool={pool}"
    ) as reply:
        return list(json.load(reply)["items"])


def create(count: int) -> str:
    pool = next(POOLS)
    status = {
        "capacity": {"nvidia.com/gpu": "8"},
        "conditions": [{"type": "Ready", "status": "True"}],
    }
    nodes = (
        {"metadata": {"name": f"{pool}-{n}", "labels": {"pool": pool}}, "spec": {"taints": [TAINT]}}
        for n in range(1, count + 1)
    )
    curl(
        (("POST", "/api/v1/nodes", "json", {**node, "status": status}) for node in nodes),
        as_admin=True,
    )
    # Until the controllers have lifted the not-ready taint, and have gone quiet.
    while any(len(node["spec"]["taints"]) > 1 for node in listed(pool)):
        time.sleep(2)
    time.sleep(6)
    return pool


def remove(pool: str) -> None:
    nodes = listed(pool)
    assert not any(node["spec"].get("taints") for node in nodes), "a node was left tainted"
    curl(
        (("DELETE", f"/api/v1/nodes/{node['metadata']['name']}", "json", {}) for node in nodes),
        as_admin=True,
    )


def bare(count: int, protocol: str) -> float:
    pool, now = create(count), time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    said = {"reason": "Passed", "message": "it passed identity, with 8 known GPUs"}
    condition = {"type": "GPUsHealthy", "status": "True", "lastHeartbeatTime": now, **said}
    calls: list[Call] = []
    for node in listed(pool):
        name, uid, version = (node["metadata"][key] for key in ["name", "uid", "resourceVersion"])
        untaint = [
            {"op": "test", "path": "/metadata/uid", "value": uid},
            {"op": "test", "path": "/metadata/resourceVersion", "value": version},
            {"op": "test", "path": "/spec/taints/0/key", "value": TAINT["key"]},
            {"op": "remove", "path": "/spec/taints/0"},
        ]
        status = {"metadata": {"uid": uid}, "status": {"conditions": [condition]}}
        event = {
            "metadata": {"name": uid},
            "involvedObject": {"kind": "Node", "name": name, "uid": uid},
            **said,
        }
        calls += [
            ("PATCH", f"/api/v1/nodes/{name}", "json-patch+json", untaint),
            ("PATCH", f"/api/v1/nodes/{name}/status", "strategic-merge-patch+json", status),
            ("POST", "/api/v1/namespaces/default/events", "json", event),
        ]
    # Kind by kind, so that no two writes to one node collide.
    seconds = curl(calls[0::3] + calls[1::3] + calls[2::3], protocol)
    remove(pool)
    return seconds


def gate(binary: str, count: int, latency: float = 0, settings: str = "") -> Run:
    """From the start of the process to its last write."""
    pool = create(count)
    with tempfile.TemporaryDirectory() as folder, (CLUSTER / "audit.log").open() as audit:
        config = Path(folder, "config.toml")
        config.write_text(
            f"state = 'state'\n[gate]\nenforce = true\nselector = 'pool={pool}'\n{settings}\n"
            f"commands.identity = {json.dumps(f'sleep {latency}; {IDENTITY}')}\n"
        )
        environment = {**os.environ, "KUBECONFIG": str(CLUSTER / "gate.conf")}
        audit.seek(0, os.SEEK_END)
        started, calls = time.monotonic(), ""
        command = [binary, "run", "--config", str(config)]
        with subprocess.Popen(
            command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as process:
            events = 0
            while events < count and process.poll() is None:
                time.sleep(0.02)
                fresh = audit.read()
                events += (calls[-14:] + fresh).count('"verb":"create"')
                calls += fresh
            seconds = time.monotonic() - started
            time.sleep(1)
            peak = Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
            process.terminate()
        calls += audit.read()
    remove(pool)
    return Run(
        seconds, calls.count('"verb":"patch"') + calls.count('"verb":"create"'), int(peak) / 1000
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", default="target/release/wattchdog")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("parts", nargs="*", default=["writes", "latency", "memory"])
    args = parser.parse_args()

    if "writes" in args.parts:
        rounds = []
        for _ in range(args.rounds):
            rounds.append((bare(1000, "http1.1"), bare(1000, "http2"), gate(args.binary, 1000)))
            print("  curl took {:.2f} s and {:.2f} s; {}".format(*rounds[-1]), flush=True)
        floor = min(
            statistics.median(own[0] for own in rounds), statistics.median(own[1] for own in rounds)
        )
        ours, writes = (
            statistics.median(own[2].seconds for own in rounds),
            max(own[2].writes for own in rounds),
        )
        print(f"1,000 nodes: {ours:.2f} s, {ours / floor:.2f} of curl's {floor:.2f} s")
        print(f"  {writes / 1000} writes a node")
    if "latency" in args.parts:
        batched, sample = gate(args.binary, 1000, 2), 20
        serial = (
            gate(args.binary, sample, 2, "batch_size = 1\nparallel = 1").seconds * 1000 / sample
        )
        gain = serial / batched.seconds
        print(f"With 2 s a call: {batched.seconds:.1f} s, {gain:.0f} times faster than")
        print(f"  one at a time, which takes {serial:.0f} s by a sample of {sample} nodes")
    if "memory" in args.parts:
        large = gate(args.binary, 10_000)
        print(f"10,000 nodes: {large.seconds:.0f} s, and a peak of {large.peak_mb:.0f} MB resident")


if __name__ == "__main__":
    main()
