/*
 * A repository's work is the difference between two states: the one at the start, as git outside
 * reads it from saved/, and the copy's, as a confined git reads it. Git is asked only of those
 * repositories whose files have been touched.
 */
#include "fwctl/changes/commits.h"

#include <errno.h>
#include <stdio.h>

#include "fwctl/changes/commits_ignored.h"
#include "launcher/changes/gitdir.h"

#define LINES_MAX "--max-count=200"

enum {
    TOUCHED_REFS = 1 << 0,
    TOUCHED_INDEX = 1 << 1,
    SEARCH_DEPTH = 16,
};

static const struct {
    const char *name;
    unsigned touches;
} state_files[] = {
    {"HEAD", TOUCHED_REFS},     {"packed-refs", TOUCHED_REFS}, {"refs", TOUCHED_REFS},
    {"reftable", TOUCHED_REFS}, {"index", TOUCHED_INDEX},
};

struct search {
    struct kept *kept;
    struct changes *changes;
    struct commits *commits;
    struct git git;
    struct confined confined;
    struct buffer imported;
};

/* Whether the copy of `path`, or anything beneath it, is new, gone or has been written. */
static bool is_touched(const struct kept *kept, const char *path)
{
    const struct base_file *base = kept_find(kept, path);
    AUTO_FOLDER DIR *folder = NULL;
    const struct dirent *entry;
    struct stat status;

    if (!tree_stat(kept->tree, kept_inside(path), &status))
        return base && base->mode;
    if (!base || (base->mode & S_IFMT) != (status.st_mode & S_IFMT))
        return true;
    if (!S_ISDIR(status.st_mode))
        return kept_stamp(&status) != base->copy;
    /* What has gone from it is still in saved/. */
    for (int is_saved = 0; is_saved < 2; is_saved++) {
        char inner[PATH_MAX];

        snprintf(inner, sizeof(inner), "%s%s", is_saved ? "saved" : "tree", path);
        path_close_folder(&folder);
        folder = tree_open_folder(kept->folder, inner);
        while ((entry = path_next_entry(folder)))
            if (!path_join(path, entry->d_name, inner) ||
                (is_saved ? !tree_stat(kept->tree, kept_inside(inner), &status)
                          : is_touched(kept, inner)))
                return true;
    }
    return false;
}

static unsigned find_touched(const struct kept *kept, const char *folder)
{
    unsigned touched = 0;
    char path[PATH_MAX];

    for (size_t i = 0; i < ARRAY_SIZE(state_files); i++)
        if (!path_join(folder, state_files[i].name, path) || is_touched(kept, path))
            touched |= state_files[i].touches;
    return touched;
}

static bool check_no_fifo(DIR *folder, int depth, struct error *error)
{
    const struct dirent *entry;

    while (depth > 0 && (entry = path_next_entry(folder))) {
        AUTO_FOLDER DIR *inner =
            entry->d_type == DT_DIR ? tree_open_folder(dirfd(folder), entry->d_name) : NULL;

        if (entry->d_type == DT_FIFO)
            return error_set(error, "its git folder has a FIFO, %s", entry->d_name);
        if (inner && !check_no_fifo(inner, depth - 1, error))
            return false;
    }
    return true;
}

/* These would give an error that misleads, or make git wait until its time is up. */
static bool check_folder(const struct kept *kept, const char *path, struct error *error)
{
    AUTO_FOLDER DIR *folder = tree_open_folder(kept->tree, kept_inside(path));

    return folder ? check_no_fifo(folder, SEARCH_DEPTH, error)
                  : error_set(error, "the sandbox removed or replaced its git folder");
}

/* A worktree that the workload added comes back as files, but the commit at its HEAD does not. */
static bool add_new_worktrees(const struct kept *kept, const char *common, struct git_state *state)
{
    char path[PATH_MAX], name[PATH_MAX], value[PATH_MAX];
    AUTO_FOLDER DIR *folder = path_join(common, "worktrees", path)
                                  ? tree_open_folder(kept->tree, kept_inside(path))
                                  : NULL;
    const struct dirent *entry;

    while ((entry = path_next_entry(folder))) {
        AUTO_BUFFER struct buffer text = buffer_make(sizeof(struct git_id) + 1);

        snprintf(name, sizeof(name), "refs/" COMMITS_WORKTREE "%s/HEAD", entry->d_name);
        if (!git_is_ref_name(cursor_from_string(name)) ||
            !path_join(common, name + strlen("refs/"), path) || kept_find(kept, path) ||
            !tree_read(kept->tree, kept_inside(path), &text) ||
            !git_is_id(cursor_trim(buffer_view(&text))))
            continue;
        snprintf(value, sizeof(value), "%.*s ", CURSOR_PRINT(cursor_trim(buffer_view(&text))));
        if (!git_state_set(state, name + strlen("refs/"), value))
            return false;
    }
    return true;
}

static void list_known(const struct git_state *state, struct buffer *lines)
{
    for (size_t i = 0; i < state->count; i++) {
        struct git_id id = git_value_id(state->items[i].value);

        if (!git_name_is_entry(state->items[i].name) && id.text[0])
            buffer_printf(lines, "^%s\n", id.text);
    }
}

static bool take_imported(const struct search *search, struct commit_work *work, unsigned touched,
                          struct git_state *base)
{
    struct cursor rest = buffer_view(&search->imported), folder, name, value;
    CLEANUP(git_state_free) struct git_state latest = {0};

    while (cursor_take_until(&rest, '\0', &folder) && cursor_take_until(&rest, '\0', &name) &&
           cursor_take_until(&rest, '\0', &value)) {
        if (!cursor_equals(folder, work->repository.folder) ||
            (git_name_is_entry((const char *)name.data) && !(touched & TOUCHED_INDEX)))
            continue;
        work->is_head_imported |= cursor_equals(name, "HEAD");
        if (!git_state_set(&latest, (const char *)name.data, (const char *)value.data))
            return false;
    }
    for (const struct git_item *item = latest.items; item < latest.items + latest.count; item++)
        if ((git_name_starts(item->name, "refs/heads/") && !git_state_get(base, item->name)[0] &&
             !strings_add(&work->own_branches, item->name)) ||
            !git_state_set(base, item->name, item->value))
            return false;
    return true;
}

/* HEAD moves with its branch; where that is all that happened to it, only a checkout cares. */
static bool differs(const struct git_repository *repository, const char *name, const char *old,
                    const char *new)
{
    if (git_name_starts(name, "refs/") && repository->common != repository->folder)
        return false;
    if (strcmp(name, "HEAD") == 0 && !repository->checkout)
        return strcmp(git_value_stored(old), git_value_stored(new)) != 0;
    return strcmp(old, new) != 0;
}

static bool compare_states(struct commit_work *work, const struct git_state *base,
                           const struct git_state *copy)
{
    for (size_t i = 0, j = 0; i < base->count || j < copy->count;) {
        int order = i == base->count   ? 1
                    : j == copy->count ? -1
                                       : strcmp(base->items[i].name, copy->items[j].name);
        const char *name = order < 0 ? base->items[i].name : copy->items[j].name;
        const char *old = order <= 0 ? base->items[i++].value : "";
        const char *new = order >= 0 ? copy->items[j++].value : "";

        if (differs(&work->repository, name, old, new) &&
            !(git_state_set(&work->old, name, old) && git_state_set(&work->new, name, new)))
            return false;
    }
    return true;
}

static struct git_place place_of(struct search *search, const struct commit_work *work, int version)
{
    return (struct git_place){&search->git, &work->repository, version, &search->confined};
}

static bool read_work(struct search *search, struct commit_work *work, unsigned touched,
                      struct error *error)
{
    const struct git_repository *repository = &work->repository;
    struct git_place start = place_of(search, work, PLACE_START);
    struct git_place now = place_of(search, work, PLACE_COPY);
    CLEANUP(git_state_free) struct git_state base = {0}, copy = {0}, index = {0};

    if (!add_new_worktrees(search->kept, repository->folder, &copy))
        return error_no_memory(error);
    if (repository->checkout && !(touched & TOUCHED_INDEX) &&
        ignored_has_new(search->changes, repository->checkout))
        ignored_clear_tracked(search->changes, repository->checkout,
                              git_find(&search->git, search->kept, error) &&
                                      git_read_index(&start, &index, error)
                                  ? &index
                                  : NULL);
    if (!touched && copy.count == 0)
        return true;
    git_state_free(&copy);
    if (!check_folder(search->kept, repository->folder, error) ||
        !git_find(&search->git, search->kept, error) ||
        (touched & TOUCHED_INDEX &&
         !(git_read_index(&start, &base, error) && git_read_index(&now, &copy, error))) ||
        !git_read_refs(&start, &base, error) || !git_read_refs(&now, &copy, error))
        return false;
    if (touched & TOUCHED_INDEX)
        ignored_clear_tracked(search->changes, repository->checkout, &copy);
    work->known = buffer_make(GIT_LISTING_MAX);
    list_known(&base, &work->known);
    if (!take_imported(search, work, touched, &base) ||
        !add_new_worktrees(search->kept, repository->folder, &copy) ||
        !compare_states(work, &base, &copy))
        return error_no_memory(error);
    if (buffer_length(&search->imported) > 0)
        list_known(&base, &work->known);
    return !work->known.failed || error_no_memory(error);
}

/* What was only fetched or stashed is not counted. */
static void list_wanted(const struct commit_work *work, struct buffer *lines)
{
    for (const struct git_item *item = work->new.items; item < work->new.items + work->new.count;
         item++)
        if (git_value_id(item->value).text[0] &&
            (strcmp(item->name, "HEAD") == 0 || git_name_starts(item->name, "refs/heads/") ||
             git_name_starts(item->name, "refs/tags/") ||
             git_name_starts(item->name, COMMITS_WORKTREE)))
            buffer_printf(lines, "%s\n", git_value_id(item->value).text);
}

static bool read_commits(struct search *search, const struct commit_work *common,
                         struct error *error)
{
    AUTO_BUFFER struct buffer tips = buffer_make(GIT_LISTING_MAX), text = buffer_make(1 << 20);
    struct git_call call = {.arguments = GIT_LIST("rev-list", LINES_MAX, "--no-commit-header",
                                                  "--format=%h %<(200,trunc)%s", "--ignore-missing",
                                                  "--stdin"),
                            .output = &text};
    struct git_place place = place_of(search, common, PLACE_COPY);
    struct commits *commits = search->commits;
    struct commit_work *end = commits->work + commits->work_count;
    struct cursor rest, line;
    char answer[PATH_MAX];
    uint64_t count;

    for (struct commit_work *work = commits->work; work < end; work++)
        if (work->repository.common == common->repository.folder)
            list_wanted(work, &tips);
    if (buffer_length(&tips) == 0)
        return true;
    for (struct commit_work *work = commits->work; work < end; work++)
        if (work->repository.common == common->repository.folder)
            buffer_append_cursor(&tips, buffer_view(&work->known));
    call.input = buffer_view(&tips);
    if (!git_ask(&place, &call, error) ||
        !git_ask_line(&place, GIT_LIST("rev-list", "--count", "--ignore-missing", "--stdin"),
                      call.input, answer, error))
        return false;
    if (!cursor_to_number(cursor_from_string(answer), 10, UINT32_MAX, &count))
        return error_set(error, "git rev-list printed no count");
    commits->count += count;
    for (struct commit_work *work = commits->work; work < end; work++)
        work->has_commits |= work->repository.common == common->repository.folder && count > 0;
    for (rest = buffer_view(&text); count-- > 0 && cursor_take_field(&rest, '\n', &line);)
        if (!strings_add_text(&commits->lines, cursor_trim(line)))
            return error_no_memory(error);
    return true;
}

static bool list_refs(struct commits *commits, const struct commit_work *work)
{
    for (size_t i = 0; i < work->new.count; i++) {
        const struct git_item *old = &work->old.items[i], *new = &work->new.items[i];
        struct commit_ref *ref;

        if (git_name_is_entry(new->name)) {
            commits->staged++;
            continue;
        }
        if (!(ref = ARRAY_PUSH(commits->refs, commits->ref_count)))
            return false;
        ref->repository = work->repository.folder;
        ref->name = new->name;
        ref->target = git_value_target(new->value);
        memcpy(ref->old, git_value_id(old->value).text, sizeof(ref->old));
        memcpy(ref->new, git_value_id(new->value).text, sizeof(ref->new));
    }
    return true;
}

/* `error` has the cause. */
static bool note_damage(struct search *search, struct commit_work *work, struct error *error)
{
    struct error cause = *error;

    work->is_damaged = true;
    if (work->repository.checkout)
        ignored_clear_tracked(search->changes, work->repository.checkout, NULL);
    return git_add_line(&search->commits->notes, error,
                        "cannot read the commits in the copy of %s: %s",
                        git_repository_name(&work->repository), cause.message);
}

static bool note_unfinished(struct search *search, const struct git_repository *repository,
                            struct error *error)
{
    const struct git_operation *operation =
        git_find_unfinished(search->kept, repository->folder, true);

    return !operation ||
           git_add_line(&search->commits->notes, error,
                        "the copy of %s has an unfinished %s; to finish it: fwctl run --resume %s",
                        git_repository_name(repository), operation->name,
                        search->kept->name ?: search->kept->id);
}

static bool find_work(struct search *search, struct error *error)
{
    AUTO_FREE struct git_repository *all = git_repositories(search->kept);
    struct commits *commits = search->commits;
    struct commit_work *work, *end;

    if (!all || !(commits->work = calloc(search->kept->repositories.count + 1, sizeof(*work))))
        return error_no_memory(error);
    for (; all[commits->work_count].folder; commits->work_count++)
        commits->work[commits->work_count].repository = all[commits->work_count];
    end = commits->work + commits->work_count;
    for (work = commits->work; work < end; work++) {
        const struct git_repository *repository = &work->repository;
        unsigned touched = find_touched(search->kept, repository->folder);

        /* The removal of a worktree is a change of files. */
        if (gitdir_is_linked(repository->folder) &&
            !tree_stat(search->kept->tree, kept_inside(repository->folder), &(struct stat){0}))
            continue;
        if (!repository->checkout)
            touched &= TOUCHED_REFS;
        else if (repository->common != repository->folder)
            touched |= find_touched(search->kept, repository->common) & TOUCHED_REFS;
        if (!(read_work(search, work, touched, error) || note_damage(search, work, error)) ||
            !note_unfinished(search, repository, error))
            return false;
    }
    for (work = commits->work; work < end; work++) {
        if (!work->is_damaged && !read_commits(search, work, error) &&
            !note_damage(search, work, error))
            return false;
        if (!list_refs(commits, work))
            return error_no_memory(error);
    }
    return true;
}

bool commits_find(struct kept *kept, struct changes *changes, struct commits *commits,
                  struct error *error)
{
    struct search search = {.kept = kept,
                            .changes = changes,
                            .commits = commits,
                            .confined.kept = kept,
                            .imported = buffer_make(INT32_MAX)};
    bool is_done;

    if (!kept->is_review)
        return true;
    is_done = (tree_read(kept->folder, COMMITS_IMPORTED, &search.imported) || errno == ENOENT ||
               error_errno(error, "cannot read %s/" COMMITS_IMPORTED, kept->path)) &&
              ignored_mark(kept, changes, error) && find_work(&search, error);
    ignored_clear_folders(changes);
    confined_close(&search.confined);
    buffer_free(&search.imported);
    return is_done;
}

void commits_free(struct commits *commits)
{
    for (size_t i = 0; i < commits->work_count; i++) {
        git_state_free(&commits->work[i].old);
        git_state_free(&commits->work[i].new);
        buffer_free(&commits->work[i].known);
        strings_free(&commits->work[i].own_branches);
    }
    free(commits->work);
    free(commits->refs);
    strings_free(&commits->lines);
    strings_free(&commits->notes);
    *commits = (struct commits){0};
}
