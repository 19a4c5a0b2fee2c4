#!/bin/sh
# trust.sh FILE: makes the image's trust store hold the authority in FILE, in the place of the last
# start's; or none, if FILE is empty or missing. It prints only the reason for a failure.
set -u

BEGIN="# fwctl: begin" END="# fwctl: end"

if [ -d /etc/pki/ca-trust/source/anchors ]; then
    anchor=/etc/pki/ca-trust/source/anchors/fwctl.crt update=update-ca-trust
    bundle=/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem
else
    anchor=/usr/local/share/ca-certificates/fwctl.crt update=update-ca-certificates
    bundle=/etc/ssl/certs/ca-certificates.crt
fi

# Slim images have the bundle, but not the program that makes it.
edit_bundle() {
    mkdir -p "${bundle%/*}" && touch "$bundle" || return
    {
        sed "/^$BEGIN/,/^$END/d" "$bundle" &&
            { [ ! -e "$anchor" ] || printf '%s\n' "$BEGIN" "$(cat "$anchor")" "$END"; }
    } >"$bundle.new" && mv "$bundle.new" "$bundle"
}

replace() {
    # Debian renews its hash links and Java's store only for a certificate that has no link yet.
    rm -f "$anchor" /etc/ssl/certs/fwctl.pem || return
    if [ -s "$1" ]; then
        mkdir -p "${anchor%/*}" && cat "$1" >"$anchor" || return
    fi
    if command -v "$update" >/dev/null; then "$update"; else edit_bundle; fi
}

umask 022
[ -s "$1" ] || [ -e "$anchor" ] || exit 0
said=$(replace "$1" 2>&1) && exit
printf '%s\n' "$said" \
    "fwctl: warning: cannot update $bundle, so only clients that are given $1 trust it" >&2
exit 1
