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
    if (!cursor_skip(rest, reader->hash_size) || !cursor_take_u16(rest, &flags) ||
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

static void compute_checksum(const struct index_reader *reader, uint8_t *checksum)
{
    size_t length = reader->file.length - reader->hash_size;
    SHA256_CTX sha256;
    SHA_CTX sha1;

    if (reader->hash_size == SHA_DIGEST_LENGTH) {
        SHA1_Init(&sha1);
        SHA1_Update(&sha1, reader->file.data, length);
        SHA1_Final(checksum, &sha1);
    } else {
        SHA256_Init(&sha256);
        SHA256_Update(&sha256, reader->file.data, length);
        SHA256_Final(checksum, &sha256);
    }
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

static void restamp_entry(const struct index_reader *reader, int real_folder, int copy_folder,
                          uint8_t *file)
{
    uint32_t real[INDEX_FIELDS], copy[INDEX_FIELDS];

    if (!look_at(real_folder, reader, real))
        return;
    /* A hidden file's copy is empty. An entry of size 0 makes git compare by content. */
    if (!look_at(copy_folder, reader, copy) || (copy[INDEX_SIZE] == 0 && real[INDEX_SIZE] > 0)) {
        memset(file + reader->offset + INDEX_SIZE * sizeof(*copy), 0, sizeof(*copy));
        return;
    }
    real[INDEX_DEVICE] = reader->fields[INDEX_DEVICE]; /* git does not compare it */
    if (memcmp(real, reader->fields, sizeof(real)) != 0 || copy[INDEX_SIZE] != real[INDEX_SIZE] ||
        copy[INDEX_MTIME] != real[INDEX_MTIME] || copy[INDEX_MTIME_NS] != real[INDEX_MTIME_NS])
        return;
    for (size_t i = 0; i < INDEX_FIELDS; i++)
        copy[i] = htobe32(copy[i]);
    memcpy(file + reader->offset, copy, sizeof(copy));
}

bool index_restamp(int tree, const char *git_folder, const char *checkout, struct error *error)
{
    AUTO_BUFFER struct buffer file = buffer_make(INDEX_MAX);
    AUTO_CLOSE int folder = tree_locate(tree, git_folder + 1);
    AUTO_CLOSE int real = tree_locate(AT_FDCWD, checkout), copy = tree_locate(tree, checkout + 1);
    AUTO_CLOSE int fd = openat(folder, "index", O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    struct index_reader reader;
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0 || !fd_read_all(fd, &file) ||
        (!open_as(&reader, buffer_view(&file), SHA_DIGEST_LENGTH) &&
         !open_as(&reader, buffer_view(&file), SHA256_DIGEST_LENGTH)))
        return true;
    while (index_next(&reader))
        restamp_entry(&reader, real, copy, file.storage);
    compute_checksum(&reader, file.storage + buffer_length(&file) - reader.hash_size);
    /* Git distrusts each entry that is no older than the index, so the index keeps its time. */
    return (lseek(fd, 0, SEEK_SET) == 0 && fd_write_all(fd, buffer_view(&file)) &&
            futimens(fd, (struct timespec[]){status.st_atim, status.st_mtim}) == 0) ||
           error_errno(error, "cannot write the copy of %.512s/index", git_folder);
}
