# shellcheck shell=sh disable=SC2034
# The Debian packages that fwctl needs, and a way to install them. Other scripts source this file.

BUILD_PACKAGES="build-essential cmake pkg-config libevent-dev libc-ares-dev libssl-dev libnftnl-dev
    libmnl-dev libyaml-dev libseccomp-dev libjansson-dev libnghttp2-dev zlib1g-dev"

LINT_PACKAGES="clang clang-format clang-tidy flake8 mypy shellcheck libcmocka-dev"

# What the lab and the tests of the resolver and of inspection need, which also run on Debian 13.
LAB_PACKAGES="libcmocka-dev python3-pytest python3-pytest-xdist python3-dnspython python3-psutil
    mount iproute2 nftables procps openssl ca-certificates unbound dnsmasq-base nginx fcgiwrap
    openssh-server openssh-client git curl bind9-dnsutils musl-tools
    python3-jwt python3-cryptography python3-yaml busybox-static
    nghttp2-client nghttp2-server python3-h2 python3-grpcio python3-websockets python3-requests"

# What the tests with the marker `core` need, and what all of them need.
CORE_PACKAGES="$LAB_PACKAGES bubblewrap strace time squid haproxy socat mandoc less"
TEST_PACKAGES="$CORE_PACKAGES default-jdk-headless golang-go chromium gdb vim python3-venv systemd
    prometheus qemu-system-x86 cpio mmdebstrap qemu-user bash-completion zsh fish
    gh tmux rsync fakeroot sqlite3 postgresql gpg gpg-agent libnss-systemd python3-pip
    direnv python3-pymongo pre-commit git-lfs maven python3-setuptools python3-wheel e2fsprogs"
# Debian 12's usual cargo is too old for private registries, and Debian 13 has no other.
if grep -qs bookworm /etc/os-release; then
    TEST_PACKAGES="$TEST_PACKAGES cargo-web"
else
    TEST_PACKAGES="$TEST_PACKAGES cargo"
fi

# Node from elsewhere may conflict with Debian's package. The lab sees only system folders.
if [ ! -x /usr/bin/node ] && [ ! -x /usr/local/bin/node ]; then
    LINT_PACKAGES="$LINT_PACKAGES nodejs npm"
fi

FUZZ_PACKAGES="clang libclang-rt-dev"

BENCH_PACKAGES="haproxy nginx libnginx-mod-stream sniproxy squid unbound bubblewrap nghttp2-client
    socat ripgrep linux-perf python3-psutil iproute2 openssl curl git time jq
    fcgiwrap qemu-system-x86 busybox-static cpio"

CLAUDE_CODE=@anthropic-ai/claude-code@2.1.358
OTHER_AGENTS="@openai/codex@0.177.4 @google/gemini-cli@0.72.0 @github/copilot@1.0.102 opencode-ai@1.19.5"
DEVCONTAINER_CLI=@devcontainers/cli@0.87.0
HOOK_MANAGERS="husky@9.1.7 lefthook@2.3.3 lint-staged@15.5.2"
NODE_CLIENTS="pnpm@10.34.10 yarn@1.22.22"
PLAYWRIGHT=playwright-core@1.66.1
SANDBOX_RUNTIME=@anthropic-ai/sandbox-runtime@0.0.78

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

# The first of this machine's apt sources for its own release.
debian_mirror() (
    release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    # shellcheck disable=SC2016
    apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $release" |
        sed -n 1p
)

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

# Each of the following fills the new folder $1 with a tool for the tests.

# Unpacked and not installed, so that it meets no Docker of the system's, and starts no service.
fetch_docker() (
    cd "$1" || exit
    packages="docker.io containerd runc tini iptables"
    # Debian 13 split the client off.
    if apt-cache show docker-cli 2>/dev/null | grep -q .; then packages="$packages docker-cli"; fi
    # shellcheck disable=SC2086
    libraries=$(apt-get install --simulate --no-install-recommends $packages |
        awk '$1 == "Inst" && $2 ~ /^lib/ { print $2 }')
    # shellcheck disable=SC2086
    apt-get download -qq -o APT::Sandbox::User="$(id -un)" $packages $libraries || exit
    for package in *.deb; do
        dpkg -x "$package" . && rm "$package" || exit
    done
    ln -s xtables-nft-multi usr/sbin/iptables
)

# Unpacked too: installing it would change how this machine maps its users' ids.
fetch_podman() (
    cd "$1" || exit
    packages="podman conmon runc slirp4netns uidmap"
    # shellcheck disable=SC2086
    libraries=$(apt-get install --simulate --no-install-recommends $packages |
        awk '$1 == "Inst" && $2 ~ /^lib/ { print $2 }')
    # shellcheck disable=SC2086
    apt-get download -qq -o APT::Sandbox::User="$(id -un)" $packages $libraries \
        golang-github-containers-common || exit
    for package in *.deb; do
        dpkg -x "$package" . && rm "$package" || exit
    done
    chmod u-s usr/bin/new?idmap
)

fetch_actionlint() {
    command -v micromamba >/dev/null || { echo "actionlint needs micromamba on PATH"; return 1; }
    micromamba create --quiet --yes --prefix "$1/env" --override-channels --channel conda-forge \
        'actionlint>=1.7'
}

# For the lab's images. Unpacked, so that this machine gets no setuid program.
fetch_sudo() (
    cd "$1" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" sudo &&
        dpkg -x ./*.deb . && rm ./*.deb && chmod u-s usr/bin/sudo
)

# Debian 12 has only Compose 1.
fetch_compose() {
    command -v micromamba >/dev/null || { echo "Compose needs micromamba on PATH"; return 1; }
    micromamba create --quiet --yes --prefix "$1/env" --override-channels --channel conda-forge \
        'docker-compose>=2.24'
}

# The API server, its store and its client.
fetch_kubernetes() {
    command -v micromamba >/dev/null || { echo "Kubernetes needs micromamba on PATH"; return 1; }
    micromamba create --quiet --yes --prefix "$1/env" --override-channels --channel conda-forge \
        kubernetes-server=1.34 kubernetes-client etcd &&
        find "$1/env/bin" -type f ! -name etcd ! -name kube-apiserver ! -name kubectl -delete
}

# A kubelet with its controllers and scheduler, CNI plugins, and a Node that knows
# NODE_USE_ENV_PROXY. The container runtime is Docker's.
fetch_kubelet() (
    command -v micromamba >/dev/null || { echo "the kubelet needs micromamba on PATH"; return 1; }
    cd "$1" && micromamba create --quiet --yes --prefix "$1/env" --override-channels \
        --channel conda-forge kubernetes-server=1.34 'nodejs>=24' &&
        apt-get download -qq -o APT::Sandbox::User="$(id -un)" containernetworking-plugins &&
        dpkg -x ./*.deb . && rm ./*.deb
)

# The oldest C library that fwctl builds against.
fetch_glibc() {
    command -v micromamba >/dev/null || { echo "glibc 2.34 needs micromamba on PATH"; return 1; }
    micromamba create --quiet --yes --prefix "$1/env" --override-channels --channel conda-forge \
        "sysroot_linux-$(uname -m | sed s/x86_64/64/)=2.34"
}

fetch_mise() {
    command -v micromamba >/dev/null || { echo "mise needs micromamba on PATH"; return 1; }
    micromamba create --quiet --yes --prefix "$1/env" --override-channels --channel conda-forge \
        mise=2026.4.3
}

from_npm() {
    command -v npm >/dev/null || { echo "$2 needs npm on PATH"; return 1; }
    # shellcheck disable=SC2086
    npm install --prefix "$1" --silent --no-package-lock --no-audit --no-fund --ignore-scripts $2
}

fetch_agents() { from_npm "$1" "$OTHER_AGENTS"; }
fetch_claude() { from_npm "$1" "$CLAUDE_CODE"; }
fetch_devcontainer() { from_npm "$1" "$DEVCONTAINER_CLI"; }
fetch_hooks() { from_npm "$1" "$HOOK_MANAGERS"; }
fetch_playwright() { from_npm "$1" "$PLAYWRIGHT"; }
fetch_srt() { from_npm "$1" "$SANDBOX_RUNTIME"; }

# The TypeScript SDK's compiler, linter and frameworks, which its package.json pins.
fetch_typescript() {
    command -v npm >/dev/null || { echo "the TypeScript SDK needs npm on PATH"; return 1; }
    cp sdk/typescript/package.json "$1" && from_npm "$1" --include=dev
}

# The package clients that Debian 12 lacks, or has in versions too old for private registries.
fetch_clients() {
    command -v micromamba >/dev/null || { echo "the clients need micromamba on PATH"; return 1; }
    micromamba create --quiet --yes --prefix "$1/env" --override-channels --channel conda-forge \
        uv=0.12.21 bun=1.3.11 micromamba=2.9.0 && from_npm "$1" "$NODE_CLIENTS"
}

# Only this build of Squid can read a ClientHello, and installing it would remove the usual one.
fetch_squid() (
    cd "$1" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" squid-openssl &&
        dpkg -x ./*.deb . && rm ./*.deb
)

# unpack_from RELEASE FOLDER PACKAGES: from any Debian release, so apt gets a state of its own.
unpack_from() (
    release=$1 packages=$3
    mkdir -p "$2" && cd "$2" || exit
    keys=/usr/share/keyrings/debian-archive-keyring.gpg
    set -- apt-get -qq -o Dir::State="$PWD/apt" -o Dir::State::Lists="$PWD/apt/lists" \
        -o Dir::State::status=/dev/null -o Dir::Cache="$PWD/apt" -o Acquire::Languages=none \
        -o Dir::Etc::SourceList="$PWD/apt/sources.list" -o Dir::Etc::SourceParts=/dev/null \
        -o Acquire::Retries=3 -o APT::Sandbox::User="$(id -un)"
    # shellcheck disable=SC2086
    mkdir -p apt/lists/partial &&
        echo "deb [signed-by=$keys] $(debian_mirror) $release main" >apt/sources.list &&
        "$@" update --error-on=any && "$@" download $packages || exit
    for package in *.deb; do
        dpkg -x "$package" . && rm "$package" || exit
    done
    rm -r apt
)

# AppArmor 3 and 4, each with its release's C library, for a guest.
fetch_apparmor() {
    unpack_from bookworm "$1/bookworm" "apparmor libc6" &&
        unpack_from trixie "$1/trixie" "apparmor libc6"
}

# Debian 12's needs root.
fetch_virtiofsd() {
    unpack_from trixie "$1" "virtiofsd libc6 libcap-ng0 libgcc-s1 libseccomp2"
}

# fetch_missing FOLDER [TOOLS]: puts each tool that is absent in FOLDER/TOOL. Writes only to
# standard error.
fetch_missing() (
    status=0
    for tool in ${2:-docker compose devcontainer kubernetes claude agents hooks clients mise
        playwright sudo kubelet typescript podman actionlint apparmor virtiofsd}; do
        [ ! -d "$1/$tool" ] || continue
        echo "fetching $tool"
        draft=$1/$tool.new
        rm -rf "$draft"
        if ! { mkdir -p "$draft" && "fetch_$tool" "$draft" && mv "$draft" "$1/$tool"; }; then
            rm -rf "$draft"
            status=1
        fi
    done
    exit "$status"
) >&2
