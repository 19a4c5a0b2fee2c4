/* The state of one load, and what every reader of a key needs from it. */
#pragma once

#include <sys/types.h>

#include "base/table.h"
#include "policies/load/load.h"
#include "policies/load/node.h"
#include "policies/presets/presets.h"
#include "policies/rule.h"

/* For a whole policy, over all its files. */
enum {
    POLICY_BYTES_MAX = 16 << 20,
    POLICY_RULES_MAX = 200000,
    POLICY_ROLES_MAX = 1024,
    POLICY_INCLUSION_MAX = 16,
};

struct file_id {
    uint64_t device;
    uint64_t inode;
};

/* A file or a flag that is being read. */
struct origin {
    const char *name; /* outlives the policy's rules */
    bool is_flag;
    const char *top; /* see struct policy_reading; NULL for a flag or a preset that one named */
    struct file_id id;
    unsigned depth;              /* how many `use` keys lead here */
    const struct origin *parent; /* the one that named it, if any */
};

struct loader {
    struct policy *policy;
    struct error *error;
    const struct origin *origin;
    size_t layer; /* see struct pattern */
    bool may_open_files;
    struct strings *ceiling_keys; /* NULL unless it is a ceiling that is read */
    size_t bytes_read;
    size_t rule_count;
    struct table files_seen; /* sets */
    struct table inputs_seen;
};

/* Puts "FILE:LINE:COLUMN" or the flag before the error that is set already. Returns false. */
bool loader_blame(struct loader *loader, struct position position);

/* Sets an error and blames `node`. Returns false. */
bool loader_fail(struct loader *loader, const struct node *node, const char *format, ...)
    PRINTF(3, 4);

/* Reads YAML, as yet undecoded, as the content of the current origin. */
bool loader_read_document(struct loader *loader, struct cursor bytes);

/* Reads a policy file that the caller named. */
bool loader_read_layer(struct loader *loader, const char *path);

/* Read the file whose path is the scalar `node`, unless it was read before. */
bool loader_use_file(struct loader *loader, const struct node *node);
bool loader_read_list_file(struct loader *loader, enum rule_list list, const struct node *node);
bool loader_use_preset(struct loader *loader, const struct preset *preset);

/* Adds the file to network.ca_files and, if files may be opened, its content to network.roots. */
bool loader_read_ca_file(struct loader *loader, const struct node *node);

/*
 * The absolute form of the path in the scalar `node`, which starts at "~" or at the current origin.
 * The file is not touched. The result is malloc'd, or NULL with the error set.
 */
char *loader_locate(struct loader *loader, const struct node *node);
