#!/bin/sh
# Waits for start.sh, which runs beside the first lifecycle commands, and repeats its complaint.
# With --warnings, it repeats those too.
set -u

# shellcheck source=deploy/devcontainer/fwctl/outcome.sh
. /usr/local/share/fwctl/outcome.sh

tenths=600
until [ -e "$OUTCOME" ]; do
    if [ $((tenths -= 1)) -eq 0 ]; then
        echo "fwctl: THE NETWORK MAY BE OPEN: the Feature's entry point has not finished" >&2
        exit 1
    fi
    sleep 0.1
done
[ "${1:-}" != --warnings ] || [ ! -e "$WARNINGS" ] || cat "$WARNINGS" >&2
cat "$OUTCOME" >&2
[ ! -s "$OUTCOME" ]
