# shellcheck shell=sh
# Sourced by the container's first shell, which goes on to run `exec "$@"`, or idles if that is empty.

/usr/local/share/fwctl/start.sh || exit

# Idling needs no capability, and `fwctl doctor` would report those of this shell.
if [ $# -eq 0 ] && setpriv --bounding-set=-all --inh-caps=-all true 2>/dev/null; then
    set -- setpriv --bounding-set=-all --inh-caps=-all \
        sh -c 'trap "exit 0" TERM; while sleep 1 & wait $!; do :; done'
fi
