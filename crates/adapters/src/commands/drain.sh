# Reads the output of what a restore or another command has left running, until the last writer has gone.
# Standard input gives the name of a log file, or just ends. Standard output is the pipe to read.
# shellcheck shell=sh
trap '' HUP INT TERM
IFS= read -r log
exec <&1 >/dev/null

# A round is at most 1 MiB, and a log of more than 1 MiB is cut to its end.
round() { dd bs=4096 count=256; }
while [ -f "$log" ] && [ ! -L "$log" ]; do
    if [ "$(wc -c <"$log")" -gt 1048576 ]; then
        end=$(tail -c 65536 "$log")
        printf '%s\n' "$end" >"$log"
    fi
    # A round that the disk does not take is dropped, so that the writer never waits.
    summary=$(round 2>&1 >>"$log") || summary=$(round 2>&1 >/dev/null) || break
    case $summary in "0+0 "*) break ;; esac
done
[ -z "$log" ] || rm -f "$log"
cat || while read -r _; do :; done
