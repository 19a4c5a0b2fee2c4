#!/bin/sh
# Installs the Feature while the image is built. GATE, ALLOW and USE hold its options.
set -euf
cd "$(dirname "$0")"

SHARE=/usr/local/share/fwctl
# The static program needs none of these. `fwctl init --devcontainer` may have copied another.
LIBRARIES="ca-certificates libc-ares2 libevent-core-2.1-7 libjansson4 libmnl0 libnftnl11
    libnghttp2-14 libseccomp2 libssl3 libyaml-0-2 zlib1g"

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
    command -v apt-get >/dev/null ||
        fail "this fwctl does not run in the image; put the static one in the Feature's folder"
    apt-get update
    # shellcheck disable=SC2086
    DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $LIBRARIES
}

# put MODE FOLDER FILE...: BusyBox may have no `install`.
put() {
    mode=$1 folder=$2
    shift 2
    for file; do
        cp -f "$file" "$folder" && chmod "$mode" "$folder/$file" || return
    done
}

# flags NAME LIST: a line of --NAME=ITEM for each item.
flags() {
    for item in $(printf %s "$2" | tr , ' '); do
        printf '%s\n' "--$1=$item"
    done
}

install_program() {
    if [ -f fwctl ]; then
        put 755 /usr/local/bin fwctl
    elif [ -f source.tar.gz ]; then
        build_from_source
    elif ! command -v fwctl >/dev/null; then
        fail "put the static program, named fwctl, or source.tar.gz, in the Feature's folder"
    fi
    fwctl --version 2>/dev/null || { install_libraries && fwctl --version; }
}

case ${_CONTAINER_USER:-root} in
root | 0 | root:* | 0:*) ;;
*) fail "the container must start as root; in devcontainer.json, set \"containerUser\": \"root\"" \
    "and \"remoteUser\": \"$_CONTAINER_USER\"" ;;
esac

mkdir -p /usr/local/bin "$SHARE" /etc/profile.d
case ${GATE:=container} in
container)
    install_program
    {
        flags use "${USE:-}"
        flags allow "${ALLOW:-}"
    } >"$SHARE/flags"
    echo "${_REMOTE_USER:-root}" >"$SHARE/user"
    chmod 644 "$SHARE/flags" "$SHARE/user"
    put 755 "$SHARE" seal.sh stay.sh
    # A place to mount keys; and the volume, where root's own `fwctl log` and `verify` look.
    mkdir -p /etc/fwctl/secrets /var/log/fwctl /root/.local/state
    chmod 700 /etc/fwctl/secrets /var/log/fwctl
    [ -e /root/.local/state/fwctl ] || ln -s /var/log/fwctl /root/.local/state/fwctl
    ;;
host)
    [ -z "${ALLOW:-}${USE:-}" ] ||
        fail "with \"gate\": \"host\" the policy is the project's fwctl.yaml; move the options" \
            "\"allow\" and \"use\" there"
    ;;
*) fail "the option \"gate\" is \"host\" or \"container\", not \"$GATE\"" ;;
esac

put 755 "$SHARE" "start-$GATE.sh" trust.sh wait.sh
put 644 "$SHARE" entry.sh outcome.sh profile.sh
ln -sf "start-$GATE.sh" "$SHARE/start.sh"

ln -sf "$SHARE/profile.sh" /etc/profile.d/00-fwctl.sh
# Debian's zsh does not read /etc/profile.
[ ! -f /etc/zsh/zprofile ] || echo ". $SHARE/profile.sh" >>/etc/zsh/zprofile
