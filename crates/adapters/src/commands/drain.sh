# Reads the output of what a restore or another command has left running, until the last writer has gone.
# Standard input gives the name of a log file, or just ends. Standard output is the pipe to read.
# shellcheck shell=sh
trap '' HUP INT TERM
IFS= read -r log
exec <&1 >/dev/null

# A round is at most 1 MiB, and a log of more than 1 MiB is cut to its end.
round() { dd bs=4096 count=256; }
cut_to_end() {
    end=$(tail -c 65536 "$log")
    printf '%s\n' "$end" >"$log"
}
while [ -f "$log" ] && [ ! -L "$log" ]; do
    if [ "$(wc -c <"$log")" -gt 1048576 ]; then
        cut_to_end
    fi
    # A round that the disk does not take is dropped, so that the writer never waits.
    summary=$(round 2>&1 >>"$log") || summary=$(round 2>&1 >/dev/null) || break
    case $summary in "0+0 "*) break ;; esac
done
# The end says why the server has gone.
if [ -f "$log" ] && [ ! -L "$log" ]; then
    cut_to_end
fi
cat || while read -r _; do :; done
