# shellcheck shell=sh
# Sourced by the container's first shell, which goes on to run `exec "$@"`, or idles if that is empty.

/usr/local/share/fwctl/start.sh "$@" || exit

# With the gate inside, the end of this process would kill it before it has sealed the log.
if [ -e /usr/local/share/fwctl/stay.sh ]; then
    trap '/usr/local/share/fwctl/seal.sh; exit 0' TERM
    case ${1:-} in
    init | */init | */systemd) ;; # It has to be pid 1, and gives every process time to end.
    *) set -- /usr/local/share/fwctl/stay.sh "$@" ;;
    esac
    # Idling needs no capability, and `fwctl status` would report those of this shell.
    if [ "$*" = /usr/local/share/fwctl/stay.sh ] &&
        setpriv --bounding-set=-all --inh-caps=-all true 2>/dev/null; then
        set -- setpriv --bounding-set=-all --inh-caps=-all "$@"
    fi
fi
