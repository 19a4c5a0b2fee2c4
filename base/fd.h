/* Descriptors and whole files. Every descriptor made here is close-on-exec. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define AUTO_CLOSE CLEANUP(fd_close)

/* Closes `*fd` unless it is -1, sets it to -1, and leaves errno alone. */
void fd_close(int *fd);

/* Takes a descriptor out of a variable that would otherwise close it. */
int fd_steal(int *fd);

/* These set errno on failure; EFBIG means that the content passes the buffer's limit. */
bool fd_write_all(int fd, struct cursor bytes);
bool fd_read_all(int fd, struct buffer *content);
bool fd_set_nonblocking(int fd);

/* Closes every descriptor from 3 up but those in `keep`, where -1 is ignored. */
bool fd_close_others(const int *keep, size_t count);

/* Points the three standard descriptors at /dev/null. */
bool fd_drop_standard(void);

/* An anonymous file that holds `bytes`, positioned at its start, or -1. */
int fd_from_bytes(const char *name, struct cursor bytes);

/* `path` is relative to `directory`, which may be AT_FDCWD. */
bool file_read(int directory, const char *path, struct buffer *content, struct error *error);

/* Writes to a file that already exists, such as one in /proc or a cgroup. */
bool file_write(int directory, const char *path, const char *text, struct error *error);

/* Puts a new file in the place of `path` in one step, so that a crash leaves the old or the new. */
bool file_replace(const char *path, struct cursor content, mode_t mode, struct error *error);

/* Makes a folder and any missing parents, with `mode`. */
bool file_make_folders(const char *path, mode_t mode, struct error *error);
