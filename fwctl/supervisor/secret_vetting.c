#include "fwctl/supervisor/secret_vetting.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folders.h"
#include "base/path.h"

#define DEFAULT_PATH "/usr/local/bin:/usr/bin:/bin"

/* What comes before and after a path in an option, or in a line for a shell. */
#define SEPARATORS " \t\n\"'`=,:;&|<>()"

enum {
    INTERPRETER_LINE_MAX = 256, /* as in the kernel */
    VARIABLE_MAX = 128 << 10,   /* likewise */
};

/* A relative path starts from the command's working directory, "/". A folder counts if a file can
 * be made in it, and a device, such as /dev/null, keeps nothing. */
static bool is_writable(const struct placement *placement, struct cursor text)
{
    char given[PATH_MAX], path[PATH_MAX], inside[PATH_MAX];
    struct stat status = {0};
    struct error how;

    if (!cursor_to_string(text, given, sizeof(given)) ||
        !path_join("/", given + (given[0] == '/'), path))
        return false; /* nothing can be opened by that name */
    if (lstat(path, &status) == 0 ? S_ISCHR(status.st_mode) : errno == ENAMETOOLONG)
        return false;
    /* `fwctl apply` would put the workload's version there, and nobody would be asked to trust it.
     */
    if (placement->reviewed && path_passes_through(path, placement->reviewed))
        return true;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode) && path_join(path, "fwctl-any", inside))
        return placement_can_write(placement, inside, &how);
    return placement_can_write(placement, path, &how);
}

static bool check_path(const struct placement *placement, struct cursor path, struct error *error)
{
    return !memchr(path.data, '/', path.length) || !is_writable(placement, path) ||
           error_set(error, "its command uses %.*s, which the workload can write",
                     CURSOR_PRINT(path));
}

/* A path may follow an option's letters, as in -I/lib, and start at a shell's word for the home. */
static bool check_word(const struct placement *placement, struct cursor word, struct error *error)
{
    char path[PATH_MAX];

    if (cursor_skip_prefix(&word, "-"))
        cursor_take_while(&word, byte_is_letter);
    cursor_skip_prefix(&word, "@");
    if (cursor_skip_prefix(&word, "~/") || cursor_skip_prefix(&word, "$HOME/") ||
        cursor_skip_prefix(&word, "${HOME}/")) {
        AUTO_FREE char *home = folder_home();

        snprintf(path, sizeof(path), "%s/%.*s", home ?: "", CURSOR_PRINT(word));
        word = cursor_from_string(path);
    }
    return check_path(placement, word, error);
}

/* What follows "://" is a host, and no folder. */
static bool check_words(const struct placement *placement, const char *text, struct error *error)
{
    while (*text) {
        size_t gap = strspn(text, SEPARATORS), length = strcspn(text + gap, SEPARATORS);
        bool is_url = gap > 0 && strncmp(text + gap - 1, "://", 3) == 0 && text[gap + 2] != '/';

        if (!is_url && !check_word(placement, cursor_make(text + gap, length), error))
            return false;
        text += gap + length;
    }
    return true;
}

/* A quote may end a word, or stand within one, as in "$HOME"/bin. */
static bool check_argument(const struct placement *placement, const char *text, struct error *error)
{
    AUTO_BUFFER struct buffer unquoted = buffer_make(VARIABLE_MAX);

    for (const char *byte = text; *byte; byte++)
        if (*byte != '"')
            buffer_append_u8(&unquoted, (uint8_t)*byte);
    return check_path(placement, cursor_from_string(text), error) &&
           check_words(placement, text, error) &&
           (!unquoted.failed || error_set(error, "a word of its command is too long")) &&
           (!strchr(text, '"') || check_words(placement, buffer_string(&unquoted), error));
}

static bool check_interpreter(const struct placement *placement, const char *program,
                              struct error *error)
{
    AUTO_CLOSE int fd = open(program, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    char line[INTERPRETER_LINE_MAX + 1] = "";

    if (fd < 0 || read(fd, line, INTERPRETER_LINE_MAX) < 2 || strncmp(line, "#!", 2) != 0)
        return true;
    line[strcspn(line, "\n")] = '\0';
    return check_argument(placement, line + 2, error);
}

/* Passes over what the workload can write, unless there is no other; then that is the result. */
static void search_path(const struct placement *placement, const char *name, char found[PATH_MAX])
{
    struct cursor folders = cursor_from_string(getenv("PATH") ?: DEFAULT_PATH), entry;
    char folder[PATH_MAX], path[PATH_MAX];
    struct stat status;

    while (cursor_take_field(&folders, ':', &entry)) {
        if (!cursor_to_string(entry, folder, sizeof(folder)) || folder[0] != '/' ||
            !path_join(folder, name, path) || stat(path, &status) < 0 || !S_ISREG(status.st_mode) ||
            access(path, X_OK) < 0)
            continue;
        memcpy(found, path, PATH_MAX);
        if (!is_writable(placement, cursor_from_string(path)))
            return;
    }
}

bool secret_vet_command(const struct placement *placement, const struct strings *command,
                        char program[PATH_MAX], struct error *error)
{
    program[0] = '\0';
    if (command->items[0][0] != '/')
        search_path(placement, command->items[0], program);
    else if (!cursor_to_string(cursor_from_string(command->items[0]), program, PATH_MAX))
        return error_set(error, "the path of its command is too long");
    if (!check_path(placement, cursor_from_string(program), error) ||
        !check_interpreter(placement, program, error))
        return false;
    for (size_t i = 1; i < command->count; i++)
        if (!check_argument(placement, command->items[i], error))
            return false;
    return true;
}

bool secret_vet_policy(const struct placement *placement, const struct policy *policy,
                       struct error *error)
{
    char program[PATH_MAX];

    for (size_t i = 0; i < policy->secrets.count; i++) {
        const struct secret *secret = &policy->secrets.items[i];

        if (secret->command.count > 0 &&
            !secret_vet_command(placement, &secret->command, program, error)) {
            error_wrap(error, "the secret %s", secret->env);
            return error_advise(error, "the command runs outside, so keep its files elsewhere");
        }
    }
    return true;
}

/* Any variable may be a list of places to load code from, as PATH and PYTHONPATH are. */
static bool add_variable(const struct placement *placement, const char *variable,
                         struct strings *environment)
{
    AUTO_BUFFER struct buffer kept = buffer_make(VARIABLE_MAX);
    struct cursor value = cursor_from_string(variable), name, entry;
    bool has_dropped = false;
    char separator = '=';

    if (!cursor_take_until(&value, '=', &name))
        return true;
    buffer_append_cursor(&kept, name);
    while (cursor_take_field(&value, ':', &entry)) {
        bool is_url = separator == ':' && entry.length > 2 && memcmp(entry.data, "//", 2) == 0;

        if (!is_url && entry.length > 0 && strchr("/~$", entry.data[0]) &&
            !check_word(placement, entry, &(struct error){0})) {
            has_dropped = true;
        } else {
            buffer_printf(&kept, "%c%.*s", separator, CURSOR_PRINT(entry));
            separator = ':';
        }
    }
    if (has_dropped && (separator == '=' || kept.failed))
        return !kept.failed;
    if (has_dropped)
        variable = buffer_string(&kept);
    /* One with such a path among options, as NODE_OPTIONS may have, is left out whole. */
    return !check_argument(placement, variable + name.length + 1, &(struct error){0}) ||
           strings_add(environment, variable);
}

bool secret_vet_environment(const struct placement *placement, struct strings *environment)
{
    for (char **variable = environ; *variable; variable++)
        if (!add_variable(placement, *variable, environment))
            return false;
    return true;
}
