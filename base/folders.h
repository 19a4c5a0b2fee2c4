/* Where fwctl keeps things, by the XDG base directory rules. Each result is malloc'd, or NULL. */
#pragma once

#include "base/error.h"
#include "base/list.h"

/* The caller's home folder: $HOME, else the passwd file's, else NULL. */
char *folder_home(void);

/* $XDG_CONFIG_HOME/fwctl, or NULL when the caller has no home. It may not exist. */
char *folder_config(void);

/*
 * $XDG_STATE_HOME/fwctl for logs, keys and kept homes, and $XDG_RUNTIME_DIR/fwctl for control
 * sockets. These make the folder, and refuse one that anybody else owns or can write.
 */
char *folder_state(struct error *error);
char *folder_runtime(struct error *error);

/* The path of `name` in the state folder. Only that folder is made. */
char *folder_in_state(const char *name, struct error *error);

/* Whether one of those failed for a reason that may pass, and not since there can be no folder. */
bool folder_may_recover(const struct error *error);

/* As path_join, but of any length. */
char *folder_join(const char *folder, const char *name);

/* Adds the names in it, but for "." and "..". A folder that is not there has none. */
bool folder_list(const char *folder, struct strings *names, struct error *error);
