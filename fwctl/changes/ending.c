#include "fwctl/changes/ending.h"

#include <errno.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/gitignore.h"
#include "base/json.h"
#include "fwctl/say.h"
#include "launcher/hold/sweep.h"

enum {
    NAMED_MAX = 8,
    LISTED_MAX = 1000,
    SPARE_BYTES = 1024, /* of the record, for the members that follow the lists */
};

static const char *shown_path(const struct kept *kept, const char *path)
{
    size_t length = strlen(kept->workspace);

    return path_is_within(path, kept->workspace) && path[length] ? path + length + 1 : path;
}

/* An escape is six bytes. */
static bool has_room(const struct buffer *json, const char *path)
{
    return 6 * strlen(path) + SPARE_BYTES <= json->limit - buffer_length(json);
}

static void record(const struct waiting *waiting, struct buffer *json)
{
    const struct changes *changes = &waiting->changes;
    size_t listed = 0;

    json_add_string(json, "changes_hash", waiting_hash(waiting).text);
    if (waiting->kept.summary)
        json_add_string(json, "waiting", waiting->kept.summary);
    json_open_array(json, waiting->kept.is_review ? "changes" : "held");
    for (; listed < MIN(changes->count, LISTED_MAX); listed++) {
        const struct change *change = &changes->items[listed];

        if (!has_room(json, change->path))
            break;
        json_open_object(json, NULL);
        json_add_string(json, "path", change->path);
        json_add_string(json, "change",
                        !change->old_mode  ? "added"
                        : change->new_mode ? "modified"
                                           : "deleted");
        json_close_object(json);
    }
    json_close_array(json);
    json_add_bool(json, waiting->kept.is_review ? "changes_truncated" : "held_truncated",
                  listed < changes->count);
}

static void name_held(const struct waiting *waiting)
{
    AUTO_BUFFER struct buffer names = buffer_make(NAMED_MAX * (PATH_MAX + 2));
    const struct changes *changes = &waiting->changes;
    size_t count = 0;

    for (size_t i = 0; i < changes->count; i++)
        if (changes->items[i].protected_by && changes_is_leaf(changes, i) && count++ < NAMED_MAX)
            buffer_printf(&names, "%s%s", count > 1 ? ", " : "",
                          shown_path(&waiting->kept, changes->items[i].path));
    if (count > NAMED_MAX)
        buffer_printf(&names, " and %zu more", count - NAMED_MAX);
    if (count > 0)
        say("held, since programs outside would obey %s: %s", count == 1 ? "it" : "them",
            buffer_string(&names));
}

static bool has_head_moved(const struct kept *kept)
{
    char reflog[PATH_MAX];
    struct stat status;

    for (size_t i = 0; i < kept->known_repositories.count; i++)
        if (path_join(kept->known_repositories.items[i], "logs/HEAD", reflog) &&
            lstat(reflog, &status) == 0 && kept_has_changed_since(&status, kept->started))
            return true;
    return false;
}

/* A switch, a merge or a commit changes the real index, while the files that go with it wait. */
static void warn_of_reverting(const struct waiting *waiting)
{
    const struct kept *kept = &waiting->kept;

    if (kept->is_review || !has_head_moved(kept))
        return;
    for (size_t i = 0; i < waiting->changes.count; i++) {
        const char *path = waiting->changes.items[i].path;
        const char *checkout = paths_find(&kept->known_checkouts, path);

        if (checkout && changes_is_leaf(&waiting->changes, i) && !strstr(path, "/.git/") &&
            !gitignore_has_file(checkout, path)) {
            say("HEAD moved, but held files did not follow: apply those that git tracks before the "
                "next `git commit -a`, which would revert them");
            return;
        }
    }
}

/* One that was emptied was most likely meant to go. */
static void name_emptied_layers(const struct waiting *waiting)
{
    for (size_t i = 0; i < waiting->changes.emptied.count; i++)
        say("%s is a mount point in the sandbox, so it can be emptied there, but not removed",
            shown_path(&waiting->kept, waiting->changes.emptied.items[i]));
}

static void tell(const struct waiting *waiting)
{
    const struct kept *kept = &waiting->kept;
    const struct strings *left_out = &waiting->changes.left_out;

    name_emptied_layers(waiting);
    for (size_t i = 0; i < waiting->commits.notes.count; i++)
        say("%s", waiting->commits.notes.items[i]);
    if (left_out->count > 0)
        say("%s%s cannot be applied: only files, links and folders can, with paths of up to %d "
            "bytes and %d names",
            shown_path(kept, left_out->items[0]), left_out->count > 1 ? " and others" : "",
            PATH_MAX - 1, CHANGE_DEPTH_MAX);
    name_held(waiting);
    warn_of_reverting(waiting);
    if (kept->summary)
        say("waiting: %s; see `fwctl diff %s`, then `fwctl apply%s` or `fwctl discard`",
            kept->summary, kept->id, kept->is_review ? "" : " -- PATH");
}

bool ending_report(struct waiting *waiting, struct buffer *json, struct error *error)
{
    struct kept *kept = &waiting->kept;
    bool was_resumed = strcmp(kept->id, path_name(kept->path)) != 0;

    if (!waiting_find(waiting, error) || !waiting_summarize(waiting, error))
        return error_wrap(error, "cannot tell what %s changed", kept->id);
    tell(waiting);
    if (json)
        record(waiting, json);
    /* What an earlier sandbox kept may be needed for `undo`. */
    if (!kept->summary && !was_resumed)
        return kept_remove(kept, error);
    if (!kept_save_about(kept, error))
        return false;
    kept_end(kept);
    return true;
}

static void on_notice(UNUSED void *context, const char *text)
{
    say("%s", text);
}

void ending_recover(const char *id)
{
    CLEANUP(waiting_close) struct waiting waiting = {0};
    struct kept *kept = &waiting.kept;
    struct error error;
    bool is_open = kept_open(kept, id, &error);

    if (!kept->is_orphaned)
        return;
    /* It was killed before its command started, or while it was being removed. */
    if (!is_open && error.code == ENOENT)
        kept_remove(kept, &error);
    else if (!is_open || !sweep_finish(kept, on_notice, NULL, &error) ||
             !ending_report(&waiting, NULL, &error))
        say("the sandbox %s was killed: %s", id, error.message);
}

void ending_recover_all(bool is_quiet)
{
    CLEANUP(strings_free) struct strings ids = {0};
    CLEANUP(kept_close) struct kept latest = {0};
    AUTO_FREE char *here = getcwd(NULL, 0);
    struct error error;
    size_t count = 0;

    kept_list(&ids, &error);
    for (size_t i = 0; i < ids.count; i++) {
        CLEANUP(kept_close) struct kept kept = {0};

        kept_peek(&kept, ids.items[i], &error);
        if (kept.is_orphaned) {
            ending_recover(ids.items[i]);
            kept_close(&kept);
            kept_peek(&kept, ids.items[i], &error);
        }
        if (!here || !kept.workspace || kept.is_review || !kept.summary ||
            !path_is_within(here, kept.workspace))
            continue;
        if (count++ == 0 || kept.started > latest.started) {
            kept_close(&latest);
            latest = kept;
            kept = (struct kept){0};
        }
    }
    if (count > 0 && !is_quiet)
        say("the held changes of %s%s still wait, and this sandbox starts without them; see `fwctl "
            "diff %s`",
            latest.id, count > 1 ? " and others" : "", latest.id);
}
