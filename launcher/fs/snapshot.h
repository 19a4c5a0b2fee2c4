/*
 * What changed in a workspace that is written in place: its names and stamps before the workload,
 * against those after it. No content is read.
 */
#pragma once

#include "launcher/fs/view.h"

struct snapshot_file {
    char *name;
    mode_t mode;
    bool is_listed; /* a folder whose entries are known; any other counts as one file */
    uint64_t stamp;
    struct snapshot_file *entries; /* by name */
    size_t count;
};

/* Zeroed was never taken, and shows no change. */
struct snapshot {
    uint64_t since; /* in ns since 1970 */
    struct snapshot_file top;
};

void snapshot_take(struct snapshot *snapshot, const struct view *view);

/* Once the sandbox is empty: adds "changes" and "changes_truncated" to an open JSON object. */
void snapshot_list_changes(const struct snapshot *snapshot, const struct view *view,
                           struct buffer *json);

void snapshot_free(struct snapshot *snapshot);
