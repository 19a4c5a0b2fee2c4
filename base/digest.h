/* SHA-256, in the lower-case hex that the log uses. */
#pragma once

#include "base/cursor.h"

enum {
    DIGEST_LENGTH = 64
};

struct digest {
    char text[DIGEST_LENGTH + 1];
};

struct digest digest_bytes(struct cursor bytes);

/* Of everything left to read in `fd`. Sets errno on failure. */
bool digest_file(int fd, struct digest *digest);
