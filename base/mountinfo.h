/* The lines of /proc/PID/mountinfo; see proc(5). */
#pragma once

#include <limits.h>

#include "base/buffer.h"

struct mountinfo {
    struct cursor id;
    struct cursor device; /* MAJOR:MINOR */
    struct cursor root;   /* within its file system; escaped, as `point` is */
    struct cursor point;
    struct cursor options;
    struct cursor type;
    struct cursor type_options; /* of the file system itself */
};

/* False if it ends before the mount's options. The members after those may be empty. */
bool mountinfo_parse(struct cursor line, struct mountinfo *mount);

/* The kernel writes blanks and backslashes as \ooo. The second is false if it does not fit. */
void mountinfo_unescape(struct cursor escaped, struct buffer *path);
bool mountinfo_path(struct cursor escaped, char path[static PATH_MAX]);
