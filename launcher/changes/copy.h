/* Copies real files into a sandbox's kept changes, and enters each in the base. */
#pragma once

#include "launcher/changes/kept.h"

enum copy_choice {
    COPY_WHOLE,
    COPY_EMPTY, /* a mount point takes its place */
    COPY_NOTHING,
};

struct copy {
    struct kept *kept;

    /*
     * Called for each file, link and folder, parents first. `*flags` starts as the parent's BASE_
     * flags. NULL copies everything.
     */
    enum copy_choice (*choose)(void *context, const char *path, mode_t type, unsigned *flags);
    void *context;

    struct strings unreadable; /* other users' closed files, which were left out */
};

/*
 * Copies `path` and all beneath it, with modes and times, into tree/; or with BASE_WATCHED among
 * `flags`, into saved/. FIFOs, sockets and devices are left out.
 */
bool copy_tree_in(struct copy *copy, const char *path, unsigned flags, struct error *error);

/* Copies the version in tree/ to saved/, before any workload has had it. */
bool copy_save(const struct kept *kept, const char *path, struct error *error);

/*
 * Brings what the workload has not changed of the copy at `path` into step with the real files, as
 * far as it can. Sets `*is_rebased` if the base has changed.
 */
void copy_refresh(struct kept *kept, const char *path, bool *is_rebased);

/* The folder that holds `path` in saved/, or with `is_saved` false in tree/. It is made. */
struct tree_folder kept_enter_parent(const struct kept *kept, const char *path, bool is_saved);
