#include "fwctl/changes/waiting.h"

#include <stdio.h>

#include "launcher/hold/hold.h"

bool waiting_find(struct waiting *waiting, struct error *error)
{
    changes_free(&waiting->changes);
    commits_free(&waiting->commits);
    if (waiting->kept.is_review)
        hold_name_settings(&waiting->kept);
    return changes_find(&waiting->kept, &waiting->changes, error) &&
           commits_find(&waiting->kept, &waiting->changes, &waiting->commits, error);
}

static void append_count(struct buffer *text, size_t count, const char *noun)
{
    if (count > 0)
        buffer_printf(text, "%s%zu %s%s", buffer_length(text) ? ", " : "", count, noun,
                      count == 1 ? "" : "s");
}

bool waiting_summarize(struct waiting *waiting, struct error *error)
{
    AUTO_BUFFER struct buffer text = buffer_make(256);
    size_t ordinary = 0, protected = 0, ignored = 0, left_out = 0;
    struct kept *kept = &waiting->kept;

    for (size_t i = 0; i < waiting->changes.count; i++) {
        const struct change *change = &waiting->changes.items[i];

        if (changes_is_leaf(&waiting->changes, i))
            ++*(change->protected_by ? &protected : change->is_ignored ? &ignored : &ordinary);
    }
    /* A socket or a FIFO holds nothing that could be lost. */
    for (size_t i = 0; i < waiting->changes.left_out.count; i++) {
        struct stat status = {0};

        tree_stat(kept->tree, kept_inside(waiting->changes.left_out.items[i]), &status);
        left_out += !S_ISSOCK(status.st_mode) && !S_ISFIFO(status.st_mode);
    }
    append_count(&text, ordinary, "changed file");
    append_count(&text, protected, "protected file");
    append_count(&text, ignored, "ignored file");
    append_count(&text, left_out, "left-out file");
    append_count(&text, waiting->commits.count, "commit");
    append_count(&text, waiting->commits.count ? 0 : waiting->commits.ref_count, "ref");
    append_count(&text, buffer_length(&text) ? 0 : waiting->commits.staged, "staged change");
    append_count(&text, waiting->commits.notes.count, "note");
    free(STEAL(kept->summary));
    if (buffer_length(&text) > 0 && !(kept->summary = strdup(buffer_string(&text))))
        return error_no_memory(error);
    return true;
}

bool waiting_save_summary(struct waiting *waiting, struct error *error)
{
    return waiting_summarize(waiting, error) && kept_save_about(&waiting->kept, error);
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
