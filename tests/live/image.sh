#!/usr/bin/env bash
# usage: image.sh BINARY ARCHIVE
#
# Builds deploy/Containerfile around the binary with buildah, and saves it as wattchdog:test. Needs root.
# No registry is asked: the base is made of this machine's Debian packages.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source-path=SCRIPTDIR
source "$here/lib.sh"
command -v buildah >/dev/null || apt_install buildah

binary=$(realpath "$1") archive=$(realpath -m "$2") work=$(mktemp -d /var/tmp/wattchdog-image.XXXXXX)
trap 'rm -rf "$work"' EXIT
cd "$work"

# A store of its own, of plain folders, and RUN without a container runtime: both work inside a container.
printf '%s\n' '[storage]' 'driver = "vfs"' "graphroot = '$work/store'" "runroot = '$work/run'" >storage.conf
export CONTAINERS_STORAGE_CONF=$work/storage.conf BUILDAH_ISOLATION=chroot

# The programs of dash and coreutils, which debian:bookworm-slim also has, their libraries, and the certificates.
make_base() {
    local container root programs
    container=$(buildah from scratch)
    root=$(buildah mount "$container")
    mapfile -t programs < <(dpkg --listfiles dash coreutils | grep -E '^(/usr)?/s?bin/.')
    cp -P --parents -t "$root" "${programs[@]}"
    ldd "${programs[@]}" "$binary" | grep -oP '\s\K/\S+' | sort -u | xargs -n 1 cp -L --parents -t "$root"
    cp --parents -t "$root" /etc/ssl/certs/ca-certificates.crt
    [[ -e $root/bin/sh ]] || install -D /bin/dash "$root/bin/sh"
    install -d -m 1777 "$root/tmp"
    buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
    buildah commit --quiet --rm "$container" base >/dev/null
}

make_base
strip -o wattchdog "$binary"
"$here/../../deploy/package/image" wattchdog built --build-arg BASE=base --pull-never --quiet >/dev/null
rm -f "$archive"
buildah push --quiet built "docker-archive:$archive:wattchdog:test"
