"""Runs wattchdog on this machine's real GPUs, and saves what the tools print. `run` starts it."""

import argparse
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
# In seconds. With the starts of the programs they come to about seven minutes on eight GPUs.
BURN, PYTORCH, BARE_IDLE, IDLE_CONTEXT, PINGS, PING_EVERY = 80, 20, 15, 30, 110, 10
# Of PyTorch's figure. Watts are read to a few percent.
GOALS = {"sustained_tflops": 0.7, "memory_gb_per_s": 0.9, "power_w": 0.97}
READINGS = "timestamp,uuid,name,power.draw,utilization.gpu,memory.used,clocks.sm,temperature.gpu"
TOOLS = {
    "nvidia-smi.txt": "nvidia-smi",
    "nvidia-smi-q.txt": "nvidia-smi -q",
    "nvidia-smi-q-x.xml": "nvidia-smi -q -x",
    "nvidia-smi-L.txt": "nvidia-smi -L",
    "nvlink-status.txt": "nvidia-smi nvlink --status",
    "lspci.txt": "lspci -Dnnk -d 10de:",
    "dmesg.txt": "dmesg | grep -E 'NVRM|nvidia'",
    "dcgmi-diag.json": "dcgmi diag -r 1 -j",
}


@dataclass
class Run:
    binary: str
    out: Path
    scale: float
    # It holds the store and the config, so that this machine's own are left alone.
    home: Path
    gpu: str = ""
    measured: dict[str, Any] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)

    def say(self, line: str) -> None:
        print(line, flush=True)
        self.lines.append(line)

    def command(self, *words: str) -> list[str]:
        state, config = str(self.home / "state"), str(self.home / "config.toml")
        return [self.binary, *words, "--state", state, "--config", config]

    def wattchdog(self, name: str, *words: str) -> Any:
        """Saves its JSON under this name, and gives it."""
        output = subprocess.run([*self.command(*words), "--json"], stdout=subprocess.PIPE).stdout
        (self.out / name).write_bytes(output)
        return json.loads(output)

    @contextmanager
    def beside(self, name: str, command: list[str], **variables: str) -> Iterator[Path]:
        """Runs a command in the background, with its output in this file."""
        with (self.out / name).open("wb") as file:
            child = subprocess.Popen(
                command, stdout=file, stderr=subprocess.STDOUT, env=os.environ | variables
            )
            try:
                yield self.out / name
            finally:
                child.terminate()
                child.wait()

    def recording(self, name: str) -> Any:
        query = [f"--query-gpu={READINGS}", "--format=csv", "-lms", "250", "-i", self.gpu]
        return self.beside(name, ["nvidia-smi", *query])

    def load(self, what: str, seconds: float, *more: str, **variables: str) -> str:
        """Runs loads.py on the first GPU, and gives what it prints."""
        command = [sys.executable, str(HERE / "loads.py"), what, str(seconds * self.scale), *more]
        environment = os.environ | {"CUDA_VISIBLE_DEVICES": self.gpu} | variables
        return subprocess.run(
            command, env=environment, stdout=subprocess.PIPE, text=True, check=True
        ).stdout


class Failed(Exception):
    pass


def require_ok(answer: Any) -> None:
    if answer.get("verdict") != "ok":
        findings = [f"{each['rule']}: {each['evidence']}" for each in answer.get("findings", [])]
        raise Failed("; ".join(findings) or str(answer))


def wait_for(file: Path, text: str) -> str:
    """Gives the rest of the line that has this text."""
    deadline = time.monotonic() + 30
    while text not in file.read_text():
        if time.monotonic() > deadline:
            raise Failed(f"{file.name} never said {text!r}")
        time.sleep(0.1)
    return file.read_text().split(text, 1)[1].split("\n")[0]


def late_watts(file: Path) -> float:
    """The median of the second half of a recording."""
    rows = [line.split(", ") for line in file.read_text().splitlines()[1:]]
    watts = [float(row[3].split()[0]) for row in rows if len(row) > 4 and row[3].endswith(" W")]
    if not watts:
        raise Failed(f"{file.name} has no power readings")
    late = sorted(watts[len(watts) // 2 :])
    return late[len(late) // 2]


def save_tools(run: Run) -> None:
    for name, command in TOOLS.items():
        if shutil.which(command.split()[0]):
            with (run.out / name).open("wb") as file:
                subprocess.run(command, shell=True, stdout=file, stderr=file, timeout=60)


def check(run: Run) -> None:
    answer = run.wattchdog("check.json", "check", "--diagnostics", "0")
    run.gpu = answer["gpus"][0]["uuid"] if answer.get("gpus") else ""
    require_ok(answer)
    run.say(f"  {len(answer['gpus'])} x {answer['gpus'][0]['model']}, driver {answer['driver']}")


def agent(run: Run) -> None:
    """The service's cluster is a port that never answers, which is enough to hear an agent."""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        cluster = {"server": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        kubeconfig = {
            "current-context": "none",
            "contexts": [{"name": "none", "context": {"cluster": "none"}}],
            "clusters": [{"name": "none", "cluster": cluster}],
        }
        (run.home / "kubeconfig").write_text(json.dumps(kubeconfig))
        (run.home / "token").write_text(os.urandom(16).hex())
        config = run.home / "service.toml"
        config.write_text("[gate.agents]\nlisten = '127.0.0.1:0'\ntoken_file = 'token'\n")
        serve = [run.binary, "run", "--config", str(config), "--state", str(run.home / "service")]
        with run.beside("service.log", serve, KUBECONFIG=str(run.home / "kubeconfig")) as log:
            url, token = wait_for(log, "Agents: "), str(run.home / "token")
            words = ["agent", url, "--node", "here", "--token-file", token, "--json"]
            with run.beside("agent.log", run.command(*words)) as said:
                wait_for(said, "agent.cleared")


def burn(run: Run) -> None:
    length, page = f"{max(1, round(BURN * run.scale))}s", str(run.out / "burn.html")
    answer = run.wattchdog("burn.json", "burn", "--for", length, "--record", "--html", page)
    run.wattchdog("ledger.json", "ledger", "show", run.gpu, "--evidence")
    require_ok(answer)
    first = answer["gpus"][0]
    run.measured = first["measurements"]
    proof = f"{answer['burn']['kernels']} {run.measured['capability']} {first['model']}"
    if "burn.old_driver" not in [finding["rule"] for finding in answer["findings"]]:
        run.say(f"  For crates/burn/kernels/proven.txt: {proof}, driver {answer['driver']}")


def compare_with_pytorch(run: Run) -> None:
    if not run.measured:
        raise Failed("burn has no figures")
    with run.recording("pytorch-power.csv") as recording:
        theirs = json.loads(run.load("pytorch", PYTORCH))
    if not theirs:
        return run.say("  PyTorch is not installed, so there is nothing to compare with.")
    theirs["power_w"] = late_watts(recording)
    (run.out / "pytorch.json").write_text(json.dumps(theirs))
    missed = []
    for name, goal in GOALS.items():
        share = run.measured[name] / theirs[name]
        run.say(f"  {name}: {run.measured[name]:.4g}, {share:.0%} of PyTorch's (goal {goal:.0%})")
        missed += [name] if share < goal else []
    if missed:
        raise Failed(f"short of the goal in {', '.join(missed)}")


def idle_context(run: Run) -> None:
    with run.recording("idle-bare.csv") as bare:
        time.sleep(BARE_IDLE * run.scale)
    run.say(f"  bare: {late_watts(bare):.1f} W")
    for name, variables in [("context", {}), ("no-boost", {"CUDA_DISABLE_PERF_BOOST": "1"})]:
        with run.recording(f"idle-{name}.csv") as recording:
            run.load("context", IDLE_CONTEXT, **variables)
        run.say(f"  {name}: {late_watts(recording):.1f} W")
    files = [str(run.out / f"idle-{name}.csv") for name in ["bare", "context"]]
    answer = run.wattchdog("usage.json", "usage", *files)
    if "error" in answer:
        raise Failed(answer["error"])


def ping(run: Run) -> None:
    with run.recording("ping.csv") as recording:
        run.load("ping", PINGS, str(PING_EVERY * run.scale))
    answer = run.wattchdog("audit.json", "audit", str(recording))
    if "error" in answer:
        raise Failed(answer["error"])
    periods = [round(source["period_s"], 1) for source in answer["sources"]]
    run.say(f"  a ping every {PING_EVERY * run.scale:g} s; the audit finds periods of {periods} s")


def find_binary() -> str | None:
    built = [HERE.parents[1] / "target" / profile / "wattchdog" for profile in ["release", "debug"]]
    return next((str(file) for file in built if file.exists()), shutil.which("wattchdog"))


def main() -> None:
    parser = argparse.ArgumentParser(prog="tests/gpu/run", description=__doc__)
    parser.add_argument("--binary", default=find_binary(), help="by default in target/, or on PATH")
    parser.add_argument("--out", type=Path, default=Path("gpu-run"), help="a folder for the output")
    parser.add_argument("--scale", type=float, default=1, help="of every wait, to try this script")
    args = parser.parse_args()
    if not args.binary or not shutil.which("nvidia-smi"):
        sys.exit("This needs nvidia-smi, and the binary: build it first, or give --binary.")
    args.out.mkdir(parents=True, exist_ok=True)
    started, failures = time.monotonic(), []
    # The idle recordings come before any load, while the card is cold.
    steps: list[Callable[[Run], None]] = [save_tools, check, agent]
    steps += [idle_context, ping, burn, compare_with_pytorch]
    with tempfile.TemporaryDirectory() as home:
        run = Run(str(Path(args.binary).resolve()), args.out.resolve(), args.scale, Path(home))
        (run.home / "config.toml").write_text("")
        for step in steps:
            run.say(f"{step.__name__} (at {time.monotonic() - started:.0f} s)")
            try:
                step(run)
            except (Failed, subprocess.SubprocessError, ValueError, KeyError) as error:
                run.say(f"  FAILED: {error}")
                failures.append(step.__name__)
    result = f"Failed: {', '.join(failures)}" if failures else "Passed"
    run.say(f"{result} (at {time.monotonic() - started:.0f} s)")
    (run.out / "summary.txt").write_text("\n".join(run.lines) + "\n")
    print(f"All of it is in {shutil.make_archive(str(run.out), 'gztar', run.out)}")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
