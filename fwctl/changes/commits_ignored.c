#include "fwctl/changes/commits_ignored.h"

#include <stdio.h>

#include "launcher/changes/git.h"

/* The path from `folder` on, with its first slash; NULL unless it lies beneath. */
static const char *beneath(const char *folder, const char *path)
{
    return path_is_within(path, folder) && path[strlen(folder)] ? path + strlen(folder) : NULL;
}

/* How git is asked of a change. The dot keeps a name from being read as a pathspec's magic. */
static bool format_question(const struct kept *kept, const char *top, const struct change *change,
                            char question[PATH_MAX + 2])
{
    const char *rest = beneath(top, change->path);
    char parent[PATH_MAX];

    if (!rest || change->old_mode || paths_find(&kept->repositories, change->path))
        return false;
    path_parent(change->path, parent);
    snprintf(question, PATH_MAX + 2, ".%s%s", rest, S_ISDIR(change->new_mode) ? "/" : "");
    return strcmp(paths_find(&kept->checkouts, parent) ?: top, top) == 0;
}

static bool mark_beneath(const struct kept *kept, const char *top, struct changes *changes,
                         struct error *error)
{
    AUTO_BUFFER struct buffer questions = buffer_make(INT32_MAX), answers = buffer_make(INT32_MAX);
    struct git_call call = {.folder = top,
                            .arguments = GIT_LIST("check-ignore", "--no-index", "-z", "--stdin"),
                            .output = &answers,
                            .may_say_no = true};
    char question[PATH_MAX + 2];
    struct cursor rest, answer;
    struct error ignored;
    struct git git;

    for (size_t i = 0; i < changes->count; i++)
        if (format_question(kept, top, &changes->items[i], question))
            buffer_append(&questions, question, strlen(question) + 1);
    if (questions.failed)
        return error_no_memory(error);
    call.input = buffer_view(&questions);
    if (call.input.length == 0 || !git_find(&git, kept, &ignored) ||
        !git_run(&git, &call, &ignored))
        return true;
    /* Git repeats those that it ignores, in their order. */
    rest = buffer_view(&answers);
    for (size_t i = 0; cursor_take_until(&rest, '\0', &answer); i++) {
        while (i < changes->count && !(format_question(kept, top, &changes->items[i], question) &&
                                       cursor_equals(answer, question)))
            i++;
        if (i < changes->count)
            changes->items[i].is_ignored = true;
    }
    return true;
}

bool ignored_mark(const struct kept *kept, struct changes *changes, struct error *error)
{
    for (size_t i = 0; i < kept->checkouts.count; i++)
        if (!mark_beneath(kept, kept->checkouts.items[i], changes, error))
            return false;
    /* The workspace may be a subfolder of a repository. */
    for (size_t i = 0; i < kept->trees.count; i++)
        if (!strings_contain(&kept->checkouts, kept->trees.items[i]) &&
            !mark_beneath(kept, kept->trees.items[i], changes, error))
            return false;
    return true;
}

bool ignored_has_new(const struct changes *changes, const char *checkout)
{
    for (size_t i = 0; i < changes->count; i++)
        if (changes->items[i].is_ignored && !changes->items[i].old_mode &&
            beneath(checkout, changes->items[i].path))
            return true;
    return false;
}

void ignored_clear_tracked(struct changes *changes, const char *checkout,
                           const struct git_state *index)
{
    for (struct change *change = changes->items; change < changes->items + changes->count;
         change++) {
        const char *rest = change->is_ignored ? beneath(checkout, change->path) : NULL;
        char name[PATH_MAX];

        if (rest && snprintf(name, sizeof(name), ":%s", rest + 1) > 0)
            change->is_ignored = index && !git_state_get(index, name)[0];
    }
}

static int compare_path(const void *path, const void *change)
{
    return strcmp(path, ((const struct change *)change)->path);
}

/* A folder sorts before what is in it, so going backwards reaches every level. */
void ignored_clear_folders(struct changes *changes)
{
    for (size_t i = changes->count; i-- > 0;) {
        char path[PATH_MAX];
        struct change *parent;

        path_parent(changes->items[i].path, path);
        parent = bsearch(path, changes->items, i, sizeof(*parent), compare_path);
        if (parent && !changes->items[i].is_ignored)
            parent->is_ignored = false;
    }
}
