#include "fwctl/changes/select.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/quote.h"
#include "fwctl/changes/ending.h"
#include "fwctl/changes/transaction.h"
#include "fwctl/logs/sandbox_log.h"
#include "fwctl/say.h"
#include "launcher/changes/protected.h"

enum {
    LISTED_MAX = 5
};

struct candidate {
    char id[32];
    struct shown label;
    uint64_t started; /* or was last resumed */
    bool is_wanted;
    bool is_near; /* it has the name that was given; with none, it worked in the caller's folder */
};

/* Latest first. */
struct candidates {
    struct candidate *items;
    size_t count;
};

static void candidates_free(struct candidates *candidates)
{
    free(candidates->items);
}

static struct shown label(const struct kept *kept)
{
    struct shown shown;

    snprintf(shown.text, sizeof(shown.text), "%s (%s%s%sin %s)", kept->id, kept->name ?: "",
             kept->name ? ", " : "", kept->is_live ? "running " : "", kept->workspace);
    return shown;
}

static bool open_settled(struct waiting *waiting, const char *id, struct error *error)
{
    struct kept *kept = &waiting->kept;

    return kept_open(kept, id, error) && transaction_recover(kept, error);
}

/* Only a sandbox that ended well has a summary. A live review counts even before its first edit. */
static bool has_changes(const struct kept *peeked)
{
    CLEANUP(waiting_close) struct waiting waiting = {0};
    struct error error;

    if (!peeked->is_live || peeked->is_review)
        return peeked->summary || peeked->is_live || peeked->is_orphaned;
    return kept_open(&waiting.kept, peeked->id, &error) &&
           (!waiting_find(&waiting, &error) || waiting.changes.count > 0);
}

/* The id of a sandbox that resumed is a link, made as it started. */
static uint64_t last_started(const struct kept *kept)
{
    struct stat status;
    char path[PATH_MAX];

    if (!path_join("..", kept->id, path) ||
        fstatat(kept->folder, path, &status, AT_SYMLINK_NOFOLLOW) < 0 || !S_ISLNK(status.st_mode))
        return kept->started;
    return (uint64_t)status.st_mtim.tv_sec * 1000000000 + (uint64_t)status.st_mtim.tv_nsec;
}

static int compare_ages(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;

    return (a->started < b->started) - (a->started > b->started) ?: strcmp(b->id, a->id);
}

static bool list_candidates(struct select_request request, struct candidates *candidates,
                            struct error *error)
{
    CLEANUP(strings_free) struct strings ids = {0};
    AUTO_FREE char *here = getcwd(NULL, 0);

    if (!kept_list(&ids, error))
        return false;
    for (size_t i = 0; i < ids.count; i++) {
        CLEANUP(kept_close) struct kept kept = {0};
        struct candidate *candidate;

        /* One that is only starting, or is being removed, has no `about`. */
        if (!kept_peek(&kept, ids.items[i], error)) {
            if (error->code != ENOENT)
                say("%s", error->message);
            continue;
        }
        if (request.sandbox && strcmp(kept.name ?: "", request.sandbox) != 0)
            continue;
        candidate = ARRAY_PUSH(candidates->items, candidates->count);
        if (!candidate)
            return error_no_memory(error);
        snprintf(candidate->id, sizeof(candidate->id), "%s", kept.id);
        candidate->label = label(&kept);
        candidate->started = last_started(&kept);
        candidate->is_near = request.sandbox || (here && path_is_within(here, kept.workspace));
        candidate->is_wanted = (request.is_candidate ?: has_changes)(&kept);
    }
    if (candidates->count > 0)
        qsort(candidates->items, candidates->count, sizeof(*candidates->items), compare_ages);
    return true;
}

/* Appends the wanted ones, but for that of `id`, and returns how many there are. */
static size_t append_others(const struct candidates *candidates, const char *id, bool only_near,
                            struct buffer *text)
{
    size_t count = 0;

    for (size_t i = 0; i < candidates->count; i++) {
        const struct candidate *other = &candidates->items[i];

        if (other->is_wanted && (other->is_near || !only_near) && strcmp(other->id, id) != 0 &&
            count++ < LISTED_MAX)
            buffer_printf(text, "%s%s", count > 1 ? ", " : "", other->label.text);
    }
    if (count > LISTED_MAX)
        buffer_printf(text, ", and %zu more that `fwctl status --all` lists", count - LISTED_MAX);
    return count;
}

static bool open_latest(struct select_request request, const struct candidates *candidates,
                        struct waiting *waiting, struct error *error)
{
    AUTO_BUFFER struct buffer others = buffer_make(PATH_MAX);
    const struct candidate *chosen = NULL;
    size_t count;

    for (size_t i = 0; i < candidates->count; i++)
        if (candidates->items[i].is_wanted &&
            (!chosen || (candidates->items[i].is_near && !chosen->is_near)))
            chosen = &candidates->items[i];
    if (!chosen) {
        say(request.is_candidate ? "no sandbox has anything for this command to do"
                                 : "nothing waits: no sandbox has changes");
        return true;
    }
    count = append_others(candidates, chosen->id, chosen->is_near, &others);
    if (count > 0 && (request.must_be_only || (request.will_change && !chosen->is_near)))
        return error_set(error, "%s in this folder, so name one: %s, %s",
                         chosen->is_near ? "several sandboxes worked"
                                         : "none of these sandboxes worked",
                         chosen->label.text, buffer_string(&others));
    say("sandbox %s", chosen->label.text);
    if (count > 0)
        say("%s: %s", request.is_candidate ? "there is also" : "changes also wait in",
            buffer_string(&others));
    return open_settled(waiting, chosen->id, error);
}

static bool note_sandbox(void *id, const struct record *record, UNUSED struct error *error)
{
    if (strcmp(record_text(record, "event"), "start") == 0 || !*(char *)id)
        snprintf(id, sizeof((struct candidate){0}.id), "%s", record_text(record, "sandbox"));
    return true;
}

/*
 * The logs know of a sandbox that changed nothing, and the kept changes of one whose log is gone.
 * A file stands for the last sandbox that started in it.
 */
static bool find_id(const char *which, const struct candidates *named, char id[32],
                    struct error *error)
{
    CLEANUP(sandbox_log_free) struct sandbox_log log = {0};
    bool has_log = sandbox_log_find(which, &log, error);

    if (has_log && log.id[0])
        memcpy(id, log.id, sizeof(log.id));
    else if (named->items)
        memcpy(id, named->items[0].id, sizeof(named->items[0].id));
    else if (!has_log)
        return false;
    else if (!sandbox_log_read(&log, note_sandbox, id, &(uint64_t){0}, error) || !id[0])
        return error_set(error, "\"%s\" is neither a sandbox nor its log; put -- before a PATH",
                         which);
    return true;
}

static bool is_kept(const char *id)
{
    CLEANUP(kept_close) struct kept kept = {0};
    struct error error;

    return id[0] != '.' && !strchr(id, '/') && strlen(id) < NAME_MAX &&
           (kept_peek(&kept, id, &error) || error.code != ENOENT);
}

static bool open_named(const char *which, const struct candidates *named, struct waiting *waiting,
                       struct error *error)
{
    AUTO_BUFFER struct buffer others = buffer_make(PATH_MAX);
    char id[32] = "";

    if (is_kept(which))
        return open_settled(waiting, which, error);
    if (!find_id(which, named, id, error))
        return false;
    if (!is_kept(id))
        say("nothing waits in sandbox %s", which);
    else if (!open_settled(waiting, id, error))
        return false;
    if (append_others(named, waiting->kept.id ?: id, true, &others) > 0)
        say("%s is the latest sandbox of that name; to reach an earlier one, give its id: %s", id,
            buffer_string(&others));
    return true;
}

bool select_sandbox(struct select_request request, struct waiting *waiting, struct error *error)
{
    CLEANUP(candidates_free) struct candidates candidates = {0};

    if (request.sandbox && !request.sandbox[0])
        return error_set(error, "SANDBOX is empty; give a name, an id or a log file");
    ending_recover_all(true);
    transaction_recover_all();
    if (!list_candidates(request, &candidates, error) ||
        !(request.sandbox ? open_named(request.sandbox, &candidates, waiting, error)
                          : open_latest(request, &candidates, waiting, error)))
        return false;
    return !waiting->kept.is_live || !request.will_change ||
           error_set(error, "sandbox %s is still running; end it first", waiting->kept.id);
}

void select_say_nothing_waits(const struct kept *kept)
{
    say("nothing waits in sandbox %s", kept->name ?: kept->id);
}

/* By spelling alone, as git does: the real files may have a link where the copy has a folder. */
static bool make_absolute(const char *folder, const char *operand, char path[PATH_MAX])
{
    struct cursor rest = cursor_from_string(operand), name;
    size_t length = operand[0] == '/' || strcmp(folder, "/") == 0 ? 0 : strlen(folder);

    snprintf(path, PATH_MAX, "%s", folder);
    while (length < PATH_MAX && cursor_take_field(&rest, '/', &name)) {
        if (cursor_equals(name, ".."))
            while (length > 0 && path[--length] != '/')
                continue;
        else if (name.length > 0 && !cursor_equals(name, "."))
            length +=
                (size_t)snprintf(path + length, PATH_MAX - length, "/%.*s", CURSOR_PRINT(name));
    }
    if (length >= PATH_MAX)
        return false;
    path[0] = '/';
    path[length ?: 1] = '\0';
    return true;
}

static bool covers_any(const struct changes *changes, const char *path)
{
    for (size_t i = 0; i < changes->count; i++)
        if (path_is_within(changes->items[i].path, path))
            return true;
    for (size_t i = 0; i < changes->left_out.count; i++)
        if (path_is_within(changes->left_out.items[i], path))
            return true;
    return false;
}

/* For "$PWD/file", where the shell reached the workspace through a link. */
static void resolve_workspace(const char *workspace, char path[PATH_MAX])
{
    char start[PATH_MAX], real[PATH_MAX];

    for (size_t length = 1; length <= strlen(path); length++) {
        if (path[length] != '/' && path[length] != '\0')
            continue;
        snprintf(start, sizeof(start), "%.*s", (int)length, path);
        if (realpath(start, real) && strcmp(real, workspace) == 0 &&
            snprintf(real, sizeof(real), "%s%s", workspace, path + length) < PATH_MAX) {
            memcpy(path, real, strlen(real) + 1);
            return;
        }
    }
}

bool select_paths(const struct waiting *waiting, char *const *operands, struct strings *paths,
                  struct error *error)
{
    const char *workspace = waiting->kept.workspace;
    AUTO_FREE char *here = getcwd(NULL, 0);
    const char *folder = here && path_is_within(here, workspace) ? here : workspace;
    char path[PATH_MAX];

    for (; operands && *operands; operands++) {
        if (!**operands)
            return error_set(error, "a PATH is empty; for the whole folder, give \".\"");
        if (!make_absolute(folder, *operands, path))
            return error_set(error, "%.200s...: the path is too long", *operands);
        resolve_workspace(workspace, path);
        if (!covers_any(&waiting->changes, path))
            return error_set(error, "\"%.400s\" matches no change: nothing waits at %.400s",
                             *operands, path);
        if (!strings_add(paths, path))
            return error_no_memory(error);
    }
    return true;
}

bool select_covers(const struct strings *paths, const char *path)
{
    return paths->count == 0 || paths_find(paths, path);
}

static int compare_with_change(const void *path, const void *change)
{
    return strcmp(path, ((const struct change *)change)->path);
}

const struct change *select_change(const struct changes *changes, const char *path)
{
    return changes->count == 0 ? NULL
                               : bsearch(path, changes->items, changes->count,
                                         sizeof(*changes->items), compare_with_change);
}

size_t select_ignored_length(const struct waiting *waiting, const char *path)
{
    char folder[PATH_MAX];

    snprintf(folder, sizeof(folder), "%s", path);
    for (char *slash = folder; (slash = strchr(slash + 1, '/')); *slash = '/') {
        const struct base_file *base;
        const struct change *change;

        *slash = '\0';
        base = kept_find(&waiting->kept, folder);
        change = select_change(&waiting->changes, folder);
        if (change ? change->is_ignored : base && base->flags & BASE_IGNORED)
            return strlen(folder);
    }
    return strlen(path);
}

/* Only the changes know of a git folder that the workload made. */
static bool is_protected_folder(const struct waiting *waiting, const char *path)
{
    const struct kept *kept = &waiting->kept;
    const struct change *change = select_change(&waiting->changes, path);
    const char *tree = paths_find_outermost(&kept->trees, path);

    return (change && strcmp(change->protected_by ?: "", "git") == 0) ||
           paths_find(&kept->repositories, path) || paths_find(&kept->known_repositories, path) ||
           paths_find(&kept->named, path) ||
           (tree && protected_find(path + strlen(tree), &(size_t){0}));
}

bool select_takes(const struct waiting *waiting, const struct strings *paths,
                  const struct change *change)
{
    const char *named = paths_find(paths, change->path);

    if (change->protected_by)
        return named && (strcmp(named, change->path) == 0 || is_protected_folder(waiting, named));
    if (change->is_ignored)
        return named && strlen(named) >= select_ignored_length(waiting, change->path);
    return named || paths->count == 0;
}
