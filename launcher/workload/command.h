/* Finding COMMAND and its interpreters on the host, as exec will find them inside. */
#pragma once

#include <limits.h>

#include "base/error.h"
#include "base/list.h"

enum {
    SCRIPT_HEAD_MAX = 256 /* as much as the kernel reads; see execve(2) */
};

struct command {
    struct strings arguments;
    struct strings programs; /* the file to execute, then each interpreter that it needs */
    char *real_path;         /* of the first of those; NULL if there is none */
    int problem;             /* why there is none, as an errno */
};

/* A command that is not found is no error here: it is reported when it is to be run. */
bool command_find(struct command *command, char *const *arguments, const char *search_path,
                  struct error *error);

/* A part of a file. */
struct file_range {
    uint64_t offset, size;
};

/* elf(5): where the program headers are, by a file's head; and by those, the loader's name. */
bool command_parse_elf(struct cursor head, bool *is_wide, struct file_range *headers);
bool command_parse_segments(struct cursor headers, bool is_wide, struct file_range *loader);

/* The dynamic loader that an ELF program names. False if it names none. */
bool command_find_loader(const char *program, char loader[PATH_MAX]);

/* Returns only on failure, with the reason and the status to exit with. */
int command_execute(const struct command *command, char **environment, struct error *error);

void command_free(struct command *command);

/*
 * Reads a script's "#!" line. If the interpreter is env(1), `program` is what that will look up;
 * otherwise it is empty.
 */
bool command_parse_script(struct cursor head, struct cursor *interpreter, struct cursor *program);
