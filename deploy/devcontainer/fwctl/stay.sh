#!/bin/sh
# stay.sh [COMMAND...]: runs the container's command, or idles, and has the log sealed at the end.
SEAL=/usr/local/share/fwctl/seal.sh

if [ $# -eq 0 ]; then
    trap '$SEAL; exit 0' TERM INT
    while sleep 1 & wait $!; do :; done
    exit
fi

"$@" &
command=$!
# Docker kills a container 10 s after it was asked to stop.
trap 'kill "$command"; { sleep 5; $SEAL; } &' TERM INT QUIT
trap 'kill -HUP "$command"' HUP
while wait "$command"; status=$?; kill -0 "$command" 2>/dev/null; do :; done
$SEAL
exit "$status"
