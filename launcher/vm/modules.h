/*
 * A kernel's modules. The index has the lines of modules.builtin ("PATH"), modules.dep
 * ("PATH: DEPENDENCY...") and modules.alias ("alias PATTERN NAME"), less the aliases of hardware.
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/list.h"

enum {
    MODULES_INDEX_MAX = 16 << 20
};

/* A package that was only unpacked has had no depmod, and then the modules themselves are read. */
bool modules_read_index(const char *folder, struct buffer *index, struct error *error);

/* Adds the lines of one module, from its content. */
void modules_describe(const char *path, struct cursor module, struct buffer *index);

/* Reads a file beneath `folder`, by a path that passes through no link. */
bool modules_read_file(const char *folder, const char *path, struct buffer *content,
                       struct error *error);

/*
 * Adds the paths of the modules that have this name or alias, each after what it needs, unless it
 * is there already. False if the kernel has none, not even built in.
 */
bool modules_resolve(struct cursor index, struct cursor name, struct strings *paths);

/* In the guest. Sets errno on failure. */
bool modules_load(const char *path);
