#!/usr/bin/env bash
# A real kubelet and containerd, for a command that cluster.sh runs. Needs root.
#
#   kubelet.sh start BINARY   makes the Node "real" run pods. It has the images shell:test, which is busybox,
#                             and wattchdog:test, which is deploy/Containerfile with BINARY
#   kubelet.sh tidy           for cluster.sh, once it has killed them
#
# Only a pod with hostNetwork can reach anything, and no registry's name resolves.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"
here=$(cd "$(dirname "$0")" && pwd)
cluster=$WATTCHDOG_TEST_CLUSTER

admin() { kubectl --kubeconfig "$cluster/admin.conf" --cache-dir "$cluster/cache" "$@"; }

# load NAME FOLDER ENTRYPOINT-AS-JSON
load() {
    tar -C "$2" -cf layer.tar .
    cat >config.json <<END
{"os": "linux", "architecture": "$(dpkg --print-architecture)",
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <layer.tar | cut -c-64)"]},
 "config": {"Env": ["PATH=/bin"], "Entrypoint": $3}}
END
    echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$1\"], \"Layers\": [\"layer.tar\"]}]" >manifest.json
    tar -c layer.tar config.json manifest.json |
        ctr --address containerd.sock --namespace k8s.io images import - >/dev/null
}

configure() {
    cat >containerd.toml <<END
version = 2
root = "$PWD/root"
state = "$PWD/state"
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc.address = "$PWD/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "pause:test"
restrict_oom_score_adj = true
cni = {bin_dir = "$PWD/cni", conf_dir = "$PWD/cni"}
END
    echo '{"cniVersion": "0.3.1", "name": "none", "type": "loopback"}' >cni/none.conf
    install /dev/stdin cni/loopback <<'END'
#!/bin/sh
echo '{"cniVersion": "0.3.1", "interfaces": [{"name": "eth0"}], "ips": [{"version": "4", "address": "127.0.0.1/8", "interface": 0}]}'
END
    cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: 127.0.0.1
port: $(free_port)
healthzPort: 0
authentication: {x509: {clientCAFile: "$cluster/ca.crt"}}
containerRuntimeEndpoint: "unix://$PWD/containerd.sock"
volumePluginDir: "$PWD/flex"
resolvConf: ""
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
oomScoreAdj: 0
makeIPTablesUtilChains: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi}
END
    # In namespaces of its own, one kill ends every pod and mount, and the kubelet tunes copies of the sysctls.
    echo 'hosts: files' >nsswitch.conf
    cat >init <<'END'
mount --make-rshared /
for folder in /run /var/log /var/lib/kubelet; do mount -t tmpfs tmpfs "$folder"; done
for key in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}; do
    cat "/proc/sys/$key" >"/run/${key##*/}"
    mount --bind "/run/${key##*/}" "/proc/sys/$key"
done
mount --bind nsswitch.conf /etc/nsswitch.conf
containerd --config containerd.toml &
until [ -e go ]; do sleep 0.1; done
kubelet --config kubelet.yaml --kubeconfig ../kubelet.conf --root-dir "$PWD/kubelet" --cert-dir pki \
    --hostname-override real --cloud-provider external &
wait -n
END
}

is_ready() { [[ $(admin get node real -o 'jsonpath={.status.conditions[*].reason}') == *KubeletReady* ]]; }

start() {
    [[ -x /usr/bin/containerd && -x /usr/sbin/runc && -x /bin/busybox ]] || apt_install containerd runc busybox-static
    mkdir -p /var/lib/kubelet "$cluster"/node/{cni,image/{bin,tmp}}
    cd "$cluster/node"
    configure
    spawn ../node env -i PATH="$PATH" unshare --mount --pid --mount-proc --kill-child bash -e init
    await ../node test -S containerd.sock
    cp /bin/busybox image/bin/
    chroot image /bin/busybox --install -s /bin
    load pause:test image '["sleep", "inf"]'
    load shell:test image '[]'
    "$here/image.sh" "$1" wattchdog.tar
    ctr --address containerd.sock --namespace k8s.io images import wattchdog.tar >/dev/null

    # Pods read the API's address from this Service, and no kube-proxy runs to translate its port.
    admin patch service kubernetes --type json \
        -p "[{\"op\": \"replace\", \"path\": \"/spec/ports/0/port\", \"value\": $(<../api.port)}]" >/dev/null
    admin create -f - >/dev/null <<END
{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "real"},
 "status": {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}}
END
    touch go
    await ../node is_ready
    admin patch node real --subresource status \
        -p '{"status": {"capacity": {"nvidia.com/gpu": "8"}, "allocatable": {"nvidia.com/gpu": "8"}}}' >/dev/null
}

case ${1:-} in
start) [[ -d $cluster/node ]] || start "$2" ;;
tidy)
    sleep 1
    for task in "$cluster"/node/state/io.containerd.runtime.v2.task/k8s.io/*/; do
        rmdir /sys/fs/cgroup/{,*/}k8s.io/"$(basename "$task")" 2>/dev/null || true
    done
    ;;
*) die "usage: kubelet.sh start BINARY | tidy" ;;
esac
