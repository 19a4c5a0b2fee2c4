# shellcheck shell=sh disable=SC2034
# Where start.sh leaves its outcome for wait.sh: an empty file, or the reason for a failure.
# /run outlives a restart of the container, so the name holds the time at which pid 1 started.
OUTCOMES=/run/fwctl-feature
OUTCOME=$OUTCOMES/$(sed 's/.*) //' /proc/1/stat | cut -d ' ' -f 20)
