#!/usr/bin/env bash
# A real Kubernetes control plane and an AWS emulator, on loopback. kubelet.sh adds a node that runs pods.
#
#   cluster.sh run COMMAND...   runs the command beside them, and removes them afterwards
#   cluster.sh restart          from within that command: kills the API server, and starts it again
#   cluster.sh install          only installs the programs, which include helm and kubectl
#
# The command finds:
#   WATTCHDOG_TEST_CLUSTER   a folder with audit.log, admin.conf, and gate.conf, which has only the
#                            rights of examples/gate/rbac.yaml
#   WATTCHDOG_TEST_API       the API as plain HTTP, with an administrator's rights
#   WATTCHDOG_TEST_AWS       the emulator
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source-path=SCRIPTDIR
source "$here/lib.sh"
export PATH=$WATTCHDOG_LIVE/kubernetes/bin:$PATH

install_all() {
    conda_tools kubernetes kubernetes-{server,client,node}=1.34.3 etcd=3.4 kubernetes-helm=4.2
    python_tools moto 'moto[ec2,autoscaling]==5.2.7' flask flask-cors
    [[ -x /usr/bin/pdsh && -x /usr/bin/clush && -x /usr/bin/openssl ]] || apt_install pdsh clustershell openssl
}

answers() { curl -fsS --noproxy '*' --max-time 5 "$@"; }
admin() { kubectl --kubeconfig admin.conf --cache-dir cache "$@"; }

# certificate NAME SUBJECT [OPENSSL-FLAG...]
certificate() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 30 \
        -keyout "$1.key" -out "$1.crt" -subj "${@:2}" 2>>openssl.log
}

# kubeconfig NAME CREDENTIALS
kubeconfig() {
    cat >"$1.conf" <<END
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: $1}}]
clusters: [{name: test, cluster: {server: "https://127.0.0.1:$(<api.port)", certificate-authority: "$PWD/ca.crt"}}]
users: [{name: $1, user: {$2}}]
END
}

start_api() {
    spawn api kube-apiserver --etcd-servers "$(<etcd.url)" --secure-port "$(<api.port)" \
        --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none \
        --service-cluster-ip-range 127.0.0.0/24 --authorization-mode Node,RBAC --allow-privileged \
        --tls-cert-file server.crt --tls-private-key-file server.key --client-ca-file ca.crt \
        --service-account-issuer https://127.0.0.1 \
        --service-account-key-file tokens.key --service-account-signing-key-file tokens.key \
        --kubelet-client-certificate admin.crt --kubelet-client-key admin.key \
        --feature-gates DRADeviceTaints=true --runtime-config resource.k8s.io/v1alpha3=true \
        --audit-policy-file audit.yaml --audit-log-path audit.log --audit-log-maxsize 10000
    await api answers --cacert ca.crt "https://127.0.0.1:$(<api.port)/readyz"
}

start_all() {
    local peer aws_port proxy_port signed=(-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE)
    aws_port=$(free_port)
    spawn moto "$WATTCHDOG_LIVE/moto/bin/moto_server" -H 127.0.0.1 -p "$aws_port"
    certificate ca /CN=test-ca
    certificate server /CN=server "${signed[@]}" -addext subjectAltName=IP:127.0.0.1
    certificate admin /O=system:masters/CN=admin "${signed[@]}"
    certificate kubelet /O=system:nodes/CN=system:node:real "${signed[@]}"
    openssl genrsa -out tokens.key 2048 2>>openssl.log
    printf '%s\n' 'apiVersion: audit.k8s.io/v1' 'kind: Policy' 'omitStages: [RequestReceived]' \
        'rules: [{level: Metadata, userGroups: ["system:serviceaccounts"]}]' >audit.yaml

    echo "http://127.0.0.1:$(free_port)" >etcd.url
    peer=http://127.0.0.1:$(free_port)
    spawn etcd etcd --data-dir etcd --listen-client-urls "$(<etcd.url)" --advertise-client-urls "$(<etcd.url)" \
        --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer" --initial-cluster "default=$peer"
    await etcd answers "$(<etcd.url)/health"
    free_port >api.port
    start_api
    kubeconfig admin "client-certificate: $PWD/admin.crt, client-key: $PWD/admin.key"
    kubeconfig kubelet "client-certificate: $PWD/kubelet.crt, client-key: $PWD/kubelet.key"
    spawn scheduler kube-scheduler --kubeconfig admin.conf --secure-port 0 --leader-elect=false \
        --feature-gates DRADeviceTaints=true
    # It lifts the not-ready taint from new Nodes, which races with the gate as in a real cluster.
    spawn controllers kube-controller-manager --kubeconfig admin.conf --secure-port 0 --leader-elect=false \
        --root-ca-file ca.crt --service-account-private-key-file tokens.key --flex-volume-plugin-dir flex \
        --node-monitor-grace-period 8760h --controllers '*,-ttl' --kube-api-qps 1000 --kube-api-burst 1000
    await controllers admin get serviceaccount/default
    admin apply -f "$here/../../examples/gate/rbac.yaml" >/dev/null
    kubeconfig gate "token: $(admin -n kube-system create token wattchdog --duration 12h)"

    proxy_port=$(free_port)
    spawn proxy kubectl --kubeconfig admin.conf proxy --port "$proxy_port"
    export WATTCHDOG_TEST_API=http://127.0.0.1:$proxy_port WATTCHDOG_TEST_AWS=http://127.0.0.1:$aws_port
    await proxy answers "$WATTCHDOG_TEST_API/readyz"
    await moto answers "$WATTCHDOG_TEST_AWS/moto-api/data.json"
}

stop_all() {
    local file
    for file in "$WATTCHDOG_TEST_CLUSTER"/*.pid; do kill -KILL "$(<"$file")" 2>/dev/null || true; done
    if [[ -d $WATTCHDOG_TEST_CLUSTER/node ]]; then "$here/kubelet.sh" tidy; fi
    rm -rf "$WATTCHDOG_TEST_CLUSTER"
}

case ${1:-} in
run)
    install_all
    WATTCHDOG_TEST_CLUSTER=$(mktemp -d /var/tmp/wattchdog-cluster.XXXXXX)
    export WATTCHDOG_TEST_CLUSTER
    trap stop_all EXIT
    pushd "$WATTCHDOG_TEST_CLUSTER" >/dev/null
    start_all
    popd >/dev/null
    "${@:2}"
    ;;
restart)
    cd "$WATTCHDOG_TEST_CLUSTER"
    kill -KILL "$(<api.pid)"
    sleep 2
    start_api
    ;;
install) install_all ;;
*) die "usage: cluster.sh run COMMAND... | restart | install" ;;
esac
