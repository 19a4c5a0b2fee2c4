#!/bin/sh
# Installs the Feature while the image is built. ALLOW and USE hold its options.
set -euf
cd "$(dirname "$0")"

SHARE=/usr/local/share/fwctl
LIBRARIES="ca-certificates libc-ares2 libevent-core-2.1-7 libjansson4 libmnl0 libnftnl11 libseccomp2
    libssl3 libyaml-0-2"

fail() {
    echo "fwctl: $*" >&2
    exit 1
}

build_from_source() (
    folder=$(mktemp -d)
    trap 'rm -rf "$folder"' EXIT
    tar -xzf source.tar.gz -C "$folder"
    # shellcheck source=scripts/packages.sh
    . "$folder/scripts/packages.sh"
    # shellcheck disable=SC2086
    install_missing $BUILD_PACKAGES
    cmake -S "$folder" -B "$folder/build"
    cmake --build "$folder/build" --parallel "$(nproc)"
    cmake --install "$folder/build" --strip
)

install_libraries() {
    command -v apt-get >/dev/null || fail "install this system's equivalents of: $LIBRARIES"
    apt-get update
    # shellcheck disable=SC2086
    DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $LIBRARIES
}

# flags NAME LIST: a line of --NAME=ITEM for each item.
flags() {
    for item in $(printf %s "$2" | tr , ' '); do
        printf '%s\n' "--$1=$item"
    done
}

case ${_CONTAINER_USER:-root} in
root | 0 | root:* | 0:*) ;;
*) fail "the container must start as root; in devcontainer.json, set \"containerUser\": \"root\"" \
    "and \"remoteUser\": \"$_CONTAINER_USER\"" ;;
esac

mkdir -p /usr/local/bin "$SHARE" /etc/profile.d
if [ -f fwctl ]; then
    install -m 755 fwctl /usr/local/bin/fwctl
elif [ -f source.tar.gz ]; then
    build_from_source
elif ! command -v fwctl >/dev/null; then
    fail "put a binary named fwctl, or source.tar.gz, in the Feature's folder"
fi
fwctl --version 2>/dev/null || { install_libraries && fwctl --version; }

install -m 755 start.sh wait.sh "$SHARE"
install -m 644 entry.sh outcome.sh "$SHARE"
{
    flags use "${USE:-}"
    flags allow "${ALLOW:-}"
} >"$SHARE/flags"

# Editors start a login shell, and so the user's own profile, before any lifecycle command.
echo "$SHARE/wait.sh || true" >/etc/profile.d/00-fwctl.sh
chmod 644 "$SHARE/flags" /etc/profile.d/00-fwctl.sh
