#include "fwctl/changes/renames.h"

#include <fcntl.h>

/* A file that was added or deleted. */
struct end {
    struct digest digest;
    bool is_added;
    struct pairing *file;
};

static int compare_ends(const void *left, const void *right)
{
    const struct end *a = left, *b = right;

    return strcmp(a->digest.text, b->digest.text)
               ?: a->is_added - b->is_added
               ?: (a->file > b->file) - (a->file < b->file);
}

/* The base has no hash of a large file, which is read only if a new one has its size. */
static struct digest old_digest(const struct kept *kept, const struct change *change,
                                const struct pairing *others, size_t count)
{
    const struct base_file *base = kept_find(kept, change->path);
    struct digest digest;

    for (size_t i = 0; base && !base->digest.text[0] && i < count; i++)
        if (others[i].change->size == base->size && tree_digest(AT_FDCWD, change->path, &digest))
            return digest;
    return base ? base->digest : (struct digest){0};
}

/* Among those of one content, the deleted come first, and each kind is in order of path. */
static void pair_ends(const struct end *ends, size_t count)
{
    for (const struct end *end = ends, *source = ends; end < ends + count; end++) {
        if (strcmp(source->digest.text, end->digest.text) != 0)
            source = end;
        if (end->is_added && !source->is_added) {
            end->file->source = source->file->change;
            source++->file->has_moved = true;
        }
    }
}

bool renames_find(const struct kept *kept, struct pairing *files, size_t count)
{
    AUTO_FREE struct end *ends = calloc(count + 1, sizeof(*ends));
    size_t end_count = 0;

    if (!ends)
        return false;
    for (struct pairing *file = files; file < files + count; file++) {
        const struct change *change = file->change;
        bool was_file = S_ISREG(change->old_mode), is_file = S_ISREG(change->new_mode);
        struct digest digest = change->digest;

        if (change->is_conflict || S_ISLNK(change->old_mode) || S_ISLNK(change->new_mode) ||
            (is_file && change->size == 0))
            continue;
        if (was_file)
            digest = is_file ? old_digest(kept, change, file, 1)
                             : old_digest(kept, change, files, count);
        if (digest.text[0] && was_file != is_file)
            ends[end_count++] = (struct end){digest, is_file, file};
        else if (digest.text[0] && strcmp(digest.text, change->digest.text) == 0)
            file->source = change;
    }
    qsort(ends, end_count, sizeof(*ends), compare_ends);
    pair_ends(ends, end_count);
    return true;
}
