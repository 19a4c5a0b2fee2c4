#!/bin/sh
# Connects the container to the gate on the host. It exits 0 if that gate is the only way out, or
# if there is none. Otherwise the container stops.
set -u
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

SHARE=/usr/local/share/fwctl
HOST=/run/fwctl-host

# shellcheck source=deploy/devcontainer/fwctl/outcome.sh
. "$SHARE/outcome.sh"

connect() {
    if [ ! -x "$HOST/fwctl" ]; then
        echo "fwctl: $HOST is not mounted; \`fwctl init --devcontainer\` on the host adds that"
        return 1
    fi
    env -i PATH="$PATH" "$HOST/fwctl" up --connect "$HOST/socket"
}

finish() {
    publish_success "$(printf '%s\n' "$said" && "$SHARE/trust.sh" "$HOST/ca.pem" 2>&1)"
}

# The kernel gives every namespace some tunnels, which are down. Bit 0 is IFF_UP.
has_network() {
    for flags in /sys/class/net/*/flags; do
        [ "$flags" != /sys/class/net/lo/flags ] || continue
        bits=$(cat "$flags") && [ $((bits & 1)) -eq 0 ] || return 0
    done
    return 1
}

rm -rf "$OUTCOMES" && mkdir -m 755 "$OUTCOMES" || exit

# With no network, Docker leaves the container's own name out, and sudo looks that up.
name=$(uname -n)
grep -qwF "$name" /etc/hosts || printf '127.0.1.1\t%s\n' "$name" >>/etc/hosts

if said=$(connect 2>&1); then
    finish
    exit
fi
if has_network; then
    printf '%s\n' "$said" "fwctl: the container has a network of its own, so it stops; put \
\"--network=none\" in the \"runArgs\" of devcontainer.json, and rebuild" >&2
    exit 1
fi
publish "$said
fwctl: the network is closed until the gate answers; on the host, in the project's folder, run: \
fwctl up --devcontainer
"
cat "$OUTCOME" >&2

# An editor that finds the container running starts the gate, but not this script again.
{
    until said=$(connect 2>&1); do sleep 2; done
    finish
} &
