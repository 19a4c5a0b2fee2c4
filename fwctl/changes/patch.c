/*
 * Git compares copies, a batch at a time, so that its memory does not grow with the changes. Each
 * copy is named by its change's number: a/N is the real file and b/N the workload's. Git so sees no
 * name that a workload chose, and no attribute can match. The names go in as its output is copied.
 * Where git is not installed, diff(1) compares one file at a time.
 */
#include "fwctl/changes/patch.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "fwctl/changes/renames.h"
#include "launcher/changes/git.h"

enum {
    BATCH_FILES = 1000,
    BATCH_BYTES = 8 << 20,

    /* Git holds both versions of a file in memory, and about 100 bytes for each line. */
    FILE_BYTES_MAX = 32 << 20,
    FILE_LINES_MAX = 1 << 20,

    /* `git apply` takes no larger patch. Holes and hard links cost a workload nothing. */
    TOTAL_BYTES_MAX = 1 << 30,
};

struct patch {
    const struct listing *listing;
    const struct kept *kept;
    const struct changes *changes;
    struct error *error;
    struct git git;
    char diff[PATH_MAX]; /* the program; empty if there is git */

    char top[PATH_MAX]; /* `git apply` takes names from here */
    bool is_aside;      /* in the part that it passes over */
    struct buffer line;

    char scratch_path[PATH_MAX];
    int lock, scratch;
    size_t batch_files;
    uint64_t batch_bytes, total_bytes;
    size_t left_out;
};

#define SCRATCH_VARIABLES                                                                          \
    GIT_LIST("GIT_DIR=git", "GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1",                \
             "GIT_ATTR_NOSYSTEM=1")

/* `stem`, as NTFS would read it: in any case, and before blanks, dots or a stream's name. */
static bool is_spelling_of(struct cursor name, const char *stem)
{
    if (!cursor_skip_prefix_caseless(&name, stem))
        return false;
    while (cursor_skip_prefix(&name, ".") || cursor_skip_prefix(&name, " "))
        continue;
    return cursor_at_end(&name) || cursor_skip_prefix(&name, ":");
}

/* Whether NTFS could make it of .gitmodules: eight bytes, such as GITMOD~1 or GI7EBA~9. */
static bool may_be_short_name(struct cursor name)
{
    struct cursor stem, start;

    return cursor_take(&name, 8, &stem) && is_spelling_of(name, "") &&
           cursor_take_until(&stem, '~', &start) && cursor_all(stem, byte_is_digit);
}

/* Git refuses a whole patch for one such path; see core.protectNTFS in git-config(1). */
static bool is_aside(const struct patch *patch, const struct change *change)
{
    bool is_link = S_ISLNK(change->old_mode) || S_ISLNK(change->new_mode);
    struct cursor rest, component, name;

    if (!path_is_within(change->path, patch->top))
        return true;
    rest = cursor_from_string(change->path + strlen(patch->top));
    while (cursor_take_field(&rest, '/', &component))
        while (cursor_take_field(&component, '\\', &name))
            if (is_spelling_of(name, ".git") || is_spelling_of(name, "git~1") ||
                (is_link && (is_spelling_of(name, ".gitmodules") || may_be_short_name(name))))
                return true;
    return false;
}

static void write_line(struct patch *patch, struct cursor line)
{
    if (patch->is_aside)
        fputs(PATCH_ASIDE, patch->listing->out);
    if (line.length > 0)
        fwrite(line.data, 1, line.length, patch->listing->out);
    fputc('\n', patch->listing->out);
}

static void add_name(struct patch *patch, const char *words, const char *side,
                     const struct change *change)
{
    buffer_append_string(&patch->line, words);
    listing_append_path(&patch->line, side, patch->top, change->path);
}

static void end_line(struct patch *patch)
{
    write_line(patch, buffer_view(&patch->line));
    buffer_consume(&patch->line, buffer_length(&patch->line));
}

static void write_name(struct patch *patch, const char *words, const char *side,
                       const struct change *change)
{
    add_name(patch, words, side, change);
    end_line(patch);
}

static bool begin_file(struct patch *patch, const struct change *from, const struct change *to)
{
    if (!listing_write_warning(patch->listing, from, patch->error) ||
        (to != from && !listing_write_warning(patch->listing, to, patch->error)))
        return false;
    add_name(patch, "diff --git ", "a/", from);
    write_name(patch, " ", "b/", to);
    return true;
}

static mode_t git_mode(mode_t mode)
{
    return S_ISLNK(mode) ? S_IFLNK : S_IFREG | (mode & S_IXUSR ? 0755 : 0644);
}

static void write_mode(struct patch *patch, const char *words, mode_t mode)
{
    buffer_printf(&patch->line, "%s mode %o", words, git_mode(mode));
    end_line(patch);
}

static void write_modes(struct patch *patch, mode_t before, mode_t after)
{
    if (!before || !after) {
        write_mode(patch, after ? "new file" : "deleted file", after ?: before);
    } else if (git_mode(before) != git_mode(after)) {
        write_mode(patch, "old", before);
        write_mode(patch, "new", after);
    }
}

/* A file that only moved or changed its mode needs no comparison, however large it is. */
static bool write_same_content(struct patch *patch, const struct change *from,
                               const struct change *to)
{
    if (from == to && git_mode(from->old_mode) == git_mode(to->new_mode))
        return true;
    if (!begin_file(patch, from, to))
        return false;
    write_modes(patch, from->old_mode, to->new_mode);
    if (from != to) {
        write_line(patch, cursor_from_string("similarity index 100%"));
        write_name(patch, "rename from ", "", from);
        write_name(patch, "rename to ", "", to);
    }
    return true;
}

/* Takes "a/N" or "b/N". */
static const struct change *take_change(const struct patch *patch, struct cursor *line)
{
    struct cursor word;
    uint64_t number;

    return cursor_take_word(line, &word) && cursor_skip(&word, 2) &&
                   cursor_to_number(word, 10, patch->changes->count - 1, &number)
               ? &patch->changes->items[number]
               : NULL;
}

/* Content cannot pass for a file's first line, and its other names come before its first hunk. */
static bool copy_output(struct patch *patch, FILE *output)
{
    const struct change *from = NULL, *to = NULL;
    AUTO_FREE char *text = NULL;
    bool is_in_hunks = true;
    size_t size = 0;

    for (ssize_t length; (length = getline(&text, &size, output)) > 0;) {
        struct cursor line = cursor_make(text, (size_t)length), rest;

        cursor_skip_suffix(&line, "\n");
        rest = line;
        if (cursor_skip_prefix(&rest, "diff --git ")) {
            if (!(from = take_change(patch, &rest)) || !(to = take_change(patch, &rest)))
                return error_set(patch->error, "git diff names a file that it was not given");
            if (!begin_file(patch, from, to))
                return false;
            is_in_hunks = false;
        } else if (is_in_hunks || cursor_skip_prefix(&rest, "@@")) {
            is_in_hunks = true;
            write_line(patch, line);
        } else if (cursor_skip_prefix(&rest, "rename from ")) {
            write_name(patch, "rename from ", "", from);
        } else if (cursor_skip_prefix(&rest, "rename to ")) {
            write_name(patch, "rename to ", "", to);
        } else if (cursor_skip_prefix(&rest, "--- a/")) {
            write_name(patch, "--- ", "a/", from);
        } else if (cursor_skip_prefix(&rest, "+++ b/")) {
            write_name(patch, "+++ ", "b/", to);
        } else {
            write_line(patch, line);
        }
    }
    return feof(output) || error_errno(patch->error, "cannot read git's output");
}

static bool scratch_failed(const struct patch *patch)
{
    return error_errno(patch->error, "cannot write in %s", patch->scratch_path);
}

static bool begin_batch(struct patch *patch)
{
    patch->batch_files = patch->batch_bytes = 0;
    return tree_remove(patch->scratch, "a", NULL, patch->error) &&
           tree_remove(patch->scratch, "b", NULL, patch->error) &&
           ((mkdirat(patch->scratch, "a", 0700) == 0 && mkdirat(patch->scratch, "b", 0700) == 0) ||
            scratch_failed(patch));
}

static bool finish_batch(struct patch *patch)
{
    struct git_call call = {
        .folder = patch->scratch_path,
        .arguments = GIT_LIST("-c", "core.attributesFile=/dev/null", "diff", "--no-index",
                              "--binary", "--no-prefix", "--no-color", "--no-ext-diff",
                              "--no-textconv", "--find-renames", "--no-rename-empty", "a", "b"),
        .environment = SCRATCH_VARIABLES,
        .may_say_no = true,
    };
    FILE *output;
    bool is_copied;

    if (patch->batch_files == 0)
        return true;
    call.output_fd = openat(patch->scratch, "out", O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    output = call.output_fd < 0 ? NULL : fdopen(call.output_fd, "r");
    if (!output) {
        fd_close(&call.output_fd);
        return scratch_failed(patch);
    }
    is_copied = git_run(&patch->git, &call, patch->error) &&
                (fseek(output, 0, SEEK_SET) == 0 || scratch_failed(patch)) &&
                copy_output(patch, output);
    fclose(output);
    return is_copied && begin_batch(patch);
}

/* One side of a change. */
struct version {
    mode_t mode; /* 0 if there is no file or link */
    struct buffer content;
};

static void version_free(struct version *version)
{
    buffer_free(&version->content);
}

static size_t count_lines(struct cursor text)
{
    size_t count = 0;

    while (cursor_take_until(&text, '\n', &(struct cursor){0}))
        count++;
    return count;
}

/* Sets errno on failure; EFBIG means that it passes a bound. */
static bool read_version(const struct patch *patch, int directory, const char *path,
                         struct version *version)
{
    uint64_t room = TOTAL_BYTES_MAX - MIN(patch->total_bytes, TOTAL_BYTES_MAX);
    struct stat status;

    if (!tree_stat(directory, path, &status))
        return path_is_absent(errno);
    if (!S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode))
        return true;
    version->mode = status.st_mode;
    version->content = buffer_make(FILE_BYTES_MAX + 1);
    errno = EFBIG;
    if ((uint64_t)status.st_size > MIN(FILE_BYTES_MAX, room) ||
        !tree_read(directory, path, &version->content))
        return false;
    errno = EFBIG;
    return count_lines(buffer_view(&version->content)) <= FILE_LINES_MAX;
}

static bool stage_version(struct patch *patch, char side, const struct change *change,
                          struct version *version)
{
    AUTO_CLOSE int fd = -1;
    char name[32];

    if (!version->mode)
        return true;
    snprintf(name, sizeof(name), "%c/%010td", side, change - patch->changes->items);
    patch->batch_bytes += buffer_length(&version->content);
    patch->total_bytes += buffer_length(&version->content);
    if (S_ISLNK(version->mode))
        return symlinkat(buffer_string(&version->content), patch->scratch, name) == 0;
    fd = openat(patch->scratch, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                S_IRUSR | (version->mode & S_IXUSR));
    return fd >= 0 && fd_write_all(fd, buffer_view(&version->content));
}

/* The two versions are its descriptors 0 and 3. With -a, `git apply` takes a binary file's too. */
static bool run_diff(struct patch *patch, struct cursor before, struct cursor after,
                     struct buffer *output)
{
    AUTO_CLOSE int old = fd_from_bytes("old", before),
                   out = fd_from_bytes("out", (struct cursor){0});
    AUTO_CLOSE int new = fd_from_bytes("new", after);
    const char *arguments[] = {patch->diff, "-au", "/proc/self/fd/0", "/proc/self/fd/3", NULL};
    CLEANUP(posix_spawn_file_actions_destroy) posix_spawn_file_actions_t actions = {0};
    int status;
    pid_t pid;

    if (old < 0 || new < 0 || out < 0 || (errno = posix_spawn_file_actions_init(&actions)) ||
        (errno = posix_spawn_file_actions_adddup2(&actions, old, STDIN_FILENO)) ||
        (errno = posix_spawn_file_actions_adddup2(&actions, out, STDOUT_FILENO)) ||
        (errno = posix_spawn_file_actions_adddup2(&actions, new, 3)) ||
        (errno = posix_spawn(&pid, patch->diff, &actions, NULL, (char **)arguments,
                             (char *[]){NULL})) ||
        TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0 || lseek(out, 0, SEEK_SET) < 0 ||
        !fd_read_all(out, output))
        return error_errno(patch->error, "cannot run %s", patch->diff);
    return (WIFEXITED(status) && WEXITSTATUS(status) <= 1) ||
           error_set(patch->error, "%s failed", patch->diff);
}

static void write_side(struct patch *patch, const char *words, const char *side,
                       const struct change *change, mode_t mode)
{
    buffer_printf(&patch->line, "%s%s", words, mode ? "" : "/dev/null");
    if (mode)
        add_name(patch, "", side, change);
    end_line(patch);
}

static bool write_with_diff(struct patch *patch, const struct change *change,
                            const struct version *before, const struct version *after)
{
    AUTO_BUFFER struct buffer output = buffer_make(4 * FILE_BYTES_MAX);
    const struct version none = {0};
    struct cursor hunks, line;

    if (before->mode && after->mode && S_ISLNK(before->mode) != S_ISLNK(after->mode))
        return write_with_diff(patch, change, before, &none) &&
               write_with_diff(patch, change, &none, after);
    if (!run_diff(patch, buffer_view(&before->content), buffer_view(&after->content), &output))
        return false;
    hunks = buffer_view(&output);
    patch->total_bytes += hunks.length;
    if (hunks.length == 0 && !before->mode == !after->mode &&
        git_mode(before->mode) == git_mode(after->mode))
        return true;
    if (!begin_file(patch, change, change))
        return false;
    write_modes(patch, before->mode, after->mode);
    if (cursor_take_until(&hunks, '\n', &line)) {
        cursor_take_until(&hunks, '\n', &line);
        write_side(patch, "--- ", "a/", change, before->mode);
        write_side(patch, "+++ ", "b/", change, after->mode);
    }
    while (cursor_take_until(&hunks, '\n', &line))
        write_line(patch, line);
    return true;
}

static bool leave_out(struct patch *patch, const struct change *change, const char *reason)
{
    patch->left_out++;
    return listing_write_left_out(patch->listing, change->path, reason, patch->error);
}

static bool is_file(mode_t mode)
{
    return mode && !S_ISDIR(mode);
}

static bool stage(struct patch *patch, const struct change *change)
{
    CLEANUP(version_free) struct version before = {0}, after = {0};
    bool is_read = !is_file(change->new_mode) ||
                   read_version(patch, patch->kept->tree, kept_inside(change->path), &after);

    /* A live workload has moved on, and the marks are for the file that it had. */
    if (patch->kept->is_live && (is_read || errno != EFBIG) && is_file(change->new_mode) &&
        (!is_read || (after.mode & (S_IFMT | S_IXUSR)) != (change->new_mode & (S_IFMT | S_IXUSR))))
        return listing_write_left_out(patch->listing, change->path, "it is being changed",
                                      patch->error);
    if (!is_read || !read_version(patch, AT_FDCWD, change->path, &before))
        return leave_out(patch, change, errno == EFBIG ? "too large for a patch" : strerror(errno));
    if (patch->diff[0])
        return write_with_diff(patch, change, &before, &after);
    patch->batch_files++;
    return (stage_version(patch, 'a', change, &before) &&
            stage_version(patch, 'b', change, &after)) ||
           scratch_failed(patch);
}

static bool write_part(struct patch *patch, bool aside)
{
    AUTO_FREE struct pairing *files = calloc(patch->changes->count + 1, sizeof(*files));
    size_t count = 0;

    if (!files)
        return error_no_memory(patch->error);
    for (size_t i = 0; i < patch->changes->count; i++) {
        const struct change *change = &patch->changes->items[i];

        if ((is_file(change->old_mode) || is_file(change->new_mode)) &&
            listing_shows(patch->listing, change) && is_aside(patch, change) == aside &&
            !listing_is_lfs_object(patch->kept, change))
            files[count++].change = change;
    }
    if (!renames_find(patch->kept, files, count))
        return error_no_memory(patch->error);
    patch->is_aside = aside;
    if (aside && count > 0)
        fputs("# `git apply` passes over the rest: git's own files, and those outside the "
              "project.\n",
              patch->listing->out);
    for (const struct pairing *file = files; file < files + count; file++) {
        if (file->source ? !write_same_content(patch, file->source, file->change)
                         : !file->has_moved && !stage(patch, file->change))
            return false;
        if ((patch->batch_files == BATCH_FILES || patch->batch_bytes >= BATCH_BYTES) &&
            !finish_batch(patch))
            return false;
    }
    return finish_batch(patch) && (!patch->line.failed || error_no_memory(patch->error));
}

/*
 * In a repository, `git apply` takes names from the top, and a binary patch only with that
 * repository's kind of hash. A live workload that writes the real files may have made one.
 */
static const char *ask_repository(struct patch *patch)
{
    const struct kept *kept = patch->kept;
    AUTO_BUFFER struct buffer answer = buffer_make(PATH_MAX);
    struct git_call call = {
        .folder = kept->is_live && !kept->is_review
                      ? paths_find(&kept->known_checkouts, kept->workspace)
                      : kept->workspace,
        .arguments = GIT_LIST("rev-parse", "--show-object-format", "--show-cdup"),
        .output = &answer,
    };
    struct cursor rest, format = {0};
    char parent[PATH_MAX];

    snprintf(patch->top, sizeof(patch->top), "%s", call.folder ?: kept->workspace);
    if (call.folder && git_run(&patch->git, &call, &(struct error){0})) {
        rest = buffer_view(&answer);
        cursor_take_until(&rest, '\n', &format);
        while (cursor_skip_prefix(&rest, "../")) {
            path_parent(patch->top, parent);
            memcpy(patch->top, parent, strlen(parent) + 1);
        }
    }
    return cursor_equals(format, "sha256") ? "--object-format=sha256" : "--object-format=sha1";
}

/* It has a lock of its own, since a live sandbox's folder has none. It may hold a killed diff's. */
static bool open_scratch(struct patch *patch)
{
    struct git_call call = {
        .folder = patch->scratch_path,
        .arguments = GIT_LIST("init", "--bare", "--template=", ask_repository(patch)),
        .environment = SCRATCH_VARIABLES,
    };

    if (!path_join(patch->kept->path, "diff/work", patch->scratch_path) ||
        (mkdirat(patch->kept->folder, "diff", 0700) < 0 && errno != EEXIST) ||
        (patch->lock = tree_open(patch->kept->folder, "diff")) < 0 ||
        flock(patch->lock, LOCK_EX) < 0)
        return scratch_failed(patch);
    if (!tree_remove(patch->lock, "work", NULL, patch->error))
        return false;
    if (mkdirat(patch->lock, "work", 0700) < 0 ||
        (patch->scratch = path_open(patch->lock, "work")) < 0)
        return scratch_failed(patch);
    return git_run(&patch->git, &call, patch->error) && begin_batch(patch);
}

static void patch_close(struct patch *patch)
{
    if (patch->scratch >= 0)
        tree_remove(patch->lock, "work", NULL, &(struct error){0});
    fd_close(&patch->scratch);
    fd_close(&patch->lock);
    buffer_free(&patch->line);
}

bool patch_write(const struct listing *listing, size_t *left_out, struct error *error)
{
    CLEANUP(patch_close)
    struct patch patch = {
        .listing = listing,
        .kept = &listing->waiting->kept,
        .changes = &listing->waiting->changes,
        .error = error,
        .line = buffer_make(1 << 20),
        .lock = -1,
        .scratch = -1,
    };

    if (git_find(&patch.git, patch.kept, error)) {
        if (!open_scratch(&patch))
            return false;
    } else if (git_find_program(patch.kept, "diff", patch.diff)) {
        snprintf(patch.top, sizeof(patch.top), "%s", patch.kept->workspace);
    } else {
        error_wrap(error, "git or diff makes the patch");
        return error_advise(error, "install git, or use --stat or --json");
    }
    if (!listing_write(listing, true, error) || !write_part(&patch, false) ||
        !write_part(&patch, true))
        return false;
    *left_out = patch.left_out;
    return true;
}
