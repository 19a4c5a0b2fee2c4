/* `about` and `base` are records, "KEY VALUE" and a NUL each, since a path may hold any other byte.
 */
#include "launcher/changes/kept.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folders.h"
#include "base/hash.h"

#define FIRST_RECORD "fwctl-changes 1"
#define LAST_RECORD  "end"

enum {
    LOCK_RETRY_MICROSECONDS = 5000
};

static const struct member {
    const char *file, *key;
    enum {
        TEXT,
        NUMBER,
        LIST
    } type;
    size_t offset;
} members[] = {
    {"about", "id", TEXT, offsetof(struct kept, id)},
    {"about", "name", TEXT, offsetof(struct kept, name)},
    {"about", "log", TEXT, offsetof(struct kept, log)},
    {"about", "workspace", TEXT, offsetof(struct kept, workspace)},
    {"about", "summary", TEXT, offsetof(struct kept, summary)},
    {"about", "review", NUMBER, offsetof(struct kept, is_review)},
    {"about", "started", NUMBER, offsetof(struct kept, started)},
    {"about", "bytes", NUMBER, offsetof(struct kept, bytes)},
    {"base", "writable", LIST, offsetof(struct kept, writable)},
    {"base", "known-repository", LIST, offsetof(struct kept, known_repositories)},
    {"base", "known-checkout", LIST, offsetof(struct kept, known_checkouts)},
    {"base", "tree", LIST, offsetof(struct kept, trees)},
    {"base", "cover", LIST, offsetof(struct kept, covers)},
    {"base", "lifted", LIST, offsetof(struct kept, lifted)},
    {"base", "named", LIST, offsetof(struct kept, named)},
    {"base", "repository", LIST, offsetof(struct kept, repositories)},
    {"base", "checkout", LIST, offsetof(struct kept, checkouts)},
};

static void *field_of(const struct kept *kept, const struct member *member)
{
    return (char *)kept + member->offset;
}

struct base_file *kept_find(const struct kept *kept, const char *path)
{
    struct table_entry *entry =
        table_first(&kept->by_path, hash_bytes(cursor_from_string(path), 0));

    for (; entry; entry = table_next(entry))
        if (strcmp(CONTAINER_OF(entry, struct base_file, entry)->path, path) == 0)
            return CONTAINER_OF(entry, struct base_file, entry);
    return NULL;
}

struct base_file *kept_add(struct kept *kept, const char *path)
{
    struct base_file *file = kept_find(kept, path);

    if (file)
        return file;
    file = calloc(1, sizeof(*file) + strlen(path) + 1);
    if (!file || !array_grow(&kept->files, kept->file_count, sizeof(struct base_file *)) ||
        !table_insert(&kept->by_path, &file->entry, hash_bytes(cursor_from_string(path), 0))) {
        free(file);
        return NULL;
    }
    memcpy(file->path, path, strlen(path));
    return kept->files[kept->file_count++] = file;
}

static const char *find_holder(const struct strings *paths, const char *path, bool is_innermost)
{
    const char *found = NULL;

    for (size_t i = 0; i < paths->count; i++)
        if (path_is_within(path, paths->items[i]) &&
            (!found || (strlen(paths->items[i]) > strlen(found)) == is_innermost))
            found = paths->items[i];
    return found;
}

const char *paths_find(const struct strings *paths, const char *path)
{
    return find_holder(paths, path, true);
}

const char *paths_find_outermost(const struct strings *paths, const char *path)
{
    return find_holder(paths, path, false);
}

bool kept_is_exposed(const struct kept *kept, const char *path)
{
    const char *tree = paths_find(&kept->writable, path), *cover = paths_find(&kept->covers, path);

    return tree && (!cover || strlen(tree) > strlen(cover)) && !paths_find(&kept->lifted, path);
}

bool kept_is_in_state(const struct kept *kept, const char *path)
{
    char state[PATH_MAX];

    path_parent(kept->path, state);
    path_parent(state, state);
    return path_is_within(path, state);
}

/* The base has such a folder with no mode, and with its inode in place of a stamp. */
bool kept_cover_is_in_place(const struct kept *kept, const char *path)
{
    const struct base_file *folder;
    char parent[PATH_MAX];
    struct stat status;

    path_parent(path, parent);
    folder = kept_find(kept, parent);
    return !folder || folder->mode || !folder->real ||
           (tree_stat(AT_FDCWD, parent, &status) && status.st_ino == folder->real);
}

bool kept_read_saved(const struct kept *kept, const char *path, struct buffer *content)
{
    AUTO_CLOSE int saved = path_open(kept->folder, "saved");

    return saved >= 0 && tree_read(saved, kept_inside(path), content);
}

uint64_t kept_stamp(const struct stat *status)
{
    static const uint8_t key[HASH_KEY_SIZE];
    const int64_t facts[] = {(int64_t)status->st_ino, status->st_size,
                             status->st_mtim.tv_sec,  status->st_mtim.tv_nsec,
                             status->st_ctim.tv_sec,  status->st_ctim.tv_nsec};

    return hash_keyed(key, cursor_make(facts, sizeof(facts))) | 1;
}

bool kept_rebase(struct kept *kept, const char *path, struct error *error)
{
    struct base_file *file = kept_add(kept, path);
    struct digest digest = {0};
    struct stat status = {0};

    if (!file)
        return error_no_memory(error);
    if (!tree_stat(AT_FDCWD, path, &status) && !path_is_absent(errno))
        return error_errno(error, "cannot look at %.512s", path);
    if ((S_ISREG(status.st_mode) || S_ISLNK(status.st_mode)) &&
        !tree_digest(AT_FDCWD, path, &digest))
        return error_errno(error, "cannot read %.512s", path);
    file->mode = status.st_mode;
    file->size = (uint64_t)status.st_size;
    file->real = kept_stamp(&status);
    file->copy = 0;
    file->digest = digest;
    return true;
}

static void format_member(const struct kept *kept, const struct member *member, struct buffer *out)
{
    const void *field = field_of(kept, member);
    const struct strings *list = field;

    if (member->type == TEXT && *(char *const *)field)
        buffer_printf(out, "%s %s%c", member->key, *(char *const *)field, '\0');
    if (member->type == NUMBER)
        buffer_printf(out, "%s %" PRIx64 "%c", member->key, *(const uint64_t *)field, '\0');
    for (size_t i = 0; member->type == LIST && i < list->count; i++)
        buffer_printf(out, "%s %s%c", member->key, list->items[i], '\0');
}

static bool save(const struct kept *kept, const char *name, struct error *error)
{
    AUTO_BUFFER struct buffer text = buffer_make(INT32_MAX);
    AUTO_CLOSE int fd = -1;
    bool is_starting = kept->running >= 0 && faccessat(kept->folder, name, F_OK, 0) < 0;

    buffer_append(&text, FIRST_RECORD, sizeof(FIRST_RECORD));
    for (size_t i = 0; i < ARRAY_SIZE(members); i++)
        if (strcmp(members[i].file, name) == 0)
            format_member(kept, &members[i], &text);
    for (size_t i = 0; strcmp(name, "base") == 0 && i < kept->file_count; i++) {
        const struct base_file *file = kept->files[i];

        buffer_printf(&text, "file %x %x %" PRIx64 " %" PRIx64 " %" PRIx64 " %s %s%c", file->mode,
                      file->flags, file->size, file->real, file->copy, file->digest.text,
                      file->path, '\0');
    }
    buffer_append(&text, LAST_RECORD, sizeof(LAST_RECORD));
    if (text.failed)
        return error_no_memory(error);
    fd = openat(kept->folder, "draft", O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    return (fd >= 0 && fd_write_all(fd, buffer_view(&text)) && (is_starting || fsync(fd) == 0) &&
            renameat(kept->folder, "draft", kept->folder, name) == 0) ||
           error_errno(error, "cannot write %s/%s", kept->path, name);
}

bool kept_save_about(const struct kept *kept, struct error *error)
{
    return save(kept, "about", error);
}

bool kept_save_base(const struct kept *kept, struct error *error)
{
    return save(kept, "base", error);
}

/* MODE FLAGS SIZE REAL COPY DIGEST PATH. A NUL follows `record`. */
static bool parse_file(struct kept *kept, struct cursor record)
{
    struct cursor word;
    struct base_file *file;
    uint64_t numbers[5];

    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
        if (!cursor_take_until(&record, ' ', &word) ||
            !cursor_to_number(word, 16, UINT64_MAX, &numbers[i]))
            return false;
    if (!cursor_take_until(&record, ' ', &word) || record.length < 2 || record.length >= PATH_MAX ||
        record.data[0] != '/' || !(file = kept_add(kept, (const char *)record.data)))
        return false;
    file->mode = (mode_t)numbers[0];
    file->flags = (unsigned)numbers[1];
    file->size = numbers[2];
    file->real = numbers[3];
    file->copy = numbers[4];
    return cursor_to_string(word, file->digest.text, sizeof(file->digest.text));
}

static bool parse_record(struct kept *kept, struct cursor record)
{
    struct cursor key;

    if (!cursor_take_until(&record, ' ', &key))
        return false;
    if (cursor_equals(key, "file"))
        return parse_file(kept, record);
    for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
        void *field = field_of(kept, &members[i]);

        if (!cursor_equals(key, members[i].key))
            continue;
        if (members[i].type == NUMBER)
            return cursor_to_number(record, 16, UINT64_MAX, field);
        if (members[i].type == LIST)
            return strings_add_text(field, record);
        free(*(char **)field);
        return (*(char **)field = strndup((const char *)record.data, record.length)) != NULL;
    }
    return false;
}

static bool load(struct kept *kept, const char *name, struct error *error)
{
    AUTO_BUFFER struct buffer text = buffer_make(INT32_MAX);
    struct cursor rest, record;

    if (!tree_read(kept->folder, name, &text))
        return error_errno(error, "cannot read %s/%s", kept->path, name);
    rest = buffer_view(&text);
    if (cursor_take_until(&rest, '\0', &record) && cursor_equals(record, FIRST_RECORD))
        while (cursor_take_until(&rest, '\0', &record) && parse_record(kept, record))
            continue;
    if (cursor_at_end(&rest) && text.end > 0 && cursor_equals(record, LAST_RECORD) && kept->id &&
        kept->workspace)
        return true;
    return error_set(error, "%s/%s is damaged, or from a later fwctl; the files are in %s/tree",
                     kept->path, name, kept->path);
}

static bool open_folder(struct kept *kept, const char *id, bool make, struct error *error)
{
    AUTO_FREE char *changes = folder_in_state("changes", error);
    AUTO_FREE char *path = changes ? folder_join(changes, id) : NULL;

    *kept = (struct kept){.folder = -1, .tree = -1, .running = -1};
    if (!path)
        return changes && error_no_memory(error);
    if (make && !file_make_folders(path, 0700, error))
        return false;
    kept->path = realpath(path, NULL);
    if (kept->path)
        kept->folder = open(kept->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return kept->folder >= 0 || error_errno(error, "cannot open %s", path);
}

/* A POSIX lock, which the janitor does not inherit; it does keep the folder's. */
static bool mark_running(struct kept *kept, struct error *error)
{
    kept->running = openat(kept->folder, "running", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    return (kept->running >= 0 && lockf(kept->running, F_TLOCK, 0) == 0) ||
           error_errno(error, "cannot lock %s/running", kept->path);
}

/* Closing the file would drop that lock, so a supervisor must not ask this of its own. */
static void check_running(struct kept *kept)
{
    AUTO_CLOSE int fd = openat(kept->folder, "running", O_RDWR | O_CLOEXEC);

    kept->is_live = fd >= 0 && lockf(fd, F_TEST, 0) < 0;
    kept->is_orphaned = fd >= 0 && !kept->is_live;
}

static bool open_tree(struct kept *kept, struct error *error)
{
    kept->tree = path_open(kept->folder, "tree");
    return kept->tree >= 0 || error_errno(error, "cannot open %s/tree", kept->path);
}

bool kept_create(struct kept *kept, const char *id, struct error *error)
{
    struct timespec now;

    if (!open_folder(kept, id, true, error))
        return false;
    if (flock(kept->folder, LOCK_EX | LOCK_NB) < 0 || mkdirat(kept->folder, "tree", 0700) < 0)
        return error_errno(error, "cannot make %s/tree", kept->path);
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    kept->started = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
    kept->id = strdup(id);
    return (kept->id || error_no_memory(error)) && mark_running(kept, error) &&
           open_tree(kept, error);
}

bool kept_resume(struct kept *kept, const char *id, struct error *error)
{
    char link[PATH_MAX];

    snprintf(link, sizeof(link), "../%s", id);
    if (symlinkat(path_name(kept->path), kept->folder, link) < 0)
        return error_errno(error, "cannot make %s/%s", kept->path, link);
    strings_free(&kept->writable);
    strings_free(&kept->covers);
    strings_free(&kept->known_repositories);
    strings_free(&kept->known_checkouts);
    free(kept->id);
    kept->id = strdup(id);
    return (kept->id || error_no_memory(error)) && mark_running(kept, error);
}

bool kept_peek(struct kept *kept, const char *id, struct error *error)
{
    if (!open_folder(kept, id, false, error))
        return false;
    check_running(kept);
    return load(kept, "about", error);
}

bool kept_open(struct kept *kept, const char *id, struct error *error)
{
    bool is_locked = false;

    if (!open_folder(kept, id, false, error))
        return false;
    while (!is_locked && !kept->is_live) {
        is_locked = flock(kept->folder, LOCK_EX | LOCK_NB) == 0;
        if (!is_locked && errno != EWOULDBLOCK)
            return error_errno(error, "cannot lock %s", kept->path);
        check_running(kept);
        if (!is_locked && !kept->is_live)
            usleep(LOCK_RETRY_MICROSECONDS);
    }
    return load(kept, "about", error) && load(kept, "base", error) && open_tree(kept, error);
}

static bool list(struct strings *names, unsigned char type, struct error *error)
{
    AUTO_FREE char *path = folder_in_state("changes", error);
    AUTO_FOLDER DIR *folder = path ? opendir(path) : NULL;
    const struct dirent *entry;

    if (!path)
        return false;
    while ((entry = path_next_entry(folder)))
        if ((entry->d_type == type || entry->d_type == DT_UNKNOWN) &&
            !strings_add(names, entry->d_name))
            return error_no_memory(error);
    return errno == 0 || errno == ENOENT || error_errno(error, "cannot list %s", path);
}

bool kept_list(struct strings *ids, struct error *error)
{
    return list(ids, DT_DIR, error);
}

void kept_end(struct kept *kept)
{
    unlinkat(kept->folder, "running", 0);
    fd_close(&kept->running);
    kept->is_orphaned = false;
}

void kept_unlock(struct kept *kept)
{
    flock(kept->folder, LOCK_UN);
}

/* The ids of the sandboxes that resumed it. */
static void remove_links(const struct kept *kept)
{
    CLEANUP(strings_free) struct strings names = {0};
    AUTO_CLOSE int changes = path_open(kept->folder, "..");

    list(&names, DT_LNK, &(struct error){0});
    for (size_t i = 0; i < names.count; i++) {
        char destination[NAME_MAX + 1] = "";

        if (readlinkat(changes, names.items[i], destination, NAME_MAX) > 0 &&
            strcmp(destination, path_name(kept->path)) == 0)
            unlinkat(changes, names.items[i], 0);
    }
}

bool kept_remove(struct kept *kept, struct error *error)
{
    if (kept->id && strcmp(kept->id, path_name(kept->path)) != 0)
        remove_links(kept);
    /* A rename needs no room on the disk. */
    if (renameat2(kept->folder, "base", kept->folder, "running", RENAME_NOREPLACE) < 0)
        unlinkat(kept->folder, "base", 0);
    unlinkat(kept->folder, "about", 0);
    return (tree_remove(kept->folder, "tree", NULL, error) ||
            error_wrap(error, "%s", kept->path)) &&
           tree_remove(AT_FDCWD, kept->path, NULL, error);
}

void kept_close(struct kept *kept)
{
    if (!kept->path)
        return;
    for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
        if (members[i].type == TEXT)
            free(*(char **)field_of(kept, &members[i]));
        else if (members[i].type == LIST)
            strings_free(field_of(kept, &members[i]));
    }
    strings_free(&kept->appeared);
    table_free(&kept->by_path, NULL);
    for (size_t i = 0; i < kept->file_count; i++)
        free(kept->files[i]);
    free(kept->files);
    free(kept->path);
    fd_close(&kept->running);
    fd_close(&kept->tree);
    fd_close(&kept->folder);
    *kept = (struct kept){0};
}
