/* `fwctl diff`: prints what waits of a sandbox, as a patch, a list or JSON. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/fd.h"
#include "fwctl/changes/pager.h"
#include "fwctl/changes/patch.h"
#include "fwctl/changes/select.h"
#include "fwctl/commands/commands.h"

static void close_file(FILE **file)
{
    if (*file)
        fclose(*file);
}

/* A file with no name, beside the kept changes, since /tmp may be in memory. */
static int open_unnamed(const struct kept *kept)
{
    char path[PATH_MAX];
    AUTO_CLOSE int fd =
        path_join(kept->path, "patch-XXXXXX", path) ? mkostemp(path, O_CLOEXEC) : -1;

    return fd >= 0 && unlink(path) == 0 ? fd_steal(&fd) : -1;
}

/* A list is small, and is wanted on a full disk too, to choose what to discard. */
static FILE *open_spool(const struct kept *kept, bool is_patch)
{
    AUTO_CLOSE int fd = is_patch ? open_unnamed(kept) : memfd_create("list", MFD_CLOEXEC);
    FILE *spool = fd >= 0 ? fdopen(fd, "w+") : NULL;

    if (spool)
        fd_steal(&fd);
    return spool;
}

/* All is made before any is printed: a failure leaves no half of a patch, and no reader a lock. */
static bool print_text(struct waiting *waiting, const struct strings *paths, bool is_patch,
                       struct error *error)
{
    CLEANUP(close_file) FILE *spool = open_spool(&waiting->kept, is_patch);
    struct listing listing = {waiting, paths, spool};
    size_t left_out = 0;

    if (spool && !(is_patch ? patch_write(&listing, &left_out, error)
                            : listing_write(&listing, false, error)))
        return false;
    if (!spool || fflush(spool) != 0 || ferror(spool) || fseek(spool, 0, SEEK_SET) != 0)
        return error_errno(error, "cannot write in %s", waiting->kept.path);
    kept_unlock(&waiting->kept);
    return pager_print(spool, is_patch, &waiting->kept, error) &&
           (left_out == 0 ||
            error_set(error,
                      "the patch lacks %zu file%s, marked \"left out\"; the sandbox's versions are "
                      "in %s/tree",
                      left_out, plural(left_out), waiting->kept.path));
}

static bool is_empty(const struct waiting *waiting)
{
    const struct commits *commits = &waiting->commits;

    return !waiting->changes.count && !waiting->changes.left_out.count && !commits->count &&
           !commits->ref_count && !commits->staged && !commits->notes.count;
}

static bool diff(const struct options *options, struct error *error)
{
    CLEANUP(waiting_close) struct waiting waiting = {0};
    CLEANUP(strings_free) struct strings paths = {0};

    if (!select_sandbox((struct select_request){.sandbox = options->operands[0]}, &waiting, error))
        return false;
    if (!waiting.kept.path)
        return true;
    if (!waiting_find(&waiting, error))
        return false;
    if (is_empty(&waiting)) {
        select_say_nothing_waits(&waiting.kept);
        return true;
    }
    if (!select_paths(&waiting, options->paths, &paths, error))
        return false;
    if (options->json)
        kept_unlock(&waiting.kept);
    if (!(options->json ? listing_write_json(&(struct listing){&waiting, &paths, stdout}, error)
                        : print_text(&waiting, &paths, !options->stat, error)))
        return false;
    for (size_t i = 0; i < waiting.commits.work_count; i++)
        if (waiting.commits.work[i].is_damaged)
            return error_set(error, "the commits of a repository are missing; a note says why");
    return true;
}

int command_diff(const struct options *options)
{
    struct error error;

    if (options->stat && options->json) {
        say("give --stat or --json, not both");
        return EXIT_USAGE;
    }
    return diff(options, &error) ? EXIT_SUCCESS : command_fail(EXIT_FAILURE, &error);
}
