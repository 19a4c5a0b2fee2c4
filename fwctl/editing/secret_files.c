#include "fwctl/editing/secret_files.h"

#include <errno.h>
#include <unistd.h>

#include "base/credential.h"
#include "base/gitconfig.h"
#include "base/gitignore.h"
#include "fwctl/say.h"
#include "launcher/fs/globs.h"
#include "launcher/git/tracked.h"

enum {
    DEPTH_MAX = 16,
    CONTENT_MAX = 1 << 20
};

/* Other people's packages, whose keys are samples and test data. */
static const char *const installed[] = {".git", "node_modules", "site-packages", "vendor"};

struct scan {
    char here[PATH_MAX], top[PATH_MAX];
    struct strings found, tracked;
    bool failed;
};

static void scan_free(struct scan *scan)
{
    strings_free(&scan->found);
    strings_free(&scan->tracked);
}

static bool is_variable(struct cursor value)
{
    struct cursor name;

    value = cursor_trim(value);
    if (cursor_skip_prefix(&value, "\""))
        cursor_skip_suffix(&value, "\"");
    return cursor_skip_prefix(&value, "${") && cursor_take_until(&value, '}', &name) &&
           cursor_at_end(&value);
}

/* Hiding an .npmrc that only names a variable would send npm to its public registry. */
static bool has_literal(struct cursor text, const char *mark)
{
    for (struct cursor line, key; cursor_take_field(&text, '\n', &line);)
        if (memmem(line.data, line.length, mark, strlen(mark)) &&
            !(cursor_take_until(&line, '=', &key) && is_variable(line)))
            return true;
    return false;
}

static bool is_secret(const char *path)
{
    AUTO_BUFFER struct buffer content = buffer_make(CONTENT_MAX);
    const char *mark = credential_mark_of_file(path_name(path));
    struct error ignored;

    return mark && (!mark[0] || (path_read(path, &content, &ignored) &&
                                 has_literal(buffer_view(&content), mark)));
}

/* Another repository has an index of its own. */
static bool is_ours(const char *folder)
{
    char dot_git[PATH_MAX];

    for (size_t i = 0; i < ARRAY_SIZE(installed); i++)
        if (strcmp(path_name(folder), installed[i]) == 0)
            return false;
    return path_join(folder, ".git", dot_git) && access(dot_git, F_OK) < 0;
}

/* Of a folder that git ignores, only the top is looked at: secrets/ has them there, build/ not. */
static void search(struct scan *scan, const char *path, unsigned depth)
{
    AUTO_FOLDER DIR *folder = opendir(path);
    bool goes_deeper = depth < DEPTH_MAX && !gitignore_has_folder(scan->top, path);
    const struct dirent *entry;
    char child[PATH_MAX];
    struct stat status;

    if (!folder)
        say("cannot look for secret files in %s: %m", path);
    while ((entry = path_next_entry(folder))) {
        if (!path_join(path, entry->d_name, child) || lstat(child, &status) < 0)
            continue;
        if (S_ISDIR(status.st_mode) && goes_deeper && is_ours(child))
            search(scan, child, depth + 1);
        else if (stat(child, &status) == 0 && S_ISREG(status.st_mode) && is_secret(child))
            scan->failed |= !strings_add(&scan->found, child);
    }
}

static void note_tracked(void *context, const char *path, UNUSED mode_t mode)
{
    struct scan *scan = context;

    if (paths_find_above(&scan->found, path))
        scan->failed |= !strings_add(&scan->tracked, path);
}

static bool read_tracked(struct scan *scan)
{
    AUTO_BUFFER struct buffer link = buffer_make(PATH_MAX);
    AUTO_RESOLVED_PATH struct resolved_path folder = {0};
    char named[PATH_MAX];
    struct error ignored;
    struct cursor text;

    return path_join(scan->top, ".git", named) &&
           (!path_read(named, &link, &ignored) ||
            (gitconfig_parse_link(buffer_view(&link), "gitdir: ", &text) &&
             cursor_to_string(text, named, sizeof(named)))) &&
           path_resolve(&folder, scan->top, named) &&
           tracked_visit(folder.real, scan->top, note_tracked, scan);
}

/* A policy is UTF-8, and has no way to write a "$" that starts no variable. */
static bool can_be_written(const char *name)
{
    struct cursor rest = cursor_from_string(name);
    uint32_t character;

    while (cursor_take_utf8(&rest, &character))
        if (character == '$')
            return false;
    return cursor_at_end(&rest);
}

bool secret_files_find(struct strings *entries)
{
    CLEANUP(scan_free) struct scan scan = {0};
    char entry[PATH_MAX];
    bool is_checkout;

    if (!getcwd(scan.here, sizeof(scan.here))) {
        say("cannot look for secret files: %m");
        return true;
    }
    is_checkout = tracked_find_top(scan.here, scan.top);
    if (!is_checkout)
        memcpy(scan.top, scan.here, sizeof(scan.top));
    search(&scan, scan.here, 0);
    paths_sort(&scan.found);
    if (scan.found.count > 0 && is_checkout && !read_tracked(&scan))
        say("cannot read git's index, so the files to hide may include tracked ones");
    paths_sort(&scan.tracked);
    for (size_t i = 0; i < scan.found.count; i++) {
        const char *name = scan.found.items[i] + strlen(scan.here) + 1;

        if (paths_find_above(&scan.tracked, scan.found.items[i]))
            continue;
        if (!can_be_written(name))
            say("not hiding %s: a policy cannot spell that name; hide it with a glob", name);
        else if (strchr("~!", name[0]) && path_join(".", name, entry))
            scan.failed |= !strings_add(entries, entry);
        else
            scan.failed |= !strings_add(entries, name);
    }
    return !scan.failed;
}
