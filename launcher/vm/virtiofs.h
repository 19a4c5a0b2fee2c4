/* virtiofsd, which serves a guest's live paths in place of 9p. It runs beside the monitor. */
#pragma once

#include "launcher/vm/vm.h"

/*
 * Where the sandbox has a copy of the view as the guest may see it. virtiofsd resolves the links in
 * the path that it shares, so one through /proc/self/fd would give it our own root, with /proc.
 */
#define VIRTIOFS_VIEW "/sys"

/* Sets the vm's `virtiofsd`, or else its `why_9p`. The vm must have its kernel. */
bool virtiofs_find(struct vm *vm, struct error *error);

/* Changes to 9p, before the sandbox starts. `why` must last. */
void virtiofs_forgo(struct vm *vm, const char *why);

/* Returns a listening socket for virtiofsd, on which the monitor's `client` waits; or -1. */
int virtiofs_listen(int *client);

/* virtiofsd must inherit `listener`. */
bool virtiofs_arguments(int listener, struct strings *arguments);
