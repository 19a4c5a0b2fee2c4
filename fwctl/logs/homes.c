#include "fwctl/logs/homes.h"

#include <fcntl.h>
#include <fts.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folders.h"
#include "base/tree.h"

enum {
    MEASURED_FILES_MAX = 20000
};

static void close_walk(FTS **walk)
{
    if (*walk)
        fts_close(*walk);
}

static uint64_t size_of(const FTSENT *file)
{
    bool is_counted = file->fts_info != FTS_DP && file->fts_info != FTS_NS;

    return is_counted ? (uint64_t)file->fts_statp->st_blocks * S_BLKSIZE : 0;
}

static uint64_t measure(char *folder, size_t files_max)
{
    CLEANUP(close_walk)
    FTS *walk = fts_open((char *[]){folder, NULL}, FTS_PHYSICAL | FTS_XDEV | FTS_NOCHDIR, NULL);
    uint64_t bytes = 0;

    for (const FTSENT *file; walk && files_max-- > 0 && (file = fts_read(walk));)
        bytes += size_of(file);
    return bytes;
}

char *homes_find_largest(const char *state, uint64_t *bytes)
{
    CLEANUP(strings_free) struct strings names = {0};
    AUTO_FREE char *homes = folder_join(state, "homes");
    const char *largest = NULL;
    struct error ignored;

    *bytes = 0;
    if (!homes || !folder_list(homes, &names, &ignored))
        return NULL;
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *folder = folder_join(homes, names.items[i]);
        uint64_t size = folder ? measure(folder, MEASURED_FILES_MAX) : 0;

        if (size > *bytes) {
            *bytes = size;
            largest = names.items[i];
        }
    }
    return largest ? strdup(largest) : NULL;
}

bool homes_remove(const char *folder, bool dry_run, uint64_t *bytes, struct error *error)
{
    AUTO_FREE char *homes = NULL;
    char path[PATH_MAX];

    if (dry_run) {
        *bytes += measure((char *)folder, SIZE_MAX);
        return true;
    }
    path_parent(folder, path);
    homes = realpath(path, NULL);
    if (!homes || !path_join(homes, path_name(folder), path))
        return error_errno(error, "cannot remove %s", folder);
    return tree_remove(AT_FDCWD, path, bytes, error);
}

static bool remove_if_there(const char *folder, const char *name, bool dry_run, uint64_t *bytes,
                            struct error *error)
{
    char path[PATH_MAX];

    return !path_join(folder, name, path) || access(path, F_OK) < 0 ||
           homes_remove(path, dry_run, bytes, error);
}

/* Their folders. */
static bool list_projects(const char *state, struct strings *folders, struct error *error)
{
    CLEANUP(strings_free) struct strings names = {0};
    char projects[PATH_MAX], folder[PATH_MAX];

    if (path_join(state, "projects", projects) && !folder_list(projects, &names, error))
        return false;
    for (size_t i = 0; i < names.count; i++)
        if (path_join(projects, names.items[i], folder) && !strings_add(folders, folder))
            return error_no_memory(error);
    return true;
}

bool homes_remove_parts(const char *state, const char *name, bool dry_run, uint64_t *bytes,
                        struct error *error)
{
    CLEANUP(strings_free) struct strings folders = {0};
    char path[PATH_MAX];

    if (!list_projects(state, &folders, error))
        return false;
    if (!path_join(state, "earlier", path) || !strings_add(&folders, path) ||
        !path_join(state, "placed", path) || !strings_add(&folders, path))
        return error_no_memory(error);
    for (size_t i = 0; i < folders.count; i++)
        if (!remove_if_there(folders.items[i], name, dry_run, bytes, error))
            return false;
    return true;
}

/* The file that names the project, and that each of its sandboxes holds a lock on; or -1. */
static int open_record(const char *folder, char project[PATH_MAX])
{
    int fd = path_join(folder, ".path", project) ? open(project, O_RDONLY | O_CLOEXEC) : -1;
    ssize_t length = fd < 0 ? 0 : read(fd, project, PATH_MAX - 1);

    project[MAX(length, 0)] = '\0';
    return fd;
}

void homes_measure_projects(const char *state, struct projects_usage *usage)
{
    CLEANUP(strings_free) struct strings folders = {0};

    *usage = (struct projects_usage){0};
    list_projects(state, &folders, &(struct error){0});
    for (size_t i = 0; i < folders.count; i++) {
        uint64_t size = measure(folders.items[i], 5 * MEASURED_FILES_MAX / folders.count + 1);

        usage->total += size;
        if (size > usage->bytes) {
            fd_close((int[]){open_record(folders.items[i], usage->largest)});
            usage->bytes = size;
        }
    }
}

bool homes_remove_project(const char *state, const char *path, bool dry_run, uint64_t *bytes,
                          char folder[PATH_MAX], struct error *error)
{
    CLEANUP(strings_free) struct strings folders = {0};
    AUTO_FREE char *real = realpath(path, NULL);
    char project[PATH_MAX];

    if (!list_projects(state, &folders, error))
        return false;
    for (size_t i = 0; i < folders.count; i++) {
        AUTO_CLOSE int record = open_record(folders.items[i], project);

        if (record < 0 || strcmp(project, real ?: path) != 0)
            continue;
        if (flock(record, LOCK_EX | LOCK_NB) < 0)
            return error_set(error, "a sandbox is using what is kept for %s; end it first",
                             project);
        snprintf(folder, PATH_MAX, "%s", folders.items[i]);
        return homes_remove(folder, dry_run, bytes, error);
    }
    return error_set(error,
                     "nothing is kept for %s; name the top of a project's main checkout, as in "
                     "%s/projects/*/.path",
                     real ?: path, state);
}
