#include "audit/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "audit/rotation.h"
#include "audit/seal.h"
#include "base/fd.h"
#include "base/folders.h"

static bool open_for_repair(struct audit_file *file, struct error *error)
{
    char same_file[32];

    snprintf(same_file, sizeof(same_file), "/proc/self/fd/%d", file->append_fd);
    file->repair_fd = open(same_file, O_RDWR | O_CLOEXEC);
    if (file->repair_fd < 0)
        return error_errno(error, "cannot read the log %s", file->path);
    /* On the descriptor that the gate shares, so that the lock lasts as long as any writer. */
    if (flock(file->append_fd, LOCK_EX | LOCK_NB) == 0)
        return true;
    if (errno == EWOULDBLOCK) {
        error_set(error, "another sandbox is writing the log %s; give each its own", file->path);
        error->code = EWOULDBLOCK;
        return false;
    }
    return audit_file_lacks_locks(errno) ||
           error_errno(error, "cannot lock the log %s", file->path);
}

bool audit_file_lacks_locks(int code)
{
    return code == ENOLCK || code == EOPNOTSUPP || code == ENOSYS;
}

static bool open_path(struct audit_file *file, const char *path, int flags, struct stat *status,
                      struct error *error)
{
    AUTO_FREE char *working = path[0] == '/' ? NULL : getcwd(NULL, 0);
    struct stat named;

    file->path = working ? folder_join(working, path) : strdup(path);
    if (!file->path)
        return error_no_memory(error);
    file->append_fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC | O_NOCTTY | flags, 0600);
    if (file->append_fd < 0 || fstat(file->append_fd, status) < 0)
        return error_errno(error, "cannot open the log %s", path);
    file->can_rotate = lstat(path, &named) == 0 && S_ISREG(named.st_mode);
    return !S_ISREG(status->st_mode) || open_for_repair(file, error);
}

/* A file that a crash left with no whole record stands where the last rotated one ends. */
static bool continue_rotated(const char *path, struct chain *chain, struct error *error)
{
    CLEANUP(rotation_list_free) struct rotated_files all = {0};
    struct rotated_path last;
    AUTO_CLOSE int fd = -1;

    if (!rotation_list(path, &all, error))
        return false;
    if (rotation_latest(&all, path) == 0)
        return true;
    last = rotation_path(path, rotation_latest(&all, path));
    fd = open(last.text, O_RDWR | O_CLOEXEC | O_NOCTTY | O_NOFOLLOW | O_NONBLOCK);
    if (fd < 0)
        return error_errno(error, "cannot continue the log %s", last.text);
    return chain_recover(fd, chain, error) ||
           error_wrap(error, "cannot continue the log %s", last.text);
}

bool audit_file_open(struct audit_file *file, const char *path, struct chain *chain,
                     struct error *error)
{
    struct stat status = {0};

    *file = (struct audit_file){.append_fd = -1, .repair_fd = -1};
    *chain = chain_first();
    if (strcmp(path, "-") != 0)
        return open_path(file, path, O_CREAT, &status, error) &&
               audit_file_recover(file, chain, error) &&
               (status.st_size == 0 || chain->seq > 0 || !file->can_rotate ||
                continue_rotated(file->path, chain, error));
    file->append_fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    return file->append_fd >= 0 || error_errno(error, "cannot log to standard output");
}

/* Whoever moved the last file may have left anything in its place. */
bool audit_file_open_fresh(struct audit_file *file, const char *path, struct error *error)
{
    struct stat status = {0};

    *file = (struct audit_file){.append_fd = -1, .repair_fd = -1};
    return open_path(file, path, O_CREAT | O_NOFOLLOW | O_NONBLOCK, &status, error) &&
           ((S_ISREG(status.st_mode) && status.st_size == 0 && status.st_nlink == 1) ||
            error_set(error, "the log %s was replaced by something that is not an empty file",
                      path));
}

bool audit_file_reopen(struct audit_file *file, const char *path, struct chain *chain,
                       struct error *error)
{
    CLEANUP(rotation_list_free) struct rotated_files all = {0};
    struct stat status = {0};
    int flags = O_NONBLOCK;

    *file = (struct audit_file){.append_fd = -1, .repair_fd = -1};
    *chain = chain_first();
    if (lstat(path, &status) < 0 && errno == ENOENT && rotation_list(path, &all, error) &&
        rotation_latest(&all, path) > 0)
        flags |= O_CREAT | O_NOFOLLOW;
    return open_path(file, path, flags, &status, error) && audit_file_recover(file, chain, error) &&
           (chain->seq > 0 || !file->can_rotate || continue_rotated(file->path, chain, error));
}

bool audit_file_append(struct audit_file *file, struct chain *chain,
                       const struct audit_entry *entry, struct error *error)
{
    CLEANUP(audit_free) struct audit_log log = {0};
    struct seal seal;
    bool is_sealed;

    if (!audit_file_recover(file, chain, error))
        return false;
    audit_init(&log, file->append_fd, entry->sandbox, chain);
    log.quota = entry->quota;
    json_add_members(audit_begin(&log, entry->event), entry->members);
    audit_end(&log);
    is_sealed = !entry->key_folder || (seal_make(entry->key_folder, &log.next.prev, &seal, error) &&
                                       seal_append(&log, &seal));
    if (audit_flush(&log))
        return is_sealed || error_wrap(error, "cannot seal the log");
    audit_file_recover(file, chain, error);
    return error_set(error, "cannot write the log's `%s` record: %s", entry->event,
                     audit_failure(&log));
}

bool audit_file_recover(struct audit_file *file, struct chain *chain, struct error *error)
{
    return file->repair_fd < 0 || chain_recover(file->repair_fd, chain, error) ||
           error_wrap(error, "cannot continue the log %s", file->path);
}

void audit_file_close(struct audit_file *file)
{
    fd_close(&file->append_fd);
    fd_close(&file->repair_fd);
    free(STEAL(file->path));
}
