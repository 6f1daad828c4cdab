#!/usr/bin/env bash
# Hosts n1, n2 and so on, as network namespaces on one bridge, whose links tbf slows. Needs root.
#
#   network.sh run COUNT SLOW COMMAND...   runs the command beside them. SLOW has the numbers of the hosts at a third of the speed
#   network.sh on HOST COMMAND...          from within that command: what ssh would do
#
# All of it is in namespaces of its own, so nothing is left behind, and nothing else can be reached.
set -euo pipefail

add_host() {
    local name=n$1 rate=$2
    ip netns add "$name"
    ip link add "to-$name" type veth peer name eth0 netns "$name"
    ip link set "to-$name" master switch up
    ip -n "$name" address add "10.9.0.$1/24" dev eth0
    ip -n "$name" link set eth0 up
    ip -n "$name" link set lo up
    tc qdisc add dev "to-$name" root tbf rate "$rate" burst 16kb latency 2s
    tc -n "$name" qdisc add dev eth0 root tbf rate "$rate" burst 16kb latency 2s
    echo "10.9.0.$1 $name" >>/run/hosts
}

case ${1:-} in
run) exec unshare --net --mount --pid --mount-proc --kill-child "$0" inside "${@:2}" ;;
inside)
    mount -t tmpfs tmpfs /run
    echo '127.0.0.1 localhost' >/run/hosts
    mount --bind /run/hosts /etc/hosts
    ip link set lo up
    ip link add switch type bridge
    ip address add 10.9.0.254/24 dev switch
    ip link set switch up
    for number in $(seq "$2"); do
        if [[ " $3 " == *" $number "* ]]; then add_host "$number" 2mbit; else add_host "$number" 6mbit; fi
    done
    "${@:4}"
    ;;
on) exec ip netns exec "$2" unshare --uts sh -c "hostname $2; ${*:3}" ;;
*) exit 2 ;;
esac
