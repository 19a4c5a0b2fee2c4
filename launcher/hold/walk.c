#include "launcher/hold/walk.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folders.h"
#include "launcher/changes/gitdir.h"
#include "launcher/changes/kept.h"
#include "launcher/changes/protected.h"

enum {
    /* A folder that changed this lately could change again, and keep its ctime. */
    RACY_MS = 50,
    RACY_MS_IN_WHOLE_SECONDS = 2000,
    MISSES_WORTH_A_WRITE = 16,
};

/* A listing has one of these, a name and a NUL for each entry that matters. */
enum {
    ENTRY_FOLDER = 'd',
    ENTRY_LINK = 'l',
    ENTRY_NAME = 'n',
    ENTRY_HEAD = 'g', /* the folder is a git folder */
};

/* The cache is the program's own stamp, and then for each folder a stamp, a length and a listing.
 */
struct cached {
    uint64_t stamp;
    struct cursor listing;
};

struct walk {
    struct findings *findings;
    int top;
    size_t top_length;
    int64_t now_ms;
    struct buffer old_cache, new_cache;
    struct cached *cached;
    size_t cached_count, misses;
    char path[PATH_MAX];
};

static int compare_stamps(const void *left, const void *right)
{
    const struct cached *a = left, *b = right;

    return (a->stamp > b->stamp) - (a->stamp < b->stamp);
}

/* One that is damaged, or that another fwctl with another table wrote, is not used. */
static void load_cache(struct walk *walk, const char *file)
{
    struct cursor rest, stamp, listing;
    struct stat program = {0};
    struct cached *slot;
    uint32_t length;

    stat("/proc/self/exe", &program);
    buffer_append(&walk->new_cache, &(uint64_t){kept_stamp(&program)}, sizeof(uint64_t));
    if (!file_read(AT_FDCWD, file, &walk->old_cache, &(struct error){0}))
        return;
    rest = buffer_view(&walk->old_cache);
    if (!cursor_take(&rest, sizeof(uint64_t), &stamp) ||
        !cursor_same(stamp, buffer_view(&walk->new_cache)))
        return;
    while (cursor_take(&rest, sizeof(uint64_t), &stamp) && cursor_take_u32(&rest, &length) &&
           cursor_take(&rest, length, &listing) &&
           (slot = ARRAY_PUSH(walk->cached, walk->cached_count))) {
        memcpy(&slot->stamp, stamp.data, sizeof(slot->stamp));
        slot->listing = listing;
    }
    if (walk->cached_count > 0)
        qsort(walk->cached, walk->cached_count, sizeof(*walk->cached), compare_stamps);
}

static void fail(struct walk *walk)
{
    if (!path_is_absent(errno) && errno != EACCES && !walk->findings->failure.message[0])
        error_errno(&walk->findings->failure, "cannot search %.512s for protected paths",
                    walk->path);
}

static void found(struct walk *walk, struct strings *list)
{
    if (!strings_add(list, walk->path))
        error_no_memory(&walk->findings->failure);
}

static const char *relative(const struct walk *walk)
{
    return walk->path[walk->top_length] ? walk->path + walk->top_length + 1 : ".";
}

static bool list_folder(struct walk *walk, struct buffer *listing)
{
    AUTO_FOLDER DIR *folder = tree_open_folder(walk->top, relative(walk));
    const struct dirent *entry;

    while ((entry = path_next_entry(folder))) {
        const char *name = entry->d_name;
        struct stat status = {.st_mode = DTTOIF(entry->d_type)};

        if (!status.st_mode && !tree_stat(dirfd(folder), name, &status) && errno != ENOENT)
            return false;
        if (protected_may_start(name) || strcasecmp(name, ".git") == 0)
            buffer_printf(listing, "%c%s%c", ENTRY_NAME, name, '\0');
        if (S_ISDIR(status.st_mode) || S_ISLNK(status.st_mode))
            buffer_printf(listing, "%c%s%c", S_ISDIR(status.st_mode) ? ENTRY_FOLDER : ENTRY_LINK,
                          name, '\0');
        if (strcasecmp(name, "HEAD") == 0 && gitdir_is(dirfd(folder), ""))
            buffer_printf(listing, "%c%c", ENTRY_HEAD, '\0');
    }
    if (listing->failed)
        errno = ENOMEM;
    return errno == 0;
}

/* `fresh` holds the listing if the cache did not. */
static bool get_listing(struct walk *walk, struct buffer *fresh, struct cursor *listing,
                        bool *is_new)
{
    const struct cached *hit = NULL;
    struct cached wanted;
    struct stat status;
    int64_t age_ms;

    if (fstatat(walk->top, relative(walk), &status, AT_SYMLINK_NOFOLLOW) < 0 &&
        !tree_stat(AT_FDCWD, walk->path, &status))
        return false;
    wanted.stamp = kept_stamp(&status);
    *is_new = walk->findings->since && kept_has_changed_since(&status, walk->findings->since);
    if (walk->cached_count > 0)
        hit = bsearch(&wanted, walk->cached, walk->cached_count, sizeof(wanted), compare_stamps);
    if (!hit && !list_folder(walk, fresh))
        return false;
    *listing = hit ? hit->listing : buffer_view(fresh);
    age_ms = walk->now_ms - status.st_ctim.tv_sec * 1000 - status.st_ctim.tv_nsec / 1000000;
    if (age_ms > (status.st_ctim.tv_nsec ? RACY_MS : RACY_MS_IN_WHOLE_SECONDS)) {
        walk->misses += !hit;
        buffer_append(&walk->new_cache, &wanted.stamp, sizeof(wanted.stamp));
        buffer_append_u32(&walk->new_cache, (uint32_t)listing->length);
        buffer_append_cursor(&walk->new_cache, *listing);
    }
    return true;
}

static bool has_head(struct cursor listing)
{
    struct cursor entry;

    while (cursor_take_until(&listing, '\0', &entry))
        if (cursor_equals(entry, (char[]){ENTRY_HEAD, '\0'}))
            return true;
    return false;
}

/*
 * No descriptor is held on the way down, and PATH_MAX bounds the depth. Protected names count in a
 * git folder too, since a link can make any folder a part of the project.
 */
static void walk_folder(struct walk *walk, bool is_in_git)
{
    AUTO_BUFFER struct buffer fresh = buffer_make(INT32_MAX);
    bool is_dot_git = strcasecmp(path_name(walk->path), ".git") == 0;
    struct findings *findings = walk->findings;
    size_t length = strlen(walk->path);
    bool is_new = false, is_git_folder = false;
    struct cursor listing = {0}, name;
    uint8_t kind;

    if (!get_listing(walk, &fresh, &listing, &is_new))
        fail(walk);
    else if ((is_git_folder = is_dot_git || has_head(listing)))
        found(walk, &findings->git_folders);
    while (cursor_take_u8(&listing, &kind) && cursor_take_until(&listing, '\0', &name)) {
        bool is_gits = is_in_git || is_dot_git || (is_git_folder && gitdir_may_use(name));

        if (kind == ENTRY_NAME && cursor_equals_caseless(name, ".git"))
            found(walk, &findings->checkouts);
        walk->path[length] = '/';
        errno = ENAMETOOLONG;
        if (!cursor_to_string(name, walk->path + length + 1, PATH_MAX - length - 1))
            fail(walk);
        else if (kind == ENTRY_FOLDER)
            walk_folder(walk, is_gits);
        else if (kind == ENTRY_LINK && (is_gits || is_new))
            found(walk, is_gits ? &findings->git_links : &findings->new_links);
        else if (kind == ENTRY_NAME && !cursor_equals_caseless(name, ".git"))
            found(walk, &findings->names);
        walk->path[length] = '\0';
    }
}

void walk_tree(const char *top, struct findings *findings)
{
    struct error ignored;
    AUTO_FREE char *scans = folder_in_state("scans", &ignored);
    struct walk walk = {.findings = findings,
                        .top = tree_locate(AT_FDCWD, top),
                        .top_length = strlen(top),
                        .old_cache = buffer_make(INT32_MAX),
                        .new_cache = buffer_make(INT32_MAX)};
    struct timespec now;
    char file[PATH_MAX] = "";

    clock_gettime(CLOCK_REALTIME, &now);
    walk.now_ms = now.tv_sec * 1000 + now.tv_nsec / 1000000;
    memcpy(walk.path, top, walk.top_length + 1);
    if (scans)
        path_join(scans, digest_bytes(cursor_from_string(top)).text, file);
    load_cache(&walk, file);
    if (walk.top < 0)
        fail(&walk);
    else
        walk_folder(&walk, false);
    if (scans && walk.misses >= MISSES_WORTH_A_WRITE && !walk.new_cache.failed &&
        file_make_folders(scans, 0700, &ignored))
        file_replace(file, buffer_view(&walk.new_cache), 0600, &ignored);
    fd_close(&walk.top);
    buffer_free(&walk.old_cache);
    buffer_free(&walk.new_cache);
    free(walk.cached);
}

void findings_free(struct findings *findings)
{
    strings_free(&findings->names);
    strings_free(&findings->checkouts);
    strings_free(&findings->git_folders);
    strings_free(&findings->git_links);
    strings_free(&findings->new_links);
}
