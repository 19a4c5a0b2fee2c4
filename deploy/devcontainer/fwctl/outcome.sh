# shellcheck shell=sh disable=SC2034
# Where start.sh leaves its outcome for wait.sh: an empty file, or the reason for a failure.
# /run outlives a restart of the container, so the name holds the time at which pid 1 started.
OUTCOMES=/run/fwctl-feature
OUTCOME=$OUTCOMES/$(sed 's/.*) //' /proc/1/stat | cut -d ' ' -f 20)
WARNINGS=$OUTCOMES/warnings

publish() {
    printf %s "$1" >"$OUTCOME.new" && chmod 644 "$OUTCOME.new" && mv "$OUTCOME.new" "$OUTCOME"
}

# publish_success TEXT: TEXT is what the start said, of which wait.sh repeats the warnings.
publish_success() {
    printf '%s\n' "$1" >&2
    printf '%s\n' "$1" | grep '^fwctl: warning: ' >"$WARNINGS"
    chmod 644 "$WARNINGS" && publish ""
}
