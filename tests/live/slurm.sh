#!/usr/bin/env bash
# Runs a command beside a real Slurm on loopback, with the nodes gpu1 to gpu10 and cpu1 to cpu5. Needs root.
#
# The command finds SLURM_CONF, and in WATTCHDOG_TEST_SLURM a folder. Slurm runs the executables that are put
# there as `health`, every two seconds, as `prolog`, and as `reboot`, which prints the node whose slurmd is to start anew.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"
(($#)) || die "usage: slurm.sh COMMAND..."
[[ -x /usr/sbin/slurmctld && -x /usr/sbin/slurmd ]] || apt_install munge slurmctld slurmd slurm-client
# It binds either every address, or that of the host's name.
[[ $(getent ahostsv4 "$(hostname)") == 127.* ]] || die "the host's name must resolve to loopback"

nodes=(gpu{1..10} cpu{1..5})
state=$(mktemp -d /var/tmp/wattchdog-slurm.XXXXXX)
export SLURM_CONF=$state/slurm.conf WATTCHDOG_TEST_SLURM=$state/hooks
stop_all() {
    local file
    for file in "$state"/*.pid; do kill -KILL "$(<"$file")" 2>/dev/null || true; done
    rm -rf "$state"
}
trap stop_all EXIT
all_idle() { [[ $(sinfo -h -p all -o '%D %t') == "${#nodes[@]} idle" ]]; }

pushd "$state" >/dev/null
chmod 755 .
mkdir hooks controller "${nodes[@]}"
for hook in health prolog; do
    # SLURM_CONF stands in for a real node's /etc/slurm.
    printf '#!/bin/sh\nexport SLURM_CONF=%s\n[ ! -x %s ] || exec %s\n' "$SLURM_CONF" "$state/hooks/$hook"{,} |
        install /dev/stdin "$hook"
done
# `slurmd -b` tells the controller that its node has booted.
install /dev/stdin reboot <<END
#!/bin/sh
export SLURM_CONF=$SLURM_CONF
cd $state
node=\$(hooks/reboot)
setsid -f sh -c 'kill -KILL \$(cat \$0.pid); sleep 1; echo \$\$ >\$0.pid; exec /usr/sbin/slurmd -D -b -N \$0' "\$node" >>"\$node.log" 2>&1
END
cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=$(free_port)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$state/munge.sock
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/%n
SlurmctldPidFile=$state/controller/pid
SlurmdPidFile=$state/%n/pid
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
MpiDefault=none
MailProg=/bin/true
HealthCheckProgram=$state/health
HealthCheckInterval=2
Prolog=$state/prolog
RebootProgram=$state/reboot
GresTypes=gpu
$(for node in gpu{1..10}; do echo "NodeName=$node NodeAddr=127.0.0.1 Port=$(free_port) Gres=gpu:1"; done)
$(for node in cpu{1..5}; do echo "NodeName=$node NodeAddr=127.0.0.1 Port=$(free_port)"; done)
PartitionName=gpu Nodes=gpu[1-10] Default=YES
PartitionName=all Nodes=ALL
END
echo 'NodeName=gpu[1-10] Name=gpu File=/dev/null' >gres.conf
mungekey --create --keyfile munge.key
spawn munged munged --foreground --socket "$state/munge.sock" --key-file "$state/munge.key" \
    --pid-file "$state/munge.own" --seed-file "$state/munge.seed"
await munged munge --no-input --socket "$state/munge.sock"
spawn slurmctld slurmctld -D -c
await slurmctld grep -q 'Running as primary' slurmctld.log
for node in "${nodes[@]}"; do spawn "$node" slurmd -D -N "$node"; done
await gpu1 all_idle
popd >/dev/null
"$@"
