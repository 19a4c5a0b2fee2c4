#!/bin/sh
# Fences the container as it starts. It exits 0 if the network is fenced, with the policy or with an
# empty one. Otherwise the container stops.
set -uf
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

SHARE=/usr/local/share/fwctl
POLICIES=/etc/fwctl/devcontainer
LOG=/var/log/fwctl/audit.jsonl

# shellcheck source=deploy/devcontainer/fwctl/outcome.sh
. "$SHARE/outcome.sh"

# The container's HOME and XDG variables may lead to folders that its user can write.
up() {
    env -i PATH="$PATH" fwctl up --log "$LOG" "$@"
}

up_with_policy() {
    cd "$POLICIES" || return
    # To BusyBox's `test -w`, root can write anything.
    if touch -c . 2>/dev/null; then
        echo "fwctl: $POLICIES is writable; mount .devcontainer read-only"
        return 1
    fi
    # shellcheck disable=SC2046
    set -- $(cat "$SHARE/flags")
    if [ -e fwctl.yaml ] || [ -L fwctl.yaml ]; then
        set -- --policy "$POLICIES/fwctl.yaml" "$@"
    fi
    up --watch "$@"
}

publish() {
    printf %s "$1" >"$OUTCOME.new" && chmod 644 "$OUTCOME.new" && mv "$OUTCOME.new" "$OUTCOME"
}

rm -rf "$OUTCOMES" && mkdir -m 755 "$OUTCOMES" && mkdir -p "${LOG%/*}" || exit

if said=$(up_with_policy 2>&1); then
    printf '%s\n' "$said" >&2
    publish ""
    exit
fi
printf '%s\n' "$said" >&2

# A refused policy changes nothing, which here would leave the network open.
if ! up --closed; then
    echo "fwctl: the network cannot be fenced, so the container stops" >&2
    exit 1
fi
publish "$said
fwctl: the network is closed; mend the fault above and restart the container
"
