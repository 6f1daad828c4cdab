"""What the guides' commands run against: an engine, an exporter, Prometheus and GPUs."""

import contextlib
import json
import random
import subprocess
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from reader import ROOT, Reader, free_port

# A route's status and body.
Reply = tuple[int, str]


def serve(answer: Callable[[str], Reply]) -> int:
    """Serves on loopback until the test ends, and returns the port."""

    class Handler(BaseHTTPRequestHandler):
        def handle(self) -> None:
            # A client may hang up as soon as it has the status.
            with contextlib.suppress(ConnectionError):
                super().handle()

        def do_GET(self) -> None:
            status, body = answer(self.path)
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["Content-Length"]))
            self.do_GET()

        def log_message(self, format: str, *args: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server.server_port


def start_engine(reader: Reader) -> None:
    """A vLLM that fails every completion, but not /health, while the file `broken` exists."""

    def answer(path: str) -> Reply:
        if path == "/health":
            return 200, ""
        if path == "/metrics":
            return 200, (
                'vllm:generation_tokens_total{model_name="llama"} 0\n'
                'vllm:num_requests_running{model_name="llama"} 0\n'
            )
        if path == "/v1/models":
            return 200, json.dumps({"data": [{"id": "llama", "owned_by": "vllm"}]})
        if path != "/v1/chat/completions":
            return 404, ""
        if (reader.folder / "broken").exists():
            return 500, json.dumps({"error": {"message": "EngineCore encountered an issue"}})
        choice = {"message": {"content": "Hello"}, "finish_reason": "length"}
        return 200, json.dumps({"choices": [choice], "usage": {"completion_tokens": 4}})

    reader.values["engine"] = serve(answer)


def gpu_labels(index: int, namespace: str) -> str:
    return (
        f'{{Hostname="gpu-1",UUID="GPU-000{index}",gpu="{index}",'
        f'namespace="{namespace}",pod="{namespace}-0"}}'
    )


def start_exporter(reader: Reader) -> None:
    """A dcgm-exporter with one busy GPU."""
    labels = gpu_labels(0, "serving")
    page = f"DCGM_FI_DEV_POWER_USAGE{labels} 500\nDCGM_FI_DEV_GPU_UTIL{labels} 90\n"
    reader.values["exporter"] = serve(lambda path: (200, page) if path == "/metrics" else (404, ""))


def start_prometheus(reader: Reader) -> None:
    """A real Prometheus with two days of two GPUs.

    One serves a load that changes each hour. The other is abandoned, and a timer wakes it every
    five minutes.
    """
    minutes = range(2 * 24 * 60)
    start = int(time.time()) - 60 * len(minutes)
    load = [(minute // 60 * 7 % 24) / 24 for minute in minutes]
    tokens = [0.0]
    for share in load[1:]:
        tokens.append(tokens[-1] + 60 * 2400 * share)
    serving, sales = gpu_labels(0, "serving"), gpu_labels(1, "sales")
    engine = '{model_name="llama",namespace="serving",pod="serving-0"}'
    noise = random.Random(0)
    series = {
        f"DCGM_FI_DEV_POWER_USAGE{serving}": [noise.gauss(100 + 500 * share, 1) for share in load],
        f"DCGM_FI_DEV_POWER_USAGE{sales}": [
            noise.gauss(160 if minute % 5 < 2 else 100, 1) for minute in minutes
        ],
        f"DCGM_FI_DEV_GPU_UTIL{serving}": [100 * share for share in load],
        f"DCGM_FI_DEV_GPU_UTIL{sales}": [0.0 for _ in minutes],
        f"vllm:generation_tokens_total{engine}": tokens,
    }
    samples = [
        f"{name} {value} {start + 60 * minute}\n"
        for name, values in series.items()
        for minute, value in enumerate(values)
    ]
    reader.write("samples.txt", "".join(samples) + "# EOF\n")
    reader.write("prometheus.yml", "global: {}\n")
    reader.provide("prometheus", "promtool")
    reader.shell(
        "promtool tsdb create-blocks-from openmetrics --max-block-duration 500h samples.txt data"
    )
    port = reader.values["prometheus"] = free_port()
    reader.spawn(
        "prometheus --config.file prometheus.yml --storage.tsdb.path data"
        f" --web.listen-address 127.0.0.1:{port}"
    ).wait_for("Server is ready")


def install_gpus(reader: Reader) -> None:
    """Eight GPUs under the stand-in driver, in a machine whose root is the folder `machine`."""
    driver = reader.folder / "driver"
    driver.mkdir()
    subprocess.run(
        ["cc", "-O1", "-shared", "-fPIC", "-I.", "stand-in.c", "-lm", "-o", driver / "libcuda.so"],
        cwd=ROOT / "crates/burn/stand-in",
        check=True,
    )
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        (driver / name).symlink_to("libcuda.so")
    reader.write("machine/dev/kmsg", "6,0,0,-;Linux version\n")
    reader.write("machine/proc/meminfo", "MemTotal: 64000000 kB\n")
    reader.write("machine/proc/cpuinfo", "processor : 0\n")
    reader.write("machine/proc/sys/kernel/random/boot_id", "first-boot\n")
    reader.env |= {"LD_LIBRARY_PATH": str(driver), "STAND_IN_GPUS": "8"}
