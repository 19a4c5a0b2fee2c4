/* A plan, as import_prepare writes it. */
#pragma once

#include "base/list.h"
#include "fwctl/changes/git_state.h"

/* The values are those of git_state.h; HEAD's is as it is stored. If they are equal, it is a check.
 */
struct import_step {
    const char *folder, *name, *from, *to;
};

void import_add_step(struct buffer *steps, struct import_step step);

/* `marks` go into COMMITS_IMPORTED, after the `offset` bytes that it has. */
void import_format_plan(struct buffer *plan, struct cursor steps, uint64_t offset,
                        struct cursor marks);

/* As `refs` of struct import. False if memory runs out. */
bool import_list_refs(struct cursor plan, struct strings *refs);
