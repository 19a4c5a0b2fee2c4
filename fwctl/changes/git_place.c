#include "fwctl/changes/git_place.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/gitconfig.h"

static const struct git_operation operations[] = {
    {"rebase-merge", "rebase", "rebase --quit"},
    {"rebase-apply/applying", "am", "am --quit"},
    {"rebase-apply", "rebase", "rebase --quit"},
    {"MERGE_HEAD", "merge", "merge --quit"},
    {"CHERRY_PICK_HEAD", "cherry-pick", "cherry-pick --quit"},
    {"REVERT_HEAD", "revert", "revert --quit"},
    {"sequencer", "cherry-pick or revert", "cherry-pick --quit"},
    {"BISECT_LOG", "bisection", "bisect reset HEAD"},
};

/* The repository that the real `name` in `folder` is, or names after `prefix`. */
static struct git_repository *follow(struct git_repository *all, const char *folder,
                                     const char *name, const char *prefix)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved = {0};
    AUTO_BUFFER struct buffer text = buffer_make(PATH_MAX);
    struct cursor link;
    char path[PATH_MAX];

    if (!path_join(folder, name, path) ||
        (path_read(path, &text, &(struct error){0}) &&
         !(gitconfig_parse_link(buffer_view(&text), prefix, &link) &&
           cursor_to_string(link, path, sizeof(path)))) ||
        !path_resolve(&resolved, folder, path))
        return NULL;
    for (; all->folder; all++)
        if (strcmp(all->folder, resolved.real) == 0)
            return all;
    return NULL;
}

struct git_repository *git_repositories(const struct kept *kept)
{
    struct git_repository *all = calloc(kept->repositories.count + 1, sizeof(*all)), *found;

    for (size_t i = 0; all && i < kept->repositories.count; i++)
        all[i].folder = kept->repositories.items[i];
    for (struct git_repository *each = all; all && each->folder; each++)
        each->common = (follow(all, each->folder, "commondir", "") ?: each)->folder;
    for (size_t i = 0; all && i < kept->checkouts.count; i++)
        if ((found = follow(all, kept->checkouts.items[i], ".git", "gitdir: ")) && !found->checkout)
            found->checkout = kept->checkouts.items[i];
    return all;
}

static bool add_variable(struct strings *environment, const char *name, const char *start,
                         const char *end)
{
    char text[3 * PATH_MAX];

    snprintf(text, sizeof(text), "%s=%s%s", name, start, end);
    return strings_add(environment, text);
}

/* A work tree is always named, since the one in git's settings may be gone. */
bool git_ask(const struct git_place *place, struct git_call *call, struct error *error)
{
    const struct git_repository *repository = place->repository;
    CLEANUP(strings_free) struct strings environment = {0};
    struct git_call made = *call;
    char saved[PATH_MAX] = "";
    bool is_done = true;

    made.folder = "/";
    if (place->version == PLACE_REAL && repository->checkout)
        made.folder = repository->checkout;
    if (place->version == PLACE_START)
        is_done =
            path_join(place->confined->kept->path, "saved", saved) &&
            add_variable(&environment, "GIT_OBJECT_DIRECTORY", repository->common, "/objects");
    for (size_t i = 0; call->environment && call->environment[i]; i++)
        is_done = is_done && strings_add(&environment, call->environment[i]);
    if (!is_done || !add_variable(&environment, "GIT_DIR", saved, repository->folder) ||
        !add_variable(&environment, "GIT_WORK_TREE", made.folder, "") ||
        !strings_add(&environment, "GIT_GRAFT_FILE="))
        return error_no_memory(error);
    made.environment = (const char *const *)environment.items;
    is_done = place->version == PLACE_COPY ? confined_run(place->confined, place->git, &made, error)
                                           : git_run(place->git, &made, error);
    call->status = made.status;
    return is_done;
}

static bool is_garbled(const char *command, struct error *error)
{
    return error_set(error, "git %s printed a name or a value that is not valid", command);
}

bool git_ask_line(const struct git_place *place, const char *const *arguments, struct cursor input,
                  char line[PATH_MAX], struct error *error)
{
    AUTO_BUFFER struct buffer text = buffer_make(PATH_MAX);
    struct git_call call = {
        .arguments = arguments, .input = input, .output = &text, .may_say_no = true};

    return git_ask(place, &call, error) &&
           (cursor_to_string(cursor_trim(buffer_view(&text)), line, PATH_MAX) ||
            is_garbled(arguments[0], error));
}

static bool read_head(const struct git_place *place, struct git_state *state, struct error *error)
{
    char target[PATH_MAX], id[PATH_MAX], value[2 * PATH_MAX];

    if (!git_ask_line(place, GIT_LIST("symbolic-ref", "-q", "HEAD"), (struct cursor){0}, target,
                      error) ||
        (!target[0] && !git_ask_line(place, GIT_LIST("rev-parse", "-q", "--verify", "HEAD"),
                                     (struct cursor){0}, id, error)))
        return false;
    if (target[0] ? !git_is_ref_name(cursor_from_string(target))
                  : !git_is_id(cursor_from_string(id)))
        return error_set(error, "HEAD is not valid");
    snprintf(value, sizeof(value), "%s %s",
             target[0] ? git_value_id(git_state_get(state, target)).text : id, target);
    return git_state_set(state, "HEAD", value) || error_no_memory(error);
}

bool git_read_refs(const struct git_place *place, struct git_state *state, struct error *error)
{
    AUTO_BUFFER struct buffer text = buffer_make(GIT_LISTING_MAX);
    struct git_call call = {.arguments = GIT_LIST("for-each-ref", GIT_REF_FORMAT), .output = &text};
    size_t count = 0;

    if (!git_ask(place, &call, error))
        return false;
    if (!git_state_parse_refs(state, buffer_view(&text)))
        return is_garbled("for-each-ref", error);
    for (size_t i = 0; i < state->count; i++) {
        if (git_name_starts(state->items[i].name, "refs/bisect/") ||
            git_name_starts(state->items[i].name, "refs/rewritten/"))
            free(state->items[i].name);
        else
            state->items[count++] = state->items[i];
    }
    state->count = count;
    return read_head(place, state, error);
}

/* Without the setting, git would clear the sparse flag of each file that it finds present. */
bool git_read_index(const struct git_place *place, struct git_state *state, struct error *error)
{
    AUTO_BUFFER struct buffer text = buffer_make(GIT_LISTING_MAX);
    struct git_call call = {.arguments = GIT_LIST("-c", "sparse.expectFilesOutsideOfPatterns=true",
                                                  "ls-files", "-z", "--stage", "--debug"),
                            .output = &text};

    return git_ask(place, &call, error) &&
           (git_state_parse_index(state, buffer_view(&text)) || is_garbled("ls-files", error));
}

const struct git_operation *git_find_unfinished(const struct kept *kept, const char *folder,
                                                bool is_begun)
{
    char path[PATH_MAX];
    struct stat status;

    for (size_t i = 0; i < ARRAY_SIZE(operations); i++)
        if (path_join(folder, operations[i].file, path) &&
            tree_stat(kept->tree, kept_inside(path), &status) == is_begun &&
            !kept_find(kept, path) == is_begun && (is_begun || tree_stat(AT_FDCWD, path, &status)))
            return &operations[i];
    return NULL;
}

bool git_is_rebasing(const char *folder, const char *branch)
{
    static const char *const files[] = {"rebase-merge/head-name", "rebase-apply/head-name"};
    char path[PATH_MAX];

    for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
        AUTO_BUFFER struct buffer text = buffer_make(PATH_MAX);

        if (path_join(folder, files[i], path) && tree_read(AT_FDCWD, path, &text) &&
            cursor_equals(cursor_trim(buffer_view(&text)), branch))
            return true;
    }
    return false;
}

bool git_add_line(struct strings *lines, struct error *error, const char *format, ...)
{
    AUTO_BUFFER struct buffer text = buffer_make(INT32_MAX), line = buffer_make(INT32_MAX);
    va_list arguments;

    va_start(arguments, format);
    buffer_vprintf(&text, format, arguments);
    va_end(arguments);
    buffer_append_printable(&line, buffer_view(&text));
    return (!text.failed && !line.failed && strings_add_text(lines, buffer_view(&line))) ||
           error_no_memory(error);
}
