#include "launcher/workload/command.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"

enum {
    SEGMENTS_SIZE_MAX = 65536, /* of program headers: as much as the kernel reads */
    PROGRAMS_MAX = 8,
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127,
};

static int check(const char *path)
{
    struct stat status;

    if (stat(path, &status) < 0)
        return errno == ENOTDIR ? ENOENT : errno;
    if (S_ISDIR(status.st_mode))
        return EISDIR;
    return S_ISREG(status.st_mode) && access(path, X_OK) == 0 ? 0 : EACCES;
}

/* Returns 0, or the reason why there is no such program. */
static int search(struct cursor name, const char *search_path, char path[PATH_MAX])
{
    struct cursor folders = cursor_from_string(search_path), folder;
    int problem = ENOENT;

    if (cursor_contains(name, '/'))
        return cursor_to_string(name, path, PATH_MAX) ? check(path) : ENOENT;
    while (cursor_take_field(&folders, ':', &folder)) {
        int found;

        if (folder.length == 0)
            folder = cursor_from_string(".");
        if (snprintf(path, PATH_MAX, "%.*s/%.*s", CURSOR_PRINT(folder), CURSOR_PRINT(name)) >=
            PATH_MAX)
            continue;
        found = check(path);
        if (found == 0)
            return 0;
        /* As for a shell, a folder that cannot be searched holds no program. */
        if (found == EACCES && access(path, F_OK) == 0)
            problem = found;
    }
    return problem;
}

/* A word as `env -S` splits them, with its quotes left in. */
static bool take_argument(struct cursor *line, struct cursor *word)
{
    struct cursor rest;
    uint8_t byte, quote = 0;
    size_t length = 0;

    cursor_take_while(line, byte_is_blank);
    for (rest = *line; cursor_take_u8(&rest, &byte) && (quote || !byte_is_blank(byte)); length++) {
        if (byte == '\\')
            length += cursor_skip(&rest, 1);
        else if (byte == quote)
            quote = 0;
        else if (!quote && (byte == '"' || byte == '\''))
            quote = byte;
    }
    return length > 0 && cursor_take(line, length, word);
}

/* env(1): whether the next word is this option's value. `option` starts after its first '-'. */
static bool wants_value(struct cursor option)
{
    static const char *const names[] = {"unset", "chdir", "argv0"};
    uint8_t letter;

    if (cursor_skip_prefix(&option, "-")) {
        /* A long option may be cut short. */
        for (size_t i = 0; i < ARRAY_SIZE(names) && option.length > 0; i++)
            if (option.length <= strlen(names[i]) &&
                memcmp(option.data, names[i], option.length) == 0)
                return true;
        return false;
    }
    while (cursor_take_u8(&option, &letter))
        if (letter == 'u' || letter == 'C' || letter == 'a')
            return cursor_at_end(&option);
    return false;
}

static struct cursor find_env_program(struct cursor line)
{
    struct cursor word;

    while (take_argument(&line, &word)) {
        /* What is joined to these is the first of the words that they split. */
        if (!cursor_skip_prefix(&word, "-S"))
            cursor_skip_prefix(&word, "--split-string=");
        if (cursor_skip_prefix(&word, "-")) {
            if (wants_value(word))
                take_argument(&line, &word);
        } else if (word.length > 0 && !cursor_contains(word, '=')) {
            return word;
        }
    }
    return cursor_from_string("");
}

static bool is_in_line(uint8_t byte)
{
    return byte != '\n' && byte != '\0';
}

/* For the kernel, a CR is part of the name. */
static bool is_space(uint8_t byte)
{
    return byte == ' ' || byte == '\t';
}

static bool is_not_space(uint8_t byte)
{
    return !is_space(byte);
}

bool command_parse_script(struct cursor head, struct cursor *interpreter, struct cursor *program)
{
    struct cursor line = cursor_take_while(&head, is_in_line), name;

    if (!cursor_skip_prefix(&line, "#!"))
        return false;
    cursor_take_while(&line, is_space);
    *interpreter = cursor_take_while(&line, is_not_space);
    if (cursor_at_end(interpreter))
        return false;
    name = *interpreter;
    *program = cursor_skip_suffix(&name, "/env") ? find_env_program(line) : cursor_from_string("");
    return true;
}

static bool add_program(struct command *command, struct cursor name, const char *search_path)
{
    char path[PATH_MAX];

    return name.length == 0 || search(name, search_path, path) != 0 ||
           strings_add(&command->programs, path);
}

static bool add_interpreters(struct command *command, const char *script, const char *search_path)
{
    AUTO_CLOSE int fd = open(script, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    char head[SCRIPT_HEAD_MAX];
    ssize_t length = fd < 0 ? -1 : read(fd, head, sizeof(head));
    struct cursor interpreter, program;

    if (length < 0 ||
        !command_parse_script(cursor_make(head, (size_t)length), &interpreter, &program))
        return true;
    return add_program(command, interpreter, ".") && add_program(command, program, search_path);
}

bool command_find(struct command *command, char *const *arguments, const char *search_path,
                  struct error *error)
{
    char path[PATH_MAX];

    command->problem = search(cursor_from_string(arguments[0]), search_path, path);
    for (size_t i = 0; arguments[i]; i++)
        if (!strings_add(&command->arguments, arguments[i]))
            return error_no_memory(error);
    if (command->problem)
        return true;
    command->real_path = realpath(path, NULL);
    if (!command->real_path)
        return error_errno(error, "cannot find %s", path);
    if (!strings_add(&command->programs, path))
        return error_no_memory(error);
    for (size_t i = 0; i < MIN(command->programs.count, PROGRAMS_MAX); i++)
        if (!add_interpreters(command, command->programs.items[i], search_path))
            return error_no_memory(error);
    return true;
}

/* Only a program in this machine's byte order can run here. */
static bool take_struct(struct cursor *bytes, void *data, size_t size)
{
    struct cursor taken;

    if (!cursor_take(bytes, size, &taken))
        return false;
    memcpy(data, taken.data, size);
    return true;
}

bool command_parse_elf(struct cursor head, bool *is_wide, struct file_range *headers)
{
    union {
        Elf32_Ehdr narrow;
        Elf64_Ehdr wide;
    } header;

    if (!take_struct(&head, &header, sizeof(header)) ||
        memcmp(header.wide.e_ident, ELFMAG, SELFMAG) != 0)
        return false;
    *is_wide = header.wide.e_ident[EI_CLASS] == ELFCLASS64;
    headers->offset = *is_wide ? header.wide.e_phoff : header.narrow.e_phoff;
    headers->size = *is_wide ? header.wide.e_phnum * sizeof(Elf64_Phdr)
                             : header.narrow.e_phnum * sizeof(Elf32_Phdr);
    return headers->size > 0 && headers->size <= SEGMENTS_SIZE_MAX;
}

bool command_parse_segments(struct cursor headers, bool is_wide, struct file_range *loader)
{
    union {
        Elf32_Phdr narrow;
        Elf64_Phdr wide;
    } segment;

    while (take_struct(&headers, &segment, is_wide ? sizeof(Elf64_Phdr) : sizeof(Elf32_Phdr))) {
        if (segment.narrow.p_type != PT_INTERP)
            continue;
        loader->offset = is_wide ? segment.wide.p_offset : segment.narrow.p_offset;
        loader->size = is_wide ? segment.wide.p_filesz : segment.narrow.p_filesz;
        return loader->size > 1 && loader->size <= PATH_MAX;
    }
    return false;
}

static bool read_range(int fd, struct file_range range, void *data)
{
    return pread(fd, data, range.size, (off_t)range.offset) == (ssize_t)range.size;
}

bool command_find_loader(const char *program, char loader[PATH_MAX])
{
    AUTO_CLOSE int fd = open(program, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    struct file_range head = {0, sizeof(Elf64_Ehdr)}, headers, name;
    uint8_t bytes[SEGMENTS_SIZE_MAX];
    bool is_wide;

    /* A right to execute a folder would hold for all that is beneath it. */
    return fd >= 0 && read_range(fd, head, bytes) &&
           command_parse_elf(cursor_make(bytes, head.size), &is_wide, &headers) &&
           read_range(fd, headers, bytes) &&
           command_parse_segments(cursor_make(bytes, headers.size), is_wide, &name) &&
           read_range(fd, name, loader) && loader[name.size - 1] == '\0' && check(loader) != EISDIR;
}

int command_execute(const struct command *command, char **environment, struct error *error)
{
    const char *name = command->arguments.items[0];
    int problem = command->problem;

    if (!problem) {
        /* The path has a slash, so nothing is searched; this form gives plain text to a shell. */
        execvpe(command->programs.items[0], command->arguments.items, environment);
        problem = errno;
    }
    if (problem != ENOENT) {
        error_set(error, "cannot run %s: %s", name, strerror(problem));
        return EXIT_CANNOT_RUN;
    }
    if (command->problem)
        error_set(error, "%s: command not found", name);
    else
        error_set(error,
                  "cannot run %s: it or its interpreter is not found in the sandbox; "
                  "if that exists outside, grant it with --read",
                  name);
    return EXIT_NOT_FOUND;
}

void command_free(struct command *command)
{
    strings_free(&command->arguments);
    strings_free(&command->programs);
    free(command->real_path);
}
