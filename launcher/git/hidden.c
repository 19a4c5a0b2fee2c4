/*
 * Keeps git inside from taking a hidden file for an emptied one, with no change to the repository.
 *
 * The system's gitattributes give each hidden path a clean filter that answers with what the index
 * has, and fails for a file that is not tracked. Those are also added to info/exclude, as it is
 * seen inside. A hidden folder gets an empty file for each that git tracks in it, or they would
 * count as deleted.
 */
#include <stdio.h>
#include <unistd.h>

#include "launcher/fs/globs.h"
#include "launcher/git/git.h"
#include "launcher/git/tracked.h"
#include "launcher/workload/environment.h"

#define FILTER            "fwctl-hidden"
#define SETTINGS_PATH     "/run/fwctl/gitconfig"
#define SYSTEM_SETTINGS   "/etc/gitconfig"
#define SYSTEM_ATTRIBUTES "/etc/gitattributes"

enum {
    TEXT_MAX = 64 << 20
};

/* The attributes hold in every repository, so any file but an empty read-only one is let through.
 */
static const char settings[] =
    "[filter \"" FILTER "\"]\n"
    "\trequired = true\n"
    "\tsmudge = cat\n"
    "\tclean = \"f=%f; if test -s ./\\\"$f\\\" || test -w ./\\\"$f\\\" || ! test -e ./\\\"$f\\\"; "
    "then cat; else git cat-file blob :0:\\\"$f\\\" 2>/dev/null || "
    "{ echo fwctl: \\\"$f\\\" is hidden, so git cannot add it >&2; false; }; fi\"\n";

struct checkout {
    struct view *view;
    const struct strings *hidden; /* sorted */
    const char *top;
    char common[PATH_MAX];  /* the git folder that has info/ */
    struct strings tracked; /* of the hidden files */
    const char *fault;      /* why git will get `faulty` wrong all the same */
    char faulty[PATH_MAX];
};

static void checkout_free(struct checkout *checkout)
{
    strings_free(&checkout->tracked);
}

/* A pattern for that path alone, with no blank, which would end it in an attributes file. */
static void append_pattern(struct buffer *text, const char *top, const char *path)
{
    for (const char *byte = path + strlen(top); *byte; byte++)
        if (byte_is_blank((uint8_t)*byte))
            buffer_append_string(text, "[[:space:]]");
        else
            buffer_printf(text, "%s%c", strchr("*?[\\", *byte) ? "\\" : "", *byte);
}

/* Whether an attributes file speaks of a filter for `path`, and so overrules the system's. */
static bool sets_filter(const char *file, const char *path)
{
    AUTO_BUFFER struct buffer text = buffer_make(TEXT_MAX);
    struct cursor rest, line, word;
    struct error ignored;

    path_read(file, &text, &ignored);
    for (rest = buffer_view(&text); cursor_take_field(&rest, '\n', &line);) {
        struct gitignore_rule rule;

        if (!memmem(line.data, line.length, "filter", strlen("filter")) ||
            !cursor_take_word(&line, &word))
            continue;
        rule = gitignore_parse(word);
        if (gitignore_matches(&rule, cursor_from_string(path), false))
            return true;
    }
    return false;
}

static bool has_own_filter(const struct checkout *checkout, const char *path)
{
    char folder[PATH_MAX], file[PATH_MAX];

    for (path_parent(path, folder); path_is_within(folder, checkout->top);
         path_parent(folder, folder))
        if (path_join(folder, ".gitattributes", file) &&
            !paths_find_above(checkout->hidden, file) &&
            sets_filter(file, path + strlen(folder) + 1))
            return true;
    return path_join(checkout->common, "info/attributes", file) &&
           sets_filter(file, path + strlen(checkout->top) + 1);
}

/* The index alone shapes a hidden folder: the real one could be probed with a forged index. */
static void visit_tracked(void *context, const char *path, mode_t mode)
{
    struct checkout *checkout = context;
    struct plan *plan = &checkout->view->plan;
    char parent[PATH_MAX];
    const char *fault = NULL;

    if (!paths_find_above(checkout->hidden, path))
        return;
    path_parent(path, parent);
    if (paths_find_above(checkout->hidden, parent)) {
        if (S_ISLNK(mode))
            fault = "it is a link in a hidden folder, which git takes for deleted";
        else
            plan_add(plan, S_ISREG(mode) ? MOUNT_TEXT : MOUNT_FRAME, path,
                     S_ISREG(mode) ? mode : S_IFDIR);
    }
    if (S_ISREG(mode)) {
        plan->failed |= !strings_add(&checkout->tracked, path);
        if (!checkout->fault && has_own_filter(checkout, path))
            fault = "the repository's attributes give it a filter, to which it is empty";
    }
    if (fault && !checkout->fault) {
        checkout->fault = fault;
        snprintf(checkout->faulty, sizeof(checkout->faulty), "%s", path);
    }
}

static bool is_visible(const struct checkout *checkout, const char *folder, const char *name,
                       char path[PATH_MAX])
{
    return path_join(folder, name, path) && view_shows(checkout->view, path) &&
           !paths_find_above(checkout->hidden, path);
}

/* False if git cannot work there, inside. A .git file may name any folder. */
static bool read_checkout(struct checkout *checkout)
{
    AUTO_RESOLVED_PATH struct resolved_path own = {0};
    AUTO_RESOLVED_PATH struct resolved_path named = {0};
    AUTO_RESOLVED_PATH struct resolved_path common = {0};
    const struct resolved_path *folder = &own;
    struct view *view = checkout->view;
    char path[PATH_MAX];

    if (!is_visible(checkout, checkout->top, ".git", path) || !view_find(view, &own, "/", path))
        return false;
    if (git_follow_file(view, checkout->top, &named))
        folder = &named;
    if (!S_ISDIR(folder->mode) || !is_visible(checkout, folder->real, "index", path))
        return false;
    snprintf(checkout->common, sizeof(checkout->common), "%s",
             git_follow(view, folder->real, "commondir", "", &common) ? common.real : folder->real);
    if (!tracked_visit(folder->real, checkout->top, visit_tracked, checkout))
        notice_printf(view->launch,
                      "warning: cannot read %s, so git may commit hidden files as empty or deleted",
                      path);
    paths_sort(&checkout->tracked);
    return true;
}

static void add_excludes(const struct checkout *checkout, struct buffer *lines)
{
    AUTO_BUFFER struct buffer text = buffer_make(2 * TEXT_MAX);
    AUTO_RESOLVED_PATH struct resolved_path file = {0};
    struct view *view = checkout->view;
    char path[PATH_MAX];

    /* With no file to cover, the filter refuses them. */
    if (!is_visible(checkout, checkout->common, "info/exclude", path) ||
        !view_find(view, &file, "/", path) || file.links.count > 0 ||
        !view_read(view, "/", path, &text))
        return;
    buffer_printf(&text, "\n# Hidden by fwctl\n%s", buffer_string(lines));
    plan_add_bytes(&view->plan, MOUNT_TEXT, path, buffer_view(&text));
    view->plan.failed |= text.failed || lines->failed;
}

static void tell_of_tracked(const struct checkout *checkout)
{
    const struct launch *launch = checkout->view->launch;
    const struct strings *tracked = &checkout->tracked;

    if (checkout->fault)
        notice_printf(launch, "warning: do not let git add the hidden %s inside: %s",
                      checkout->faulty, checkout->fault);
    else if (tracked->count > 0)
        notice_printf(
            launch,
            "git tracks the hidden %s%s; inside, commits keep the content, but it shows as "
            "modified until `git add -u`, and `git stash` and `git reset --hard` fail on it",
            tracked->items[0], tracked->count > 1 ? " and more" : "");
}

/* `files` are the hidden files that lie in this checkout. */
static void plan_checkout(struct checkout *checkout, const struct strings *files,
                          struct buffer *attributes)
{
    AUTO_BUFFER struct buffer excludes = buffer_make(TEXT_MAX);

    if (!read_checkout(checkout))
        return;
    for (size_t i = 0; i < checkout->tracked.count; i++) {
        append_pattern(attributes, checkout->top, checkout->tracked.items[i]);
        buffer_append_string(attributes, " filter=" FILTER "\n");
    }
    for (size_t i = 0; i < files->count; i++) {
        const char *path = files->items[i];

        if (paths_find_above(&checkout->tracked, path) || gitignore_has_file(checkout->top, path))
            continue;
        append_pattern(attributes, checkout->top, path);
        buffer_append_string(attributes, " filter=" FILTER "\n");
        append_pattern(&excludes, checkout->top, path);
        buffer_append_u8(&excludes, '\n');
    }
    if (buffer_length(&excludes) > 0)
        add_excludes(checkout, &excludes);
    tell_of_tracked(checkout);
}

/* The variable is for a git that is told to skip the system's settings, and the file for one that
 * is started with no variables. */
static void install(struct view *view, struct buffer *attributes, const char *search_path,
                    struct strings *environment)
{
    AUTO_BUFFER struct buffer parameters = buffer_make(TEXT_MAX);
    const char *given = environment_get(environment, "GIT_CONFIG_PARAMETERS");
    CLEANUP(command_free) struct command git = {0};
    struct error ignored;

    plan_add_text(&view->plan, MOUNT_TEXT, SETTINGS_PATH, settings);
    buffer_printf(&parameters, "'include.path=" SETTINGS_PATH "' %s", given ?: "");
    view->plan.failed |=
        attributes->failed || parameters.failed ||
        !environment_set(environment, "GIT_CONFIG_PARAMETERS", buffer_string(&parameters)) ||
        !command_find(&git, (char *[]){(char[]){"git"}, NULL}, search_path, &ignored);
    if (!etc_append(view, SYSTEM_ATTRIBUTES, buffer_string(attributes)) ||
        !etc_append(view, SYSTEM_SETTINGS, "[include]\n\tpath = " SETTINGS_PATH "\n") ||
        environment_get(environment, "GIT_ATTR_NOSYSTEM") ||
        (git.real_path && strcmp(git.real_path, "/usr/bin/git") != 0))
        notice_printf(view->launch,
                      "warning: %s may commit hidden files as empty, unless it reads "
                      "fwctl's " SYSTEM_ATTRIBUTES,
                      git.real_path ?: "git");
}

/* A hidden path in a checkout that the workload can change. */
struct hidden_path {
    const char *path; /* the plan's */
    size_t top_length;
    bool is_folder;
};

static int compare_tops(const void *left, const void *right)
{
    const struct hidden_path *a = left, *b = right;

    if (a->top_length != b->top_length)
        return a->top_length < b->top_length ? -1 : 1;
    return strncmp(a->path, b->path, a->top_length);
}

static size_t list_hidden(struct view *view, struct strings *all, struct hidden_path **changeable)
{
    CLEANUP(strings_free) struct strings trees = {0};
    struct plan *plan = &view->plan;
    char parent[PATH_MAX], top[PATH_MAX];
    size_t count = 0;

    for (size_t i = 0; i < plan->count; i++)
        if (plan->mounts[i].kind == MOUNT_WRITE || plan->mounts[i].kind == MOUNT_OVERLAY ||
            (plan->mounts[i].kind == MOUNT_COPY && !plan->only_reads_kept))
            plan->failed |= !strings_add(&trees, plan->mounts[i].path);
    paths_sort(&trees);
    for (const struct mount *mount = plan->mounts; mount < plan->mounts + plan->count; mount++) {
        struct hidden_path *hidden;

        if (mount->kind != MOUNT_HIDE)
            continue;
        plan->failed |= !strings_add(all, mount->path);
        path_parent(mount->path, parent);
        if (!paths_find_above(&trees, parent) || !tracked_find_top(parent, top))
            continue;
        hidden = ARRAY_PUSH(*changeable, count);
        if (hidden)
            *hidden = (struct hidden_path){mount->path, strlen(top), S_ISDIR(mount->mode)};
        plan->failed |= !hidden;
    }
    paths_sort(all);
    if (*changeable)
        qsort(*changeable, count, sizeof(**changeable), compare_tops);
    return count;
}

void git_plan_hidden(struct view *view, const char *search_path, struct strings *environment)
{
    AUTO_BUFFER struct buffer attributes = buffer_make(TEXT_MAX);
    CLEANUP(strings_free) struct strings all = {0};
    AUTO_FREE struct hidden_path *hidden = NULL;
    size_t count = list_hidden(view, &all, &hidden);
    char top[PATH_MAX];

    for (size_t first = 0, end; first < count; first = end) {
        CLEANUP(checkout_free) struct checkout checkout = {view, &all, .top = top};
        CLEANUP(strings_free) struct strings files = {0};

        snprintf(top, sizeof(top), "%.*s", (int)hidden[first].top_length, hidden[first].path);
        for (end = first; end < count && compare_tops(&hidden[first], &hidden[end]) == 0; end++)
            view->plan.failed |= !hidden[end].is_folder && !strings_add(&files, hidden[end].path);
        plan_checkout(&checkout, &files, &attributes);
    }
    if (buffer_length(&attributes) > 0)
        install(view, &attributes, search_path, environment);
}
