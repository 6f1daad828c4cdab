# shellcheck shell=bash
# Shared by the scripts that install and start real servers.

# Downloads and logs; kept between runs.
export WATTCHDOG_LIVE=${WATTCHDOG_LIVE:-$HOME/.cache/wattchdog-live}
export AWS_EC2_METADATA_DISABLED=true
mkdir -p "$WATTCHDOG_LIVE"

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# apt_install PACKAGE...: installs from Debian, and lets no package start its service.
apt_install() (
    ((EUID == 0)) || die "install these packages first, or run as root: $*"
    if [[ ! -e /usr/sbin/policy-rc.d ]]; then
        trap 'rm -f /usr/sbin/policy-rc.d' EXIT
        printf '#!/bin/sh\nexit 101\n' | install /dev/stdin /usr/sbin/policy-rc.d
    fi
    apt-get -qq update || echo "apt-get update failed: using the lists at hand" >&2
    DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 \
        install --no-install-recommends "$@" >/dev/null
)

# python_tools FOLDER REQUIREMENT...: a virtual environment under $WATTCHDOG_LIVE, built once.
python_tools() {
    local folder=$WATTCHDOG_LIVE/$1
    shift
    [[ $(cat "$folder/.done" 2>/dev/null) != "$*" ]] || return 0
    python3 -m venv --clear "$folder"
    "$folder/bin/python" -m pip install -q --disable-pip-version-check "$@"
    echo "$*" >"$folder/.done"
}

# conda_tools FOLDER PACKAGE...: a conda-forge environment under $WATTCHDOG_LIVE, built once.
conda_tools() {
    local folder=$WATTCHDOG_LIVE/$1
    shift
    [[ $(cat "$folder/.done" 2>/dev/null) != "$*" ]] || return 0
    rm -rf "$folder"
    micromamba create -y -q -r "$WATTCHDOG_LIVE/mamba" -p "$folder" -c conda-forge "$@"
    echo "$*" >"$folder/.done"
}

free_port() {
    python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'
}

# spawn NAME COMMAND...: leaves NAME.log and NAME.pid in the current folder.
spawn() {
    setsid "${@:2}" </dev/null >>"$1.log" 2>&1 &
    echo $! >"$1.pid"
    disown
}

# await NAME COMMAND...
await() {
    local deadline=$((SECONDS + 120))
    until "${@:2}" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || die "$1 did not come up: $(tail -n 5 "$1.log")"
        sleep 0.1
    done
}
