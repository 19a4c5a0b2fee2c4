#!/bin/sh
# Ends the gate and waits for it to seal the log. Unlike `fwctl down`, this leaves the network closed.
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

for pid in $(env -i PATH="$PATH" fwctl status --json | grep -o '"pid": *[0-9]*' | tr -dc '0-9\n'); do
    kill "$pid"
    # A process that has ended, reaped or not, has no command line.
    while grep -qs . "/proc/$pid/cmdline"; do sleep 0.1; done
done
