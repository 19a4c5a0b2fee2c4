/* Checks on an audit log that use none of the code that writes it. */
#pragma once

#include "tests/unit/support/bytes.h"

/* Replaces `content` with the whole of the file. */
void audit_lines_read(int fd, struct buffer *content);

/* Asserts that every line is whole, numbered and linked to the one before; returns how many. */
size_t audit_lines_check(int fd);

bool audit_lines_contain(int fd, const char *text);
