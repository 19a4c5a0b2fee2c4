#include "launcher/git/index.h"

#define OPENSSL_API_COMPAT 10101 /* see base/digest.c */
#include <endian.h>
#include <fcntl.h>
#include <openssl/sha.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/tree.h"

enum {
    INDEX_MAX = 1 << 30,
    REFRESHED_MAX = 1 << 20, /* bytes of a file */
    FLAG_EXTENDED = 0x4000,
    NAME_LENGTH_MASK = 0xfff,
};

/* Version 4 spells a path as how much to drop from the one before, and what to add. */
static bool take_shared_length(struct index_reader *reader, size_t *shared)
{
    size_t dropped = 0, length = strlen(reader->path);
    uint8_t byte;

    while (dropped <= length && cursor_take_u8(&reader->rest, &byte)) {
        dropped = dropped << 7 | (byte & 0x7f);
        if (!(byte & 0x80)) {
            *shared = length - dropped;
            return dropped <= length;
        }
        dropped++;
    }
    return false;
}

bool index_next(struct index_reader *reader)
{
    struct cursor *rest = &reader->rest, name;
    size_t before = rest->length, shared = 0;
    uint16_t flags;

    if (reader->entries_left == 0)
        return false;
    reader->offset = reader->file.length - before;
    for (size_t i = 0; i < INDEX_FIELDS; i++)
        if (!cursor_take_u32(rest, &reader->fields[i]))
            return false;
    if (!cursor_take(rest, reader->hash_size, &reader->id) || !cursor_take_u16(rest, &flags) ||
        (flags & FLAG_EXTENDED && !cursor_skip(rest, 2)) ||
        (reader->version == 4 && !take_shared_length(reader, &shared)) ||
        !cursor_take_until(rest, '\0', &name) ||
        !cursor_to_string(name, reader->path + shared, sizeof(reader->path) - shared) ||
        shared + name.length != (flags & NAME_LENGTH_MASK) ||
        (reader->version < 4 && !cursor_skip(rest, (rest->length - before) % 8)))
        return false;
    reader->entries_left--;
    return true;
}

bool index_open(struct index_reader *reader, struct cursor file, size_t hash_size)
{
    struct index_reader trial;
    uint32_t size;

    *reader = (struct index_reader){.file = file, .rest = file, .hash_size = hash_size};
    if (!cursor_skip_prefix(&reader->rest, "DIRC") ||
        !cursor_take_u32(&reader->rest, &reader->version) || reader->version < 2 ||
        reader->version > 4 || !cursor_take_u32(&reader->rest, &reader->entries_left))
        return false;
    for (trial = *reader; trial.entries_left > 0;)
        if (!index_next(&trial))
            return false;
    while (trial.rest.length > hash_size) /* extensions */
        if (!cursor_skip(&trial.rest, 4) || !cursor_take_u32(&trial.rest, &size) ||
            !cursor_skip(&trial.rest, size))
            return false;
    return trial.rest.length == hash_size;
}

static void hash(const struct index_reader *reader, struct cursor bytes, uint8_t *result)
{
    SHA256_CTX sha256;
    SHA_CTX sha1;

    if (reader->hash_size == SHA_DIGEST_LENGTH) {
        SHA1_Init(&sha1);
        SHA1_Update(&sha1, bytes.data, bytes.length);
        SHA1_Final(result, &sha1);
    } else {
        SHA256_Init(&sha256);
        SHA256_Update(&sha256, bytes.data, bytes.length);
        SHA256_Final(result, &sha256);
    }
}

static void compute_checksum(const struct index_reader *reader, uint8_t *checksum)
{
    hash(reader, cursor_make(reader->file.data, reader->file.length - reader->hash_size), checksum);
}

/* With index.skipHash the checksum is zero. A wrong one must not be made right. */
static bool open_as(struct index_reader *reader, struct cursor file, size_t hash_size)
{
    uint8_t checksum[SHA256_DIGEST_LENGTH] = {0};

    if (!index_open(reader, file, hash_size))
        return false;
    cursor_skip(&file, file.length - hash_size);
    if (!cursor_same(file, cursor_make(checksum, hash_size)))
        compute_checksum(reader, checksum);
    return cursor_same(file, cursor_make(checksum, hash_size));
}

/* The mode is what is staged, and not what lstat said. */
static bool look_at(int folder, const struct index_reader *reader, uint32_t fields[INDEX_FIELDS])
{
    struct stat status;

    if (fstatat(folder, reader->path, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return false;
    fields[INDEX_CTIME] = (uint32_t)status.st_ctim.tv_sec;
    fields[INDEX_CTIME_NS] = (uint32_t)status.st_ctim.tv_nsec;
    fields[INDEX_MTIME] = (uint32_t)status.st_mtim.tv_sec;
    fields[INDEX_MTIME_NS] = (uint32_t)status.st_mtim.tv_nsec;
    fields[INDEX_DEVICE] = (uint32_t)status.st_dev;
    fields[INDEX_INODE] = (uint32_t)status.st_ino;
    fields[INDEX_MODE] = reader->fields[INDEX_MODE];
    fields[INDEX_UID] = status.st_uid;
    fields[INDEX_GID] = status.st_gid;
    fields[INDEX_SIZE] = (uint32_t)status.st_size;
    return true;
}

/* Gives the current entry's new stat data, or false to leave it. */
typedef bool restamp_entry(const struct index_reader *reader, const void *context,
                           uint32_t fields[INDEX_FIELDS]);

/*
 * Git only ever replaces an index, so writing to the opened file can undo none of its work, and
 * needs no lock that a kill would leave. It distrusts each entry that is no older than the index,
 * so the index keeps its time.
 */
static bool rewrite(int folder, size_t limit, restamp_entry *restamp, const void *context)
{
    AUTO_BUFFER struct buffer file = buffer_make(limit);
    AUTO_CLOSE int fd = openat(folder, "index", O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    uint32_t fields[INDEX_FIELDS];
    struct index_reader reader;
    bool has_changed = false;
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) ||
        (size_t)status.st_size > limit || !fd_read_all(fd, &file) ||
        (!open_as(&reader, buffer_view(&file), SHA_DIGEST_LENGTH) &&
         !open_as(&reader, buffer_view(&file), SHA256_DIGEST_LENGTH)))
        return true;
    while (index_next(&reader)) {
        if (!restamp(&reader, context, fields))
            continue;
        for (size_t i = 0; i < INDEX_FIELDS; i++)
            fields[i] = htobe32(fields[i]);
        memcpy(file.storage + reader.offset, fields, sizeof(fields));
        has_changed = true;
    }
    if (!has_changed)
        return true;
    compute_checksum(&reader, file.storage + buffer_length(&file) - reader.hash_size);
    /* Only an owner may set the time, so that is tried first. */
    return futimens(fd, (struct timespec[]){status.st_atim, status.st_mtim}) == 0 &&
           lseek(fd, 0, SEEK_SET) == 0 && fd_write_all(fd, buffer_view(&file)) &&
           futimens(fd, (struct timespec[]){status.st_atim, status.st_mtim}) == 0;
}

/* `context` is two folders: the real checkout, and its copy. */
static bool follow_copy(const struct index_reader *reader, const void *context,
                        uint32_t copy[INDEX_FIELDS])
{
    const int *folders = context;
    uint32_t real[INDEX_FIELDS];

    if (!look_at(folders[0], reader, real))
        return false;
    /* A hidden file's copy is empty. An entry of size 0 makes git compare by content. */
    if (!look_at(folders[1], reader, copy) || (copy[INDEX_SIZE] == 0 && real[INDEX_SIZE] > 0)) {
        memcpy(copy, reader->fields, sizeof(reader->fields));
        copy[INDEX_SIZE] = 0;
        return true;
    }
    real[INDEX_DEVICE] = reader->fields[INDEX_DEVICE]; /* git does not compare it */
    return memcmp(real, reader->fields, sizeof(real)) == 0 &&
           copy[INDEX_SIZE] == real[INDEX_SIZE] && copy[INDEX_MTIME] == real[INDEX_MTIME] &&
           copy[INDEX_MTIME_NS] == real[INDEX_MTIME_NS];
}

bool index_restamp(int tree, const char *git_folder, const char *checkout, struct error *error)
{
    AUTO_CLOSE int folder = tree_locate(tree, git_folder + 1);
    AUTO_CLOSE int real = tree_locate(AT_FDCWD, checkout), copy = tree_locate(tree, checkout + 1);

    return rewrite(folder, INDEX_MAX, follow_copy, (int[]){real, copy}) ||
           error_errno(error, "cannot write the copy of %.512s/index", git_folder);
}

struct refresh {
    int checkout;
    const struct strings *paths;
};

static bool has_staged_content(int checkout, const struct index_reader *reader)
{
    AUTO_BUFFER struct buffer content = buffer_make(REFRESHED_MAX), blob = content;
    uint8_t id[SHA256_DIGEST_LENGTH];

    if (strstr(reader->path, "/..") || !tree_read(checkout, reader->path, &content))
        return false;
    buffer_printf(&blob, "blob %zu%c", buffer_length(&content), 0);
    buffer_append_cursor(&blob, buffer_view(&content));
    hash(reader, buffer_view(&blob), id);
    return !blob.failed && cursor_same(reader->id, cursor_make(id, reader->hash_size));
}

static bool follow_content(const struct index_reader *reader, const void *context,
                           uint32_t fields[INDEX_FIELDS])
{
    const struct refresh *refresh = context;

    for (size_t i = 0; i < refresh->paths->count; i++)
        if (path_is_within(reader->path, refresh->paths->items[i]))
            return look_at(refresh->checkout, reader, fields) &&
                   memcmp(fields, reader->fields, sizeof(reader->fields)) != 0 &&
                   has_staged_content(refresh->checkout, reader);
    return false;
}

void index_refresh(const char *git_folder, size_t limit, int checkout, const struct strings *paths)
{
    AUTO_CLOSE int folder = tree_locate(AT_FDCWD, git_folder);

    rewrite(folder, MIN(limit, INDEX_MAX), follow_content, &(struct refresh){checkout, paths});
}
