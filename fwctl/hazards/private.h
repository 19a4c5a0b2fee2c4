/* What the searches for each kind of hazard share, and what `fwctl doctor` asks of them. */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "base/buffer.h"
#include "fwctl/hazards/hazards.h"
#include "fwctl/hazards/tasks.h"

#define CAPABILITY_BIT(number) (UINT64_C(1) << (number))

enum {
    HAZARD_TEXT_MAX = 16 << 20
};

/* view.c: the system as the process `pid` sees it; 0 is the caller. */

/* An O_PATH descriptor, or -1. No link leads out of that process's root. */
int hazards_locate(pid_t pid, const char *path, struct stat *status);

/* Reads a regular file, and opens nothing else: the workload may have put a FIFO there. */
bool hazards_read(pid_t pid, const char *path, struct buffer *content, struct error *cause);

bool hazards_in_container(pid_t pid);

/* The capabilities that a setuid program could gain; all of them if that cannot be read. */
uint64_t hazards_bounding_set(pid_t pid);

/*
 * Says that `path` could not be examined for `what`, so that no search fails in silence. A `cause`
 * that shows there to be nothing at the path adds no line.
 */
bool hazards_add_unknown(struct strings *lines, const char *what, const char *path,
                         const struct error *cause);

/* An errno as such a cause. */
struct error hazards_cause(int problem);

/* mounts.c */

struct mount_entry {
    uint64_t id;
    dev_t device;
    char *root; /* the part of the file system that it shows */
    char *point;
    bool is_writable;
};

struct mount_table {
    struct mount_entry *entries;
    size_t count;
};

bool mount_table_parse(struct mount_table *table, struct cursor mountinfo, struct error *error);
bool mount_table_load(struct mount_table *table, pid_t pid, struct error *error);
const struct mount_entry *mount_table_find(const struct mount_table *table, uint64_t id);
void mount_table_free(struct mount_table *table);

/* processes.c */

bool hazards_find_processes(const struct hazard_scope *scope, struct strings *lines);

/* Sets `own` and `gate_uid` from a fence that lives in the caller's network namespace, if any. */
void hazards_recognise_fence(struct hazard_scope *scope);

/* sudo.c */

bool hazards_find_sudo(const struct hazard_scope *scope, struct strings *lines);

/* sudoers.c: sudoers(5), as far as it says who may run every command. */

enum sudoers_kind {
    SUDOERS_OTHER,
    SUDOERS_INCLUDE,        /* the subject is a file */
    SUDOERS_INCLUDE_FOLDER, /* a folder */
    SUDOERS_ALIAS_OF_ALL,   /* command aliases, for sudoers_take_alias */
    SUDOERS_GRANT_OF_ALL,   /* the users and %groups, with commas between them */
};

/* Takes a line, joined with those that continue it. False at the end. */
bool sudoers_take_line(struct cursor *text, struct buffer *line);

/* Takes "NAME = COMMANDS : NAME = COMMANDS" up to the next of them that holds ALL. */
bool sudoers_take_alias(struct cursor *definitions, const struct strings *aliases,
                        struct cursor *name);

/* `aliases` are the command aliases that are known to hold ALL. */
enum sudoers_kind sudoers_parse_line(struct cursor line, const struct strings *aliases,
                                     struct cursor *subject);
