# shellcheck shell=sh disable=SC2034
# The Debian packages that fwctl needs, and a way to install them. Other scripts source this file.

BUILD_PACKAGES="build-essential cmake pkg-config libevent-dev libc-ares-dev libssl-dev libnftnl-dev
    libmnl-dev libyaml-dev libseccomp-dev libjansson-dev"

LINT_PACKAGES="clang-format clang-tidy flake8 mypy shellcheck libcmocka-dev"

TEST_PACKAGES="libcmocka-dev python3-pytest python3-pytest-xdist python3-dnspython python3-psutil
    iproute2 nftables procps openssl ca-certificates unbound dnsmasq-base nginx fcgiwrap
    openssh-server openssh-client git curl bind9-dnsutils default-jdk-headless musl-tools"

as_root() {
    if [ "$(id -u)" -eq 0 ]; then
        "$@"
    else
        sudo "$@"
    fi
}

installed_packages() {
    dpkg-query --show --showformat '${db:Status-Status} ${Package}\n' | sed -n 's/^installed //p'
}

# Debian starts a server when it is installed, unless policy-rc.d exits with 101.
install_without_starting() (
    policy=/usr/sbin/policy-rc.d
    if [ -e "$policy" ]; then
        as_root mv "$policy" "$policy.fwctl" || exit
        trap 'as_root mv "$policy.fwctl" "$policy"' EXIT
    else
        trap 'as_root rm -f "$policy"' EXIT
    fi
    trap 'exit 1' HUP INT TERM
    printf '#!/bin/sh\nexit 101\n' | as_root install -m 755 /dev/stdin "$policy" &&
        as_root env DEBIAN_FRONTEND=noninteractive \
            apt-get install -qq --no-install-recommends "$@" </dev/null
)

# The lab starts servers of its own, so those of these packages need not start at boot either.
disable_services() {
    command -v systemctl >/dev/null || return 0
    dpkg-query --listfiles "$@" | sed -n 's|.*/systemd/system/\([^/@]*\.service\)$|\1|p' |
        while read -r service; do
            as_root systemctl --quiet disable "$service" || true
        done
}

# install_missing PACKAGE...: installs those that are absent. Writes only to standard error.
install_missing() (
    before=$(installed_packages)
    missing=$(printf '%s\n' "$@" | sort -u | grep -vxF "$before") || exit 0
    # shellcheck disable=SC2086
    set -- $missing
    if ! command -v apt-get >/dev/null; then
        echo "there is no apt-get; install this system's equivalents of: $*"
        exit 1
    fi
    echo "installing $*"
    as_root apt-get update -qq || echo "cannot update the package lists; trying the old ones"
    install_without_starting "$@" || exit
    # shellcheck disable=SC2046
    disable_services $(installed_packages | grep -vxF "$before")
) >&2
