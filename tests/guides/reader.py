"""Follows one guide as its reader would, block by block.

- Each line of an `sh` block is a command. The test must ask for every one, in order.
- A `text` block is output. It must be part of what the command before it printed.
- Any other block is a file, which is named by a comment on its first line.
"""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PATIENCE_SECONDS = 60

# Every way in which a command that runs differs from the guide's. The test gives the {values}.
SUBSTITUTIONS = {
    # Addresses.
    "http://127.0.0.1:8000": "http://127.0.0.1:{engine}",
    "http://127.0.0.1:9090": "http://127.0.0.1:{prometheus}",
    "gpu-1:8000": "127.0.0.1:{engine}",
    "gpu-1:9400": "127.0.0.1:{exporter}",
    "wattchdog init": "wattchdog init --port {engine} --port {exporter}",
    # Durations.
    "wattchdog watch ": "wattchdog watch --tick 100ms --probe-every 200ms ",
    "--for 24h": "--for 3s --every 1s",
    "--for 2m": "--for 1s",
    # The stand-in machine, in place of this one's /proc, /sys and /dev.
    "wattchdog check --gpus": "wattchdog check --root machine --gpus",
    "wattchdog burn": "wattchdog burn --root machine",
    "GPU-1b2c3d4e-5f60-7182-93a4-b5c6d7e8f901": "GPU-1b2c3d4e-5f60-7182-93a4-b5c6d7e80003",
    # The cluster has no kubelet, so the service runs here, with the config that the chart made.
    "kubectl -n wattchdog exec deploy/wattchdog -- wattchdog": "wattchdog --config pod/config.toml",
    "YOUR-REGISTRY/wattchdog": "wattchdog,gate.agents.listen=127.0.0.1:{agents},"
    "gate.selector=guide=fleet,agent.url=https://127.0.0.1:{agents}",
}


class Failure(Exception):
    pass


@dataclass
class Block:
    kind: str
    text: str


def blocks_of(page: str) -> list[Block]:
    found = re.findall(r"^```(\w*)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    if page.count("```") != 2 * len(found):
        raise Failure("a code block is indented or is not closed")
    blocks = []
    for kind, text in found:
        if kind == "sh":
            lines = text.replace("\\\n", "").splitlines()
            blocks += [Block(kind, line) for line in lines if line.strip()]
        else:
            blocks.append(Block(kind, text))
    return blocks


def in_one_line(text: str) -> str:
    return " ".join(text.split())


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


def eventually(attempt: Callable[[], object]) -> None:
    """Repeats `attempt` until it raises no Failure."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            attempt()
            return
        except Failure:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def require(output: str, *parts: str) -> None:
    for part in parts:
        if in_one_line(part) not in in_one_line(output):
            raise Failure(f"this is missing:\n{part}\nfrom:\n{output}")


@dataclass
class Running:
    process: subprocess.Popen[bytes]
    log: Path

    def wait_for(self, *parts: str) -> None:
        def look() -> None:
            if self.process.poll() is not None:
                sys.exit(f"{self.process.args!r} has ended:\n{self.log.read_text()}")
            require(self.log.read_text(), *parts)

        eventually(look)

    def stop(self) -> None:
        self.process.send_signal(signal.SIGINT)
        if self.process.wait(PATIENCE_SECONDS) != 0:
            raise Failure(f"{self.process.args!r} failed at Ctrl-C:\n{self.log.read_text()}")


class Reader:
    def __init__(self, binary: Path, page: Path, folder: Path) -> None:
        self.blocks = blocks_of(page.read_text())
        self.folder = folder
        self.values: dict[str, int] = {}
        self.started: list[Running] = []
        # PATH has only what a test puts there, so no guide reaches a real systemctl or nvidia-smi.
        self.env = {
            "PATH": str(folder / "bin"),
            "HOME": str(folder),
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        (folder / "bin").mkdir()
        (folder / "bin/wattchdog").symlink_to(binary)
        self.provide("sh", "cat", "rm")
        for name in ("deploy", "examples"):
            (folder / name).symlink_to(ROOT / name)

    def provide(self, *tools: str) -> None:
        for tool in tools:
            path = shutil.which(tool)
            if path is None:
                raise Failure(f"{tool} is not installed")
            (self.folder / "bin" / tool).symlink_to(path)

    def write(self, name: str, text: str, mode: int = 0o644) -> None:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)

    def read(self, name: str) -> str:
        return (self.folder / name).read_text()

    def shell(self, command: str, status: int = 0) -> str:
        """Runs a command, which need not be the guide's, and returns all that it printed."""
        ran = subprocess.run(
            ["sh", "-c", command],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        if ran.returncode != status:
            raise Failure(f"`{command}` exited {ran.returncode}, not {status}:\n{ran.stdout}")
        return ran.stdout

    def spawn(self, command: str, **env: str) -> Running:
        """Starts a command, which need not be the guide's."""
        log = self.folder / f"{len(self.started)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                ["sh", "-c", f"exec {command}"],
                cwd=self.folder,
                env=self.env | env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self.started.append(Running(process, log))
        return self.started[-1]

    def next_command(self, part: str) -> str:
        while self.blocks and self.blocks[0].kind != "sh":
            block = self.blocks.pop(0)
            name = re.match(r"# (\S+\.\w+)\n", block.text)
            if name is None:
                raise Failure(f"this block is no command, output or named file:\n{block.text}")
            self.write(name[1], block.text)
        command = self.blocks.pop(0).text if self.blocks else "nothing more"
        if part not in command:
            raise Failure(f"the test expects `{part}`, and the guide has `{command}`")
        for old, new in SUBSTITUTIONS.items():
            if old in command:
                command = command.replace(old, new.format_map(self.values))
        # A new address in a guide must not send the test to a server that it did not start.
        for port in re.findall(r":(\d+)\b", command):
            if int(port) not in self.values.values():
                raise Failure(f"`{command}` has an address that SUBSTITUTIONS lacks")
        return command

    def run(self, part: str, *says: str, status: int = 0, retry: bool = False) -> None:
        """Runs the guide's next command, which must contain `part`."""
        command = self.next_command(part)
        if self.blocks and self.blocks[0].kind == "text":
            says += (self.blocks.pop(0).text,)

        def attempt() -> None:
            output = self.shell(command, status)
            require(output, *says)
            if os.environ.get("WATTCHDOG_TRANSCRIPT"):
                print(f"$ {command}\n{output}", flush=True)

        if retry:
            eventually(attempt)
        else:
            attempt()

    def start(self, part: str) -> Running:
        """Starts the guide's next command, which runs until it is stopped."""
        return self.spawn(self.next_command(part))

    def finish(self) -> None:
        if self.blocks:
            raise Failure(f"the test does not know how to run:\n{self.blocks[0].text}")

    def close(self) -> None:
        for running in self.started:
            running.process.kill()
            running.process.wait()
