#include "fwctl/changes/waiting.h"

#include <stdio.h>

bool waiting_find(struct waiting *waiting, struct error *error)
{
    changes_free(&waiting->changes);
    commits_free(&waiting->commits);
    return changes_find(&waiting->kept, &waiting->changes, error) &&
           commits_find(&waiting->kept, &waiting->changes, &waiting->commits, error);
}

static void append_count(struct buffer *text, size_t count, const char *noun)
{
    if (count > 0)
        buffer_printf(text, "%s%zu %s%s", buffer_length(text) ? ", " : "", count, noun,
                      count == 1 ? "" : "s");
}

/* A folder counts only if nothing in it does. */
static bool counts(const struct changes *changes, size_t index)
{
    const struct change *change = &changes->items[index];
    size_t length = strlen(change->path);

    for (size_t i = index + 1; i < changes->count; i++) {
        if (strncmp(changes->items[i].path, change->path, length) != 0)
            break;
        if (changes->items[i].path[length] == '/')
            return false;
    }
    return true;
}

bool waiting_save_summary(struct waiting *waiting, struct error *error)
{
    AUTO_BUFFER struct buffer text = buffer_make(256);
    size_t ordinary = 0, protected = 0, ignored = 0;
    struct kept *kept = &waiting->kept;

    for (size_t i = 0; i < waiting->changes.count; i++) {
        const struct change *change = &waiting->changes.items[i];

        if (counts(&waiting->changes, i))
            ++*(change->protected_by ? &protected : change->is_ignored ? &ignored : &ordinary);
    }
    append_count(&text, ordinary, "changed file");
    append_count(&text, protected, "protected file");
    append_count(&text, ignored, "ignored file");
    append_count(&text, waiting->commits.count, "commit");
    append_count(&text, waiting->commits.count ? 0 : waiting->commits.ref_count, "ref");
    free(STEAL(kept->summary));
    if (buffer_length(&text) > 0 && !(kept->summary = strdup(buffer_string(&text))))
        return error_no_memory(error);
    return kept_save_about(kept, error);
}

/* Each step hashes the hash so far with one more line, so that memory does not grow. */
struct digest waiting_hash(const struct waiting *waiting)
{
    struct digest hash = digest_bytes(cursor_from_string(""));
    char line[2 * PATH_MAX];

    for (size_t i = 0; i < waiting->changes.count; i++) {
        const struct change *change = &waiting->changes.items[i];

        snprintf(line, sizeof(line), "%s %o %s %s", hash.text, change->new_mode,
                 change->digest.text, change->path);
        hash = digest_bytes(cursor_from_string(line));
    }
    for (size_t i = 0; i < waiting->commits.ref_count; i++) {
        const struct commit_ref *ref = &waiting->commits.refs[i];

        snprintf(line, sizeof(line), "%s %s %s %s", hash.text, ref->name, ref->new,
                 ref->repository);
        hash = digest_bytes(cursor_from_string(line));
    }
    return hash;
}

void waiting_close(struct waiting *waiting)
{
    commits_free(&waiting->commits);
    changes_free(&waiting->changes);
    kept_close(&waiting->kept);
}
