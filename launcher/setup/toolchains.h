/* Showing what the user has installed, read-only. */
#pragma once

#include "launcher/fs/steps.h"
#include "launcher/setup/tools.h"

/* The command, its interpreters, and what is on the search path. */
void toolchains_plan(struct view *view, const struct command *command, const char *search_path);

/* A file, or a folder with the programs that it links to; never one that holds the home. */
void toolchains_show(struct view *view, const char *path);

/* A folder, as if it were on the search path. */
void toolchains_show_bin(struct view *view, const char *folder);

void toolchains_show_folders(struct view *view, const struct tool *tool);

/* Whether a real path is in the workspace, or in a tree that the workload can write. */
bool toolchains_is_workloads(const struct view *view, const char *path);
