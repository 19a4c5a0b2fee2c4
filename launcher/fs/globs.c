/*
 * A glob is split at the last slash before its first wildcard. What comes before is resolved as any
 * path is. The rest is matched as a line of a .gitignore in that folder would be, by a search that
 * follows no link and enters no .git.
 */
#include "launcher/fs/globs.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/tree.h"

enum {
    EXPANDED_MAX = 16 << 20 /* so that a path that is too long is told by resolving it */
};

static int compare_paths(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void paths_sort(struct strings *paths)
{
    size_t kept = 1;

    if (paths->count == 0)
        return;
    qsort(paths->items, paths->count, sizeof(char *), compare_paths);
    for (size_t i = 1; i < paths->count; i++) {
        if (strcmp(paths->items[kept - 1], paths->items[i]) == 0)
            free(paths->items[i]);
        else
            paths->items[kept++] = paths->items[i];
    }
    paths->count = kept;
    paths->items[kept] = NULL;
}

const char *paths_find_above(const struct strings *sorted, const char *path)
{
    char above[PATH_MAX], *key = above, **found;

    if (sorted->count == 0)
        return NULL;
    snprintf(above, sizeof(above), "%s", path);
    while (!(found = bsearch(&key, sorted->items, sorted->count, sizeof(key), compare_paths)) &&
           above[1])
        path_parent(above, above);
    return found ? *found : NULL;
}

static bool is_tree(const struct view *view, const struct mount *mount)
{
    return mount->kind == view->workspace_kind || mount->kind == MOUNT_WRITE ||
           mount->kind == MOUNT_COPY || mount->kind == MOUNT_READ || mount->kind == MOUNT_INSTALLED;
}

bool view_shows(const struct view *view, const char *path)
{
    for (size_t i = 0; i < view->plan.count; i++)
        if (is_tree(view, &view->plan.mounts[i]) && path_is_within(path, view->plan.mounts[i].path))
            return true;
    return false;
}

struct search {
    const struct globs *globs;
    int copy; /* see globs_search */
    struct glob_matches *matches;
    struct strings trees;   /* what the sandbox shows, sorted */
    struct strings waiting; /* folders */
    bool *has_match;        /* for each glob */
    struct error failure;
    bool failed;
};

static void search_free(struct search *search)
{
    strings_free(&search->trees);
    strings_free(&search->waiting);
    free(search->has_match);
}

static void search_fail(struct search *search, const char *path, int problem)
{
    search->failed = true;
    error_set(&search->failure, "%.512s: %s", path, strerror(problem));
}

static void search_add(struct search *search, struct strings *list, const char *path)
{
    if (!strings_add(list, path))
        search_fail(search, path, ENOMEM);
}

static bool is_beneath(const char *path, const char *root, struct cursor *relative)
{
    *relative = cursor_from_string(path);
    return cursor_skip_prefix(relative, root) && (!root[1] || cursor_skip_prefix(relative, "/"));
}

/* The last glob of a layer that fits has that layer's word. No layer can overrule another. */
static bool is_match(struct search *search, const char *path, bool is_folder)
{
    const struct pattern *decider = NULL;
    struct cursor relative;
    bool result = false;

    for (size_t i = search->globs->count; i-- > 0;) {
        const struct glob *glob = &search->globs->items[i];

        if (!is_beneath(path, glob->root, &relative) ||
            !gitignore_matches(&glob->rule, relative, is_folder))
            continue;
        if (search->has_match)
            search->has_match[i] = true;
        if (!decider || decider->layer != glob->source->layer) {
            decider = glob->source;
            result |= !glob->rule.is_negated;
        }
    }
    return result;
}

bool globs_match(const struct globs *globs, const char *path, bool is_folder)
{
    struct search search = {.globs = globs};
    char above[PATH_MAX];

    if (!globs)
        return false;
    for (snprintf(above, sizeof(above), "%s", path); above[1]; path_parent(above, above))
        if (is_match(&search, above, is_folder || strcmp(above, path) != 0))
            return true;
    return false;
}

static bool leads_to_a_tree(const struct search *search, const char *folder)
{
    if (paths_find_above(&search->trees, folder))
        return true;
    for (size_t i = 0; i < search->trees.count; i++)
        if (path_is_within(search->trees.items[i], folder))
            return true;
    return false;
}

static bool is_worth_entering(const struct search *search, const char *root, const char *folder)
{
    struct cursor relative;

    for (size_t i = 0; i < search->globs->count; i++) {
        const struct glob *glob = &search->globs->items[i];

        if (!glob->rule.is_negated && strcmp(glob->root, root) == 0 &&
            is_beneath(folder, root, &relative) && gitignore_reaches_into(&glob->rule, relative))
            return leads_to_a_tree(search, folder);
    }
    return false;
}

/* A workload can enter a folder that it cannot list, and open one that it owns. */
static void note_closed(struct search *search, const char *path)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;
    struct stat status;

    if (!path_resolve(&resolved, "/", path))
        search_fail(search, path, ENOMEM);
    else if (lstat(resolved.found, &status) < 0 || status.st_uid == geteuid() ||
             access(resolved.found, X_OK) == 0)
        search_add(search, &search->matches->closed, resolved.found);
}

static DIR *open_folder(const struct search *search, const char *path)
{
    if (search->copy >= 0)
        return tree_open_folder(search->copy, path[1] ? path + 1 : ".");
    return access(path, X_OK) == 0 ? opendir(path) : NULL;
}

static void search_folder(struct search *search, const char *root, const char *path)
{
    AUTO_FOLDER DIR *folder = open_folder(search, path);
    const struct dirent *entry;
    char child[PATH_MAX];
    struct stat status;

    while ((entry = path_next_entry(folder))) {
        bool is_folder = entry->d_type == DT_DIR;

        if (strcmp(entry->d_name, ".git") == 0)
            continue;
        if (!path_join(path, entry->d_name, child)) {
            errno = ENAMETOOLONG;
            break;
        }
        if (entry->d_type == DT_UNKNOWN)
            is_folder = fstatat(dirfd(folder), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
                        S_ISDIR(status.st_mode);
        if (is_match(search, child, is_folder))
            search_add(search, &search->matches->paths, child);
        else if (is_folder && is_worth_entering(search, root, child))
            search_add(search, &search->waiting, child);
    }
    if (errno == EACCES)
        note_closed(search, path);
    else if (errno && !path_is_absent(errno))
        search_fail(search, path, errno);
}

static void search_all(struct search *search, const struct view *view)
{
    CLEANUP(strings_free) struct strings roots = {0};
    const struct globs *globs = search->globs;

    search->has_match = calloc(globs->count, sizeof(bool));
    if (!search->has_match) {
        search_fail(search, view->workspace, ENOMEM);
        return;
    }
    for (size_t i = 0; i < view->plan.count; i++)
        if (is_tree(view, &view->plan.mounts[i]))
            search_add(search, &search->trees, view->plan.mounts[i].path);
    for (size_t i = 0; i < globs->count; i++)
        if (!globs->items[i].rule.is_negated)
            search_add(search, &roots, globs->items[i].root);
    paths_sort(&search->trees);
    paths_sort(&roots);
    for (size_t i = 0; i < roots.count; i++) {
        search_add(search, &search->waiting, roots.items[i]);
        while (search->waiting.count > 0) {
            AUTO_FREE char *folder = search->waiting.items[--search->waiting.count];

            search->waiting.items[search->waiting.count] = NULL;
            search_folder(search, roots.items[i], folder);
        }
    }
    paths_sort(&search->matches->paths);
    paths_sort(&search->matches->closed);
}

bool globs_search(const struct view *view, const struct globs *globs, int copy,
                  struct glob_matches *matches)
{
    CLEANUP(search_free) struct search search = {globs, copy, .matches = matches};

    if (globs->count > 0)
        search_all(&search, view);
    return !search.failed;
}

/* One entry as it is being read. */
struct entry {
    struct view *view;
    const struct pattern *pattern;
    const char *verb, *doing;
    const char *starts[3]; /* the folders that it starts in if it is relative; ends with NULL */
};

/* `text` with its variables replaced, and from `start` if it is relative. Malloc'd, or NULL. */
static char *expand(const struct entry *entry, const char *start, const char *text)
{
    AUTO_BUFFER struct buffer path = buffer_make(EXPANDED_MAX);
    struct view *view = entry->view;
    const char *project = view->launch->policy->project ?: view->workspace;
    char *whole = NULL;
    bool is_relative;

    if (!path_expand(text, view->host_home, project, &path))
        return NULL;
    is_relative = start && buffer_string(&path)[0] != '/';
    if (path.failed || asprintf(&whole, "%s%s%s", is_relative ? start : "", is_relative ? "/" : "",
                                buffer_string(&path)) < 0) {
        view->plan.failed = true;
        return NULL;
    }
    return whole;
}

static void add_glob(const struct entry *entry, const char *start, struct globs *globs)
{
    const char *written = entry->pattern->text, *text = written + (written[0] == '!');
    const char *end = text + strcspn(text, "*?[\\"), *slash;
    AUTO_RESOLVED_PATH struct resolved_path root = {0};
    AUTO_FREE char *head = NULL, *folder = NULL;
    struct view *view = entry->view;
    struct glob *glob;

    /* An exception may have no wildcard, and its last slash may only say that it is a folder. */
    slash = memrchr(text, '/', (size_t)(end - text) - (!*end && end > text));
    head = strndup(text, slash ? (size_t)(slash + 1 - text) : 0);
    folder = head ? expand(entry, start, head) : NULL;
    glob = folder ? ARRAY_PUSH(globs->items, globs->count) : NULL;
    if (!glob) {
        view->plan.failed = true;
        return;
    }
    if (!view_find(view, &root, "/", folder) && root.problem != EACCES)
        view_check(view, entry->verb, written, root.problem);
    /* Were a link changed, the next run would search somewhere else. */
    for (size_t i = 0; written[0] != '!' && i < root.links.count; i++)
        plan_add(&view->plan, MOUNT_PROTECT, root.links.items[i], S_IFLNK);
    *glob = (struct glob){entry->pattern, strdup(root.real),
                          .text = expand(entry, NULL, slash ?: text)};
    view->plan.failed |= !glob->root || !glob->text;
    glob->rule = gitignore_parse(cursor_from_string(glob->text ?: ""));
    glob->rule.is_negated = written[0] == '!';
}

static void add_plain(const struct entry *entry, const char *path, bool is_spare,
                      struct globs *globs)
{
    struct plain_path *plain = ARRAY_PUSH(globs->plain, globs->plain_count);

    if (plain)
        *plain = (struct plain_path){entry->pattern->text, strdup(path),
                                     is_spare || entry->pattern->ceiling};
    entry->view->plan.failed |= !plain || !plain->path;
}

static bool follows_a_glob(const struct pattern *pattern, const struct globs *globs)
{
    return globs->count > 0 && globs->items[globs->count - 1].source->layer == pattern->layer;
}

static void add_entry(const struct entry *entry, struct globs *globs)
{
    CLEANUP(strings_free) struct strings paths = {0};
    const struct launch *launch = entry->view->launch;
    const char *text = entry->pattern->text;
    bool is_exception = text[0] == '!', exists = false;
    bool is_glob =
        (is_exception || strpbrk(text, "*?[")) && gitignore_glob_is_valid(cursor_from_string(text));
    struct stat status;

    for (const char *const *start = entry->starts; *start; start++) {
        AUTO_FREE char *path = expand(entry, *start, text);
        AUTO_FREE char *bare = is_exception ? expand(entry, *start, text + 1) : NULL;

        if (!path || (is_exception && !bare)) {
            notice_printf(launch, "not %s %s: a variable in it has no value",
                          is_exception ? "heeding" : entry->doing, text);
            return;
        }
        exists |= lstat(path, &status) == 0;
        entry->view->plan.failed |= !strings_contain(&paths, path) && !strings_add(&paths, path);
    }
    /* Brackets are common in names. The other wildcards are not, and a workload can make names. */
    if (is_glob && exists && strpbrk(text, "*?"))
        notice_printf(launch,
                      "warning: %s only the file that is named %s; remove that file if you "
                      "mean the glob",
                      entry->doing, text);
    if (is_exception && is_glob && !exists && !follows_a_glob(entry->pattern, globs)) {
        notice_printf(launch,
                      "not heeding %s: an exception applies only to the globs before it "
                      "in the same policy",
                      text);
        return;
    }
    for (size_t i = 0; i < paths.count; i++) {
        if (!is_glob || exists) {
            add_plain(entry, paths.items[i], i > 0 || (exists && paths.count > 1), globs);
            continue;
        }
        add_glob(entry, entry->starts[i], globs);
        entry->view->plan.failed |=
            !is_exception && !strings_add(&globs->spellings, paths.items[i]);
    }
}

static void tell_of_idle_globs(const struct view *view, const struct search *search,
                               const char *doing)
{
    const struct globs *globs = search->globs;

    for (size_t first = 0, end; first < globs->count; first = end) {
        const struct glob *glob = &globs->items[first];
        bool has_match = glob->rule.is_negated || glob->source->ceiling;

        for (end = first; end < globs->count && globs->items[end].source == glob->source; end++)
            has_match |= search->has_match[end];
        /* What is copied from the home is not searched, but matched file by file. */
        if (!has_match &&
            !(view->launch->policy->filesystem.copy.count > 0 && view->host_home &&
              path_is_within(glob->root, view->host_home) && !view_shows(view, glob->root)))
            notice_printf(view->launch, "not %s %s: it matches nothing", doing, glob->source->text);
    }
}

void globs_expand(struct view *view, const struct patterns *patterns, const char *verb,
                  const char *doing, struct globs *globs)
{
    CLEANUP(search_free) struct search search = {globs, -1, .matches = &globs->matches};
    const struct policy *policy = view->launch->policy;

    for (size_t i = 0; i < patterns->count && !view->plan.failed; i++) {
        const struct pattern *pattern = &patterns->items[i];
        const char *project =
            pattern->layer == policy->project_layer || pattern->ceiling ? policy->project : NULL;

        add_entry(&(struct entry){view, pattern, verb, doing, {view->workspace, project}}, globs);
    }
    if (globs->count == 0 || view->plan.failed)
        return;
    search_all(&search, view);
    if (search.failed) {
        view_fail(view, "cannot search for what to %s in %s", verb, search.failure.message);
        return;
    }
    tell_of_idle_globs(view, &search, doing);
    for (size_t i = 0; i < globs->matches.closed.count; i++) {
        const char *folder = globs->matches.closed.items[i];

        view_check(view, "search for the globs' matches in", folder, EACCES);
        if (!view->failed)
            notice_printf(view->launch,
                          "%s all of %s: it cannot be searched for the globs' matches", doing,
                          folder);
        view->plan.failed |= !strings_add(&globs->matches.paths, folder);
    }
    paths_sort(&globs->matches.paths);
}

void globs_free_matches(struct glob_matches *matches)
{
    strings_free(&matches->paths);
    strings_free(&matches->closed);
}

void globs_free(struct globs *globs)
{
    for (size_t i = 0; i < globs->plain_count; i++)
        free(globs->plain[i].path);
    for (size_t i = 0; i < globs->count; i++) {
        free(globs->items[i].root);
        free(globs->items[i].text);
    }
    free(globs->plain);
    free(globs->items);
    globs_free_matches(&globs->matches);
    strings_free(&globs->spellings);
}
