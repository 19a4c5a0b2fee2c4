/* What the project in the working directory seems to need. It reads files, and runs nothing. */
#pragma once

#include "fwctl/editing/registries.h"
#include "policies/tools/import.h"

enum {
    PROJECT_AGENTS_MAX = 5
};

struct project_agent {
    const char *program;
    const char *preset;
};

/* Zeroed is empty. */
struct project {
    struct strings presets;
    struct strings reasons; /* one for each preset */
    struct registries hosts;
    struct strings remotes; /* their URLs */
    size_t own_remote;      /* where origin pushes to, or else the first */
    struct tokens tokens;
    struct strings sent_tokens; /* items for `secrets` */
    struct strings held_tokens; /* the same, with a comment: those that the user must decide on */
    bool is_home;               /* or above it: too wide to grant, or to search */
    struct strings secrets;     /* files to hide */
    struct strings unknown_clients; /* the project uses them, but they name no registry */
    struct project_agent agents[PROJECT_AGENTS_MAX]; /* those on PATH */
    size_t agent_count;
    struct imported import; /* from the files that the user named; project_scan adds nothing */
};

/* False if there is no memory. */
bool project_scan(struct project *project);

/* Whether one of its presets has the host of that rule. */
bool project_presets_cover(const struct project *project, const char *rule);

/* Takes out the presets that a remote at `host` brought, since they allow all of it. */
void project_drop_forge(struct project *project, const struct host *host);

void project_free(struct project *project);
