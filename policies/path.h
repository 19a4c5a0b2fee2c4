/* Request paths, and the patterns that rules hold them to. */
#pragma once

#include "base/buffer.h"

enum {
    PATH_PATTERN_MAX = 1024
};

/*
 * Appends the normal form of `path`, which has no query (RFC 3986 §6.2.2): unreserved characters
 * decoded, other escapes in upper case, dot segments resolved and repeated slashes merged. False if
 * even that form could mean different things to different servers, or if `normal` fails. Bytes past
 * ASCII are encoded, and an encoded slash stays as it is.
 */
bool path_normalise(struct cursor path, struct buffer *normal);

/*
 * Whether a normal path matches one of the patterns, however a server reads its encoded slashes.
 * "*" stands for any run of bytes within a segment, and "**" for any run at all.
 */
bool path_matches_any(const char *const *patterns, size_t count, struct cursor path);
bool path_matches(const char *pattern, struct cursor path);
