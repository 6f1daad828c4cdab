"""usage: guides.py BINARY GUIDE

What each command of a guide must do. `tests/guides/run` calls this once for each guide.
"""

import base64
import json
import os
import re
import sys
import tempfile
from pathlib import Path

from reader import ROOT, Failure, Reader, Running, eventually, free_port, require
from stand_ins import install_gpus, start_engine, start_exporter, start_prometheus


def serve(reader: Reader) -> None:
    start_engine(reader)
    start_exporter(reader)
    reader.write("bin/systemctl", '#!/bin/sh\nrm -f broken\necho "systemctl did $*"\n', 0o755)
    reader.run("wattchdog probe", "healthy", "llama")

    watcher = reader.start("wattchdog watch")
    reader.run("wattchdog status", "chat", "healthy", retry=True)
    reader.run("wattchdog restore", "Restored chat")
    reader.run("wattchdog explain", "systemctl did restart vllm")
    # The guide's promise: it restores a zombie by itself.
    reader.write("broken", "")
    eventually(lambda: reader.shell("test ! -e broken"))
    reader.run("wattchdog disarm", "Disarmed chat for 2h")
    require(reader.shell("wattchdog status"), "new driver")
    reader.run("wattchdog arm", "chat")
    watcher.stop()

    reader.run("wattchdog init", "wattchdog.toml", "vllm at", "exporter at")
    # The console's usual port may be taken.
    listen = f'listen = "127.0.0.1:{free_port()}"'
    config = re.sub(r"(?m)^listen = .*", listen, reader.read("wattchdog.toml"))
    reader.write("wattchdog.toml", config)
    require(config, f"127.0.0.1:{reader.values['engine']}")
    reader.run("wattchdog validate", "valid")
    service = reader.start("wattchdog run")
    service.wait_for("healthy")
    service.stop()


def pay(reader: Reader) -> None:
    start_prometheus(reader)
    start_engine(reader)
    start_exporter(reader)
    reader.run("wattchdog usage --prometheus", "2 GPUs cost $", "Abandoned: sales")
    require(reader.read("usage.html"), "sales")
    reader.run("wattchdog demo")
    reader.run("wattchdog audit --prometheus", "Every 300", "1 of 2")
    reader.run("wattchdog audit examples")
    require(reader.read("audit.html"), "<svg")
    reader.run("wattchdog cost --prometheus", "million tokens cost")
    reader.run("wattchdog cost --idle")
    reader.run("wattchdog record", "recordings/gpu-1")
    reader.run("wattchdog usage recordings", "1 GPU cost $")


def rent(reader: Reader) -> None:
    install_gpus(reader)
    reader.run("wattchdog check", "ok:", "8 GPUs")
    reader.run("wattchdog burn", "ok:", "8 GPUs")
    require(reader.read("burn.html"), "<svg")
    reader.run("wattchdog ledger condemn", "condemned")
    reader.run("wattchdog check", "condemn:", status=1)
    reader.run("wattchdog ledger claim", "wrong answers under load", "on 1 machine")
    require(reader.read("claim.html"), "wrong answers under load")
    reader.run("wattchdog ledger export")

    # The next machine has the same cards, and a store of its own.
    reader.env["HOME"] = str(reader.folder / "next")
    require(reader.shell("wattchdog check --root machine"), "ok:")
    reader.run("wattchdog ledger import")
    reader.run("wattchdog check", "condemn:", "wrong answers under load", status=1)

    reader.write(
        "ticket.txt",
        "uuid, remapped_rows.pending, remapped_rows.failure\n"
        "GPU-1b2c3d4e-5f60-7182-93a4-b5c6d7e8f902, No, Yes\n",
    )
    reader.run("wattchdog check --from", "condemn:", "remap", status=1)


def mount_release(reader: Reader) -> None:
    """Writes the files that the service's pod would have into the folder `pod`."""
    files = json.loads(reader.shell("kubectl -n wattchdog get configmap wattchdog -o json"))
    for name, text in files["data"].items():
        reader.write(f"pod/{name}", text.replace("/etc/wattchdog-tls/", ""))
    secret = json.loads(reader.shell("kubectl -n wattchdog get secret wattchdog-tls -o json"))
    for name, text in secret["data"].items():
        reader.write(f"pod/{name}", base64.b64decode(text).decode(), 0o600)


def start_service(reader: Reader) -> Running:
    """Runs the service with the release's config, and only the rights of its service account."""
    mount_release(reader)
    kubeconfig = json.loads(reader.shell("kubectl config view -o json"))
    token = reader.shell("kubectl -n wattchdog create token wattchdog").strip()
    kubeconfig["users"][0]["user"] = {"token": token}
    reader.write("pod/kubeconfig", json.dumps(kubeconfig), 0o600)
    return reader.spawn("wattchdog run --config pod/config.toml", KUBECONFIG="pod/kubeconfig")


def start_agent(reader: Reader) -> Running:
    """Runs the agent with the token of the pod that the DaemonSet has put on the node."""
    find = "kubectl -n wattchdog get pods --field-selector spec.nodeName=gpu-17 -o name"
    find += " -l app.kubernetes.io/component=agent"
    eventually(lambda: require(reader.shell(find), "pod/"))
    pod = reader.shell(find).strip().removeprefix("pod/")
    reader.shell(
        "kubectl -n wattchdog create token wattchdog-agent --audience wattchdog"
        f" --bound-object-kind Pod --bound-object-name {pod} > agent-token"
    )
    return reader.spawn(
        f"wattchdog agent https://127.0.0.1:{reader.values['agents']} --node gpu-17"
        " --token-file agent-token --ca-file pod/ca.crt --root machine"
    )


def fleet(reader: Reader) -> None:
    install_gpus(reader)
    reader.provide("helm", "kubectl")
    reader.env["KUBECONFIG"] = f"{os.environ['WATTCHDOG_TEST_CLUSTER']}/admin.conf"
    reader.values["agents"] = free_port()
    labels = {"guide": "fleet", "kubernetes.io/os": "linux", "nvidia.com/gpu.present": "true"}
    resources = {"cpu": "8", "memory": "64Gi", "pods": "10", "nvidia.com/gpu": "8"}
    node = {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": "gpu-17", "labels": labels},
        "status": {"capacity": resources, "conditions": [{"type": "Ready", "status": "True"}]},
    }
    reader.write("node.json", json.dumps(node))
    reader.shell("kubectl create -f node.json")

    def wait_for_taint(is_tainted: bool) -> None:
        def look() -> None:
            taints = reader.shell("kubectl get node gpu-17 -o 'jsonpath={.spec.taints}'")
            if ("health-check-NotStarted" in taints) != is_tainted:
                raise Failure(f"the node's taints are {taints or 'none'}")

        eventually(look)

    reader.run("helm install", "only reports")
    service = start_service(reader)
    agent = start_agent(reader)
    reader.run("wattchdog status", "1 would admit", retry=True)
    reader.run("wattchdog explain", "gpu-17", "would")

    reader.run("helm upgrade", "takes the taint off")
    agent.stop()
    service.stop()
    service = start_service(reader)
    start_agent(reader)
    eventually(lambda: require(reader.shell("wattchdog status"), "1 admitted"))
    reader.run("gate hold", "gpu-17")
    wait_for_taint(True)
    reader.run("gate retest", "gpu-17")
    wait_for_taint(False)
    reader.run("kubectl describe node", "GPUsHealthy True", retry=True)
    reader.run("wattchdog disarm", "Disarmed", "driver rollout")

    # This config names an Alertmanager that is not ours, so it is validated and not run.
    service.stop()
    reader.run("helm upgrade", "upgraded")
    mount_release(reader)
    require(reader.read("pod/config.toml"), "burn.yaml", "delete-node", "alertmanager")
    require(reader.shell("wattchdog validate pod/config.toml"), "valid")
    reader.shell("helm uninstall wattchdog -n wattchdog && kubectl delete node gpu-17")


GUIDES = {"serve": serve, "pay": pay, "rent": rent, "fleet": fleet}


def main() -> None:
    binary, name = sys.argv[1:]
    page = f"docs/guides/{name}.md"
    if name not in GUIDES:
        sys.exit(f"{page} has no test in tests/guides/guides.py")
    with tempfile.TemporaryDirectory() as folder:
        reader = Reader(Path(binary), ROOT / page, Path(folder))
        try:
            GUIDES[name](reader)
            reader.finish()
        except Failure as failure:
            for running in reader.started:
                print(f"{running.process.args!r}:\n{running.log.read_text()[-2000:]}")
            sys.exit(f"{page}: {failure}")
        finally:
            reader.close()
    print(f"{page}: every command ran")


if __name__ == "__main__":
    main()
