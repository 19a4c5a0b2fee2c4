/* The command line. One table holds every option, the commands that take it, and its help. */
#pragma once

#include <stdio.h>

#include "policies/policy.h"

/* A command names the groups that it takes. */
enum option_group {
    OPTIONS_POLICY = 1 << 0,
    OPTIONS_RECORD = 1 << 1,
    OPTIONS_RUN = 1 << 2,
};

struct options {
    struct strings policy_files;
    struct policy_flag *policy_flags;
    size_t policy_flag_count;
    const char *log;
    const char *name;
    bool fail_on_deny;
    bool quiet;
    bool help;
    char **operands; /* NULL-terminated */
};

/* `arguments` follow the command's name. Options end at "--" or at the first operand. */
bool options_parse(char **arguments, unsigned groups, struct options *options, struct error *error);
void options_free(struct options *options);

void options_print_help(FILE *out, unsigned groups);
