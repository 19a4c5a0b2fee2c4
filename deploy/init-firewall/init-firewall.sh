#!/bin/sh
# Fences this container's network. Run it as root at every start.
# It takes no arguments and no variables, since whoever may run it through sudo would choose them.
set -u
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

POLICY=/etc/fwctl/policy.yaml
LOG=/var/log/fwctl/audit.jsonl
TRUST=/usr/local/share/fwctl/trust.sh

# sudo itself sets SUDO_UID, which changes only what fwctl warns of.
up() {
    env -i PATH="$PATH" fwctl up --log "$LOG" --workload "${SUDO_UID:-0}" "$@"
}

if [ "$(id -u)" -ne 0 ]; then
    echo "$0: this needs root; run it with sudo" >&2
    exit 1
fi

mkdir -p "${LOG%/*}" /run/fwctl
chmod 711 /run/fwctl
if up --watch --policy "$POLICY" --share /run/fwctl; then
    [ ! -x "$TRUST" ] || exec "$TRUST" /run/fwctl/ca.pem
    [ ! -s /run/fwctl/ca.pem ] ||
        echo "$0: the image has no $TRUST, so add /run/fwctl/ca.pem to its trust store" >&2
    exit 0
fi

# A refused policy changes nothing, which at a container's start would leave the network open.
if up --closed; then
    echo "$0: the network is closed; mend the fault above and run this again" >&2
else
    echo "$0: THE NETWORK MAY BE OPEN; \`fwctl doctor\` says what is missing" >&2
fi
exit 1
