"""Time `usage` of a generated fleet beside curl, which only fetches the same samples.

The fleet is written to a fresh Prometheus or VictoriaMetrics by remote write.
Exits 1 if a target is missed. Linux only; it needs numpy, curl and the server.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from pathlib import Path

import numpy as np
from audit import Use, run
from numpy.typing import NDArray
from processes import free_port, running

ROOT = Path(__file__).resolve().parent.parent
START = 1_772_409_600
HOUR = 3600
CARDS_A_POD = 4
OF_CARDS = ["DCGM_FI_DEV_POWER_USAGE", "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_FB_USED"]
TOKENS = "vllm:generation_tokens_total"
# curl is given whichever of these lengths of a query serves it best.
QUERY_HOURS = [6, 24]
LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def varint(number: int) -> bytes:
    out = bytearray()
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    return bytes([*out, number])


def field(number: int, body: bytes) -> bytes:
    return bytes([number << 3 | 2]) + varint(len(body)) + body


def series(labels: dict[str, str], samples: bytes) -> bytes:
    """A protobuf TimeSeries of a WriteRequest."""
    pairs = (field(1, k.encode()) + field(2, v.encode()) for k, v in sorted(labels.items()))
    return field(1, b"".join(field(1, pair) for pair in pairs) + samples)


def samples(times: range, values: NDArray[np.float64]) -> list[bytes]:
    """Each row of values as protobuf Samples: a double, and a time of six bytes."""
    empty = b"".join(field(2, b"\x09" + bytes(8) + b"\x10" + varint(t * 1000)) for t in times)
    rows = np.tile(np.frombuffer(empty, np.uint8).reshape(len(times), -1), (len(values), 1, 1))
    rows[:, :, 3:11] = np.ascontiguousarray(values, "<f8").view(np.uint8).reshape(*values.shape, 8)
    return [row.tobytes() for row in rows]


def write(url: str, body: bytes) -> None:
    """Snappy allows a block that is one literal."""
    block = varint(len(body)) + b"\xfc" + (len(body) - 1).to_bytes(4, "little") + body
    headers = {"Content-Encoding": "snappy", "Content-Type": "application/x-protobuf"}
    LOOPBACK.open(urllib.request.Request(f"{url}/api/v1/write", block, headers)).close()


def load(url: str, gpus: int, hours: int, interval: int) -> float:
    """Of ten pods, one is abandoned, one is missing and two work by day. Returns idle GPU-hours."""
    rng = np.random.default_rng(1)
    pods = np.arange(gpus // CARDS_A_POD)
    is_held = pods % 10 != 1
    totals = np.zeros((len(pods), 1))
    idle_hours = 0
    for hour in range(hours):
        times = range(START + hour * HOUR, START + (hour + 1) * HOUR, interval)
        works = (pods % 10 >= 4) | ((pods % 10 >= 2) & (9 <= hour % 24 < 17))
        idle_hours += CARDS_A_POD * int((~works).sum())
        busy, held = (np.repeat(mask, CARDS_A_POD)[:, None] for mask in (works, is_held))
        noise = rng.random((gpus, len(times)))
        watts = np.where(busy, 380 + 270 * noise, np.where(held, 121, 71) + noise).round(3)
        percent = np.where(busy, 35 + 65 * noise, 0).round()
        memory = np.where(held, 70_000, 4) + 0 * noise
        made = (works[:, None] * (500 + 1000 * noise[: len(pods)]) * interval).round()
        totals = totals[:, -1:] + made.cumsum(axis=1)

        # Every pod is deployed again each five days.
        owners = [
            {"namespace": f"team{pod % 20}", "pod": f"app{pod}-{0xA0000000 + hour // 120:x}-bcdfg"}
            for pod in range(len(pods))
        ]
        body = []
        for name, values in zip(OF_CARDS, (watts, percent, memory), strict=True):
            for card, encoded in enumerate(samples(times, values)):
                labels = {
                    "__name__": name,
                    "Hostname": f"node{card // 8}",
                    "UUID": f"GPU-{card:08}-0000-0000-0000-000000000000",
                    "gpu": str(card % 8),
                    "modelName": "NVIDIA H100 80GB HBM3",
                }
                pod = card // CARDS_A_POD
                body.append(series(labels | (owners[pod] if is_held[pod] else {}), encoded))
        for pod, encoded in enumerate(samples(times, totals)):
            if is_held[pod]:
                labels = {"__name__": TOKENS, "model_name": f"model{pod % 7}"}
                body.append(series(labels | owners[pod], encoded))
        write(url, b"".join(body))
    return idle_hours


def curl(url: str, hours: int, length: int) -> Use:
    command = ["curl", "-fsS", "--noproxy", "*"]
    for end in range(length, hours + 1, length):
        for name in [*OF_CARDS, TOKENS]:
            query = {"query": f"{name}[{length * HOUR - 1}s]", "time": START + end * HOUR - 1}
            command += ["-o", "/dev/null", f"{url}/api/v1/query?{urllib.parse.urlencode(query)}"]
    return run(command)[0]


def usage(binary: Path, url: str, hours: int, idle_hours: float) -> Use:
    span = ["--start", str(START), "--end", str(START + hours * HOUR)]
    use, out = run([str(binary), "usage", "--prometheus", url, *span, "--by", "model", "--json"])
    found = sum(group["idle_gpu_hours"] for group in json.loads(out)["groups"])
    if abs(found / idle_hours - 1) > 0.001:
        sys.exit(f"usage found {found} idle GPU-hours, and not {idle_hours}")
    return use


def server(name: str, folder: str, address: str) -> list[str]:
    if name == "victoria-metrics":
        flags = ["-retentionPeriod=100y", f"-storageDataPath={folder}"]
        return [name, *flags, f"-httpListenAddr={address}"]
    flags = ["--storage.tsdb.retention.time=100y", f"--storage.tsdb.path={folder}"]
    receiver = ["--config.file=/dev/null", "--web.enable-remote-write-receiver"]
    return [name, *flags, *receiver, f"--web.listen-address={address}"]


def settle(pid: int) -> None:
    """Waits until the server has merged its blocks."""

    def ticks() -> int:
        return sum(map(int, Path(f"/proc/{pid}/stat").read_text().split()[13:15]))

    before = -1000
    while ticks() - before > 100:
        before = ticks()
        time.sleep(65)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", type=int, default=1000)
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--interval", type=int, default=60, help="seconds between scrapes")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument(
        "--server", choices=["prometheus", "victoria-metrics"], default="prometheus"
    )
    parser.add_argument("--binary", type=Path, help="default: a release build")
    args = parser.parse_args()
    if not args.binary:
        subprocess.run(
            ["cargo", "build", "-q", "--release", "-p", "wattchdog"], cwd=ROOT, check=True
        )
    binary = args.binary or ROOT / "target" / "release" / "wattchdog"

    address = f"127.0.0.1:{free_port()}"
    url, hours = f"http://{address}", 24 * args.days
    with (
        tempfile.TemporaryDirectory() as folder,
        running(*server(args.server, folder, address)) as pid,
    ):
        idle_hours = load(url, args.gpus, hours, args.interval)
        settle(pid)
        length = min(QUERY_HOURS, key=lambda length: curl(url, hours, length).seconds)
        turns = [
            (usage(binary, url, hours, idle_hours), curl(url, hours, length))
            for _ in range(args.runs)
        ]
    for ours, peer in turns:
        print(f"usage {ours}   curl, {length} h a query {peer.seconds:5.2f} s")
    ratio = statistics.median(ours.seconds / peer.seconds for ours, peer in turns)
    megabytes = max(ours.megabytes for ours, _ in turns)
    print(f"{ratio:.2f} of curl's time, in at most {megabytes:.0f} MB")
    sys.exit(0 if ratio <= 1.5 and megabytes < 500 else "a target was missed")


if __name__ == "__main__":
    main()
