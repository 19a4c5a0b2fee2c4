#include "fwctl/logs/pending.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/folders.h"
#include "launcher/changes/kept.h"

static bool is_id_byte(uint8_t byte)
{
    return byte_is_digit(byte) || byte_is_letter(byte);
}

static bool copy_id(char to[32], const char *id)
{
    return id[0] && cursor_all(cursor_from_string(id), is_id_byte) &&
           cursor_to_string(cursor_from_string(id), to, 32);
}

static bool has_file(const struct kept *kept, const char *name)
{
    return faccessat(kept->folder, name, F_OK, 0) == 0;
}

static const char *describe(const struct kept *kept)
{
    if (kept->is_live)
        return kept->is_review ? "not known yet: it is running" : NULL;
    if (kept->is_orphaned)
        return "not known yet: it was killed";
    if (has_file(kept, "transaction"))
        return "an unfinished apply or undo, which `fwctl diff` finishes or rolls back";
    return kept->summary;
}

bool pending_read(const char *id, struct pending *pending)
{
    CLEANUP(kept_close) struct kept kept = {0};
    const char *waiting = "not known: its kept changes cannot be read";
    struct stat about;
    struct error error;

    *pending = (struct pending){0};
    if (!copy_id(pending->id, id))
        return true;
    if (kept_peek(&kept, id, &error)) {
        waiting = describe(&kept);
        copy_id(pending->id, kept.id);
    } else if (!kept.path || (error.code == ENOENT && !has_file(&kept, "base"))) {
        pending->id[0] = '\0'; /* none, or it is being made or removed */
        return error.code != ENOMEM;
    }
    copy_id(pending->folder, path_name(kept.path));
    snprintf(pending->command, sizeof(pending->command), "fwctl diff %s", pending->id);
    pending->name = STEAL(kept.name);
    pending->workspace = STEAL(kept.workspace);
    pending->started = kept.started;
    pending->bytes = kept.bytes;
    pending->is_live = kept.is_live;
    if (fstatat(kept.folder, "about", &about, 0) == 0)
        pending->modified = about.st_mtim;
    return !waiting || (pending->waiting = strdup(waiting));
}

void pending_free(struct pending *pending)
{
    free(pending->name);
    free(pending->workspace);
    free(pending->waiting);
}

static int by_folder(const void *left, const void *right)
{
    return strcmp(((const struct pending *)left)->folder, ((const struct pending *)right)->folder);
}

static bool is_running(const struct pendings *pendings, const char *id)
{
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/%s/running", pendings->path, id);
    return access(path, F_OK) == 0;
}

bool pendings_load(struct pendings *pendings, bool only_ended, struct error *error)
{
    CLEANUP(strings_free) struct strings ids = {0};

    pendings->path = folder_in_state("changes", error);
    if (!pendings->path)
        return !folder_may_recover(error);
    if (!kept_list(&ids, error))
        return false;
    for (size_t i = 0; i < ids.count; i++) {
        struct pending *pending = ARRAY_PUSH(pendings->items, pendings->count);

        if (pending && only_ended && is_running(pendings, ids.items[i]))
            pending->is_live = copy_id(pending->folder, ids.items[i]);
        else if (!pending || !pending_read(ids.items[i], pending))
            return error_no_memory(error);
        if (strcmp(pending->folder, ids.items[i]) != 0)
            pending_free(&pendings->items[--pendings->count]);
    }
    if (pendings->count > 1)
        qsort(pendings->items, pendings->count, sizeof(*pendings->items), by_folder);
    return true;
}

void pendings_free(struct pendings *pendings)
{
    for (size_t i = 0; i < pendings->count; i++)
        pending_free(&pendings->items[i]);
    free(pendings->items);
    free(pendings->path);
}

/* The id of a sandbox that resumed is a link to the folder. */
struct pending *pendings_find(const struct pendings *pendings, const char *id)
{
    struct pending key = {0};
    char path[PATH_MAX];
    ssize_t length;

    if (pendings->count == 0 || !copy_id(key.folder, id) || !path_join(pendings->path, id, path))
        return NULL;
    length = readlink(path, key.folder, sizeof(key.folder) - 1);
    if (length > 0)
        key.folder[length] = '\0';
    return bsearch(&key, pendings->items, pendings->count, sizeof(key), by_folder);
}
