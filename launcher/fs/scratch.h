/*
 * The scratch space: one bounded tmpfs, with a folder for each MOUNT_SCRATCH and for the upper
 * layer of each MOUNT_OVERLAY. The supervisor holds its root, which the workload never sees, and
 * so can read it after the sandbox has gone.
 */
#pragma once

#include <sys/statvfs.h>

#include "launcher/fs/plan.h"
#include "launcher/workload/launch.h"

struct scratch_name {
    char text[24];
};

/* The folder of the entry at `index` in a settled plan. */
struct scratch_name scratch_name(size_t index);

uint64_t scratch_default_bytes(void);
uint64_t scratch_inodes(uint64_t bytes);

/* These add to an open JSON object: the bounds, what was used, and what the overlays hold. */
void scratch_describe(int scratch, struct buffer *json);
void scratch_report(int scratch, const struct launch *launch, struct buffer *json);
void scratch_list_changes(int scratch, const struct plan *plan, const struct launch *launch,
                          struct buffer *json);

bool scratch_is_full(const struct statvfs *status);
