# shellcheck shell=sh
# For login shells. Editors start one before any lifecycle command, and pass its variables on.

/usr/local/share/fwctl/wait.sh || true

# With the gate inside, these are known only once it runs. The user's own bundles are kept.
if [ -r /run/fwctl/env ]; then
    while IFS='=' read -r fwctl_name fwctl_value; do
        case $fwctl_value in
        */run/fwctl/*) eval "[ -z \"\${$fwctl_name:-}\" ]" || continue ;;
        esac
        export "$fwctl_name=$fwctl_value"
    done </run/fwctl/env
    unset fwctl_name fwctl_value
fi
