#!/bin/sh
# Fences the container as it starts. It exits 0 if the network is fenced, with the policy or with an
# empty one. Otherwise the container stops. Its arguments are the container's command, if it has one.
set -uf
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

SHARE=/usr/local/share/fwctl
POLICIES=/etc/fwctl/devcontainer
STATE=/var/log/fwctl

# shellcheck source=deploy/devcontainer/fwctl/outcome.sh
. "$SHARE/outcome.sh"

# The container's HOME and XDG variables may lead to folders that its user can write, so fwctl gets
# only those that $secrets names. No value goes on a command line, where any user could see it.
up() {
    others=$(tr '\n\0' ' \n' <"/proc/$$/environ" | cut -d = -f 1 | grep -vxF "$secrets" |
        sed 's/^/-u /')
    # shellcheck disable=SC2086
    env $others PATH="$PATH" XDG_STATE_HOME="${STATE%/*}" fwctl up --log "$STATE/audit.jsonl" \
        --workload "$(cat "$SHARE/user")" "$@"
}

up_with_policy() {
    cd "$POLICIES" || return
    # The Feature's mounts are read-only only if the tool hands their `source` to Docker as it is.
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
    secrets=$(env -i PATH="$PATH" fwctl check --effective "$@" 2>/dev/null |
        sed -n 's/^  - {env: "\([^"]*\)".*/\1/p')
    up --watch --share /run/fwctl "$@"
}

secrets=
rm -rf "$OUTCOMES" && mkdir -m 755 "$OUTCOMES" && chmod 700 "$STATE" || exit
mkdir -p /run/fwctl && chmod 711 /run/fwctl || exit

if said=$(up_with_policy 2>&1); then
    [ $# -eq 0 ] || said="$said
fwctl: warning: the container's command, $1, starts as root, which gets past the fence; have it \
change its user, or set \"overrideCommand\": true"
    publish_success "$(printf '%s\n' "$said" && "$SHARE/trust.sh" /run/fwctl/ca.pem 2>&1)"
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
