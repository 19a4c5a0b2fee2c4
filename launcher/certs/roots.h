/* Root certificates: where systems keep them, and how a workload comes to trust one more. */
#pragma once

#include "base/path.h"
#include "policies/policy.h"

enum {
    ROOTS_MAX = 16 << 20
};

/* The usual places of the system's bundle, and then NULL. */
extern const char *const roots_system_paths[];

/* The first of those places that can be read, or NULL. */
const char *roots_find_system(void);

/* Whether `path` is in the folder where a system keeps its roots, which every sandbox has. */
bool roots_is_systems(const char *path);

/* The variables by which clients find roots, up to a zeroed one. */
extern const struct roots_variable {
    const char *name;
    enum {
        ROOTS_ALWAYS,  /* under inspection it names our bundle */
        ROOTS_IF_SET,  /* likewise, if it is set at all */
        ROOTS_FOLDERS, /* a list, with colons */
    } use;
} roots_variables[];

bool roots_take_path(const struct roots_variable *variable, struct cursor *value,
                     char path[PATH_MAX]);

/* Whether to read this entry. The system's folder has each root thrice, once by its hash. */
bool roots_is_in_folder(const char *folder, const char *name);

/* Appends all that this process's variables name, but for the file `known`, which may be NULL. */
void roots_add_callers(const char *known, struct buffer *pem);

/* These append a PEM file's certificates, and nothing else of it: it may hold a key too. */
void roots_filter(struct cursor text, struct buffer *pem);
bool roots_read(const char *path, struct buffer *pem, struct error *error);

/* Takes the next certificate of `pem`, and puts it in `der` in the place of what was there. */
bool roots_take_der(struct cursor *pem, struct buffer *der);

/* `ca`, the system's roots, and those that clients would find by `environment`. */
void roots_build_bundle(struct cursor ca, const struct strings *environment, struct buffer *bundle);

/* Sets the variables that name a bundle, but for those that `policy` sets. False without memory. */
bool roots_point_to(const char *bundle, struct strings *environment,
                    const struct process_policy *policy);

/* keystore.c: a Java key store with all that `original` has, if that is a JKS, and with `pem`. */
bool keystore_is_jks(struct cursor store);
void keystore_build(struct cursor original, struct cursor pem, struct buffer *store);
