#include "fwctl/changes/commits.h"

bool commits_find(UNUSED struct kept *kept, UNUSED struct changes *changes,
                  UNUSED struct commits *commits, UNUSED struct error *error)
{
    return true;
}

void commits_free(struct commits *commits)
{
    for (size_t i = 0; i < commits->ref_count; i++)
        free(commits->refs[i].name);
    free(commits->refs);
    strings_free(&commits->lines);
    strings_free(&commits->notes);
    *commits = (struct commits){0};
}
