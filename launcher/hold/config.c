/* A covered git configuration has three versions: the real one, the copy, and their saved base. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/gitconfig.h"
#include "launcher/changes/harmless.h"
#include "launcher/hold/hold.h"

enum {
    LOCK_TRIES = 200,
    LOCK_RETRY_MICROSECONDS = 5000
};

struct versions {
    struct buffer base, copy, real, carried, held, spare[2];
    struct tree_folder real_folder, copy_folder, saved_folder;
    int locked; /* the folder in which git's lock is ours, or -1 */
    char lock[32];
};

static void versions_free(struct versions *versions)
{
    struct buffer *buffers[] = {&versions->base,    &versions->copy, &versions->real,
                                &versions->carried, &versions->held, &versions->spare[0],
                                &versions->spare[1]};

    if (versions->locked >= 0)
        unlinkat(versions->locked, versions->lock, 0);
    for (size_t i = 0; i < ARRAY_SIZE(buffers); i++)
        buffer_free(buffers[i]);
    tree_leave(&versions->real_folder);
    tree_leave(&versions->copy_folder);
    tree_leave(&versions->saved_folder);
}

static bool lock(struct versions *versions, int folder, const char *name, int tries)
{
    snprintf(versions->lock, sizeof(versions->lock), "%s.lock", name);
    while (mknodat(folder, versions->lock, S_IFREG | 0600, 0) < 0)
        if (errno != EEXIST || --tries == 0 || usleep(LOCK_RETRY_MICROSECONDS) < 0)
            return false;
    versions->locked = folder;
    return true;
}

static bool same(const struct buffer *a, const struct buffer *b)
{
    return cursor_same(buffer_view(a), buffer_view(b));
}

static void carry(const struct versions *versions, const struct buffer *from,
                  const struct buffer *onto, struct buffer *carried, struct buffer *held)
{
    buffer_truncate(carried, 0);
    buffer_truncate(held, 0);
    harmless_carry(buffer_view(&versions->base), buffer_view(from), buffer_view(onto), carried,
                   held);
}

/* A real file that the workload may have written is a second copy, with the base for the real. */
static void merge(struct versions *versions, bool is_real_trusted)
{
    struct buffer *spare = versions->spare;

    if (is_real_trusted) {
        carry(versions, &versions->copy, &versions->real, &versions->carried, &versions->held);
        return;
    }
    carry(versions, &versions->real, &versions->base, &spare[0], &spare[1]);
    carry(versions, &versions->copy, &spare[0], &versions->carried, &versions->held);
    carry(versions, &versions->copy, &spare[1], &spare[0], &versions->held);
}

bool config_merge(struct kept *kept, const char *path, enum config_occasion occasion,
                  bool *is_rebased, struct error *error)
{
    const struct buffer empty = buffer_make(2 * GITCONFIG_MAX);
    CLEANUP(versions_free)
    struct versions versions = {empty,      empty,      empty,      empty, empty, {empty, empty},
                                {.fd = -1}, {.fd = -1}, {.fd = -1}, -1,    ""};
    struct base_file *base = kept_find(kept, path);
    bool is_ending = occasion == CONFIG_CARRY_BACK;
    const char *name = path_name(path);
    const struct buffer *real;
    struct stat status;
    bool is_trusted;

    if (!base || !kept_read_saved(kept, path, &versions.base))
        return true;
    is_trusted = !is_ending || !(base->flags & BASE_WATCHED) ||
                 (tree_stat(AT_FDCWD, path, &status) && kept_stamp(&status) == base->real);
    versions.copy_folder = kept_enter_parent(kept, path, false);
    if (!is_ending && !lock(&versions, versions.copy_folder.fd, name, 1))
        return error_errno(error, "cannot lock the copy of %.512s", path);
    if (!tree_stat(versions.copy_folder.fd, name, &status) || !S_ISREG(status.st_mode) ||
        !tree_read(versions.copy_folder.fd, name, &versions.copy)) {
        buffer_truncate(&versions.copy, 0);
        buffer_append_cursor(&versions.copy, buffer_view(&versions.base));
    }
    if (is_ending && is_trusted && same(&versions.copy, &versions.base))
        return true;
    versions.real_folder = tree_enter_parent(AT_FDCWD, path, false);
    versions.saved_folder = kept_enter_parent(kept, path, true);
    /* A lock that the workload left must not keep what it wrote in place. */
    if ((is_ending && !lock(&versions, versions.real_folder.fd, name, LOCK_TRIES) && is_trusted) ||
        !tree_stat(versions.real_folder.fd, name, &status) ||
        !tree_read(versions.real_folder.fd, name, &versions.real))
        return error_errno(error, "cannot lock and read %.512s", path);
    merge(&versions, is_trusted);
    if (versions.carried.failed || versions.held.failed)
        return error_no_memory(error);
    real = is_ending ? &versions.carried : &versions.real;
    if (!tree_replace(versions.copy_folder.fd, name, buffer_view(&versions.held), status.st_mode) ||
        (!same(real, &versions.real) &&
         !tree_replace(versions.real_folder.fd, name, buffer_view(real), status.st_mode)) ||
        !tree_replace(versions.saved_folder.fd, name, buffer_view(real), status.st_mode))
        return error_errno(error, "cannot write %.512s, or its copy", path);
    *is_rebased = true;
    return kept_rebase(kept, path, error);
}
