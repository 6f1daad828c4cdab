#!/usr/bin/env bash
# Runs a command beside a real, empty PostgreSQL on loopback, and removes that afterwards.
# The command finds the server, without a database name, in WATTCHDOG_TEST_POSTGRES.
set -euo pipefail
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/lib.sh"
(($#)) || die "usage: postgres.sh COMMAND..."

newest() { printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1; }
[[ -x $(newest)/initdb ]] || apt_install postgresql
bin=$(newest)
port=$(free_port)
password=test-only-$RANDOM$RANDOM
state=$(mktemp -d /var/tmp/wattchdog-postgres.XXXXXX)
echo "$password" >"$state/password"

as_owner=()
if ((EUID == 0)); then # PostgreSQL refuses to run as root
    chown -R postgres: "$state"
    as_owner=(setpriv --reuid postgres --regid postgres --clear-groups)
fi
pg() { (cd "$state" && "${as_owner[@]}" "$bin/$1" -D data "${@:2}" >/dev/null); }

trap 'pg pg_ctl stop -m immediate || true; rm -rf "$state"' EXIT
pg initdb -U wattchdog --pwfile password -A scram-sha-256 -E UTF8 --locale C.UTF-8 --no-sync
pg pg_ctl start -w -l log -o "-h 127.0.0.1 -p $port -k '' -c max_connections=300"
WATTCHDOG_TEST_POSTGRES=postgres://wattchdog:$password@127.0.0.1:$port "$@"
