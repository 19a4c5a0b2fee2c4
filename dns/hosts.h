/* The hosts file, by name and by address. Zeroed is empty. */
#pragma once

#include "base/address.h"
#include "base/hostname.h"
#include "base/table.h"

enum {
    HOSTS_SIZE_MAX = 64 << 20
};

struct hosts {
    struct table by_name;
    struct table by_address;
};

/* Replaces the content. False if memory ran out, in which case some lines are missing. */
bool hosts_load(struct hosts *hosts, struct cursor text);
void hosts_free(struct hosts *hosts);

/* Each returns how many it found, in the file's order and at most `capacity`. */
size_t hosts_addresses(const struct hosts *hosts, const struct hostname *name,
                       struct address *addresses, size_t capacity);
size_t hosts_names(const struct hosts *hosts, const struct address *address, struct hostname *names,
                   size_t capacity);
