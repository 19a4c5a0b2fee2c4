/*
 * A value cannot be masked within gzip or zlib data, but it can be kept from passing. Those bytes
 * are held, and released unchanged once what they inflate to is known to have no part of one.
 */
#pragma once

#include "proxy/auth/redactor.h"

/* It borrows `redactor`, which must have nothing pending. NULL for no memory. */
struct screen *screen_new(struct redactor *redactor);
void screen_free(struct screen *screen);

/* As the redactor's functions of these names. After a fault, nothing more is ready. */
void screen_feed(struct screen *screen, struct cursor bytes);
size_t screen_ready(struct screen *screen, enum redactor_hold hold);
void screen_release(struct screen *screen, size_t count, struct buffer *out);

/* Why the rest may not pass, or NULL. */
const char *screen_fault(const struct screen *screen);
