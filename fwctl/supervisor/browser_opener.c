#include "fwctl/supervisor/browser_opener.h"

#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "launcher/signals.h"
#include "launcher/workload/environment.h"

enum {
    VARIABLE_MAX = 128 << 10, /* the kernel's limit */
    EXIT_CANNOT_RUN = 126,
};

/* A workspace that is read-only now may have been written by an earlier sandbox. */
static bool is_workloads(const struct launcher *launcher, struct cursor text)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved = {0};
    const char *workspace = launcher_workspace(launcher);
    char path[PATH_MAX];

    if (!cursor_to_string(text, path, sizeof(path)) || path[0] != '/')
        return false;
    if (!path_resolve(&resolved, "/", path))
        return true;
    for (size_t i = 0; i < resolved.links.count; i++)
        if (path_is_within(resolved.links.items[i], workspace))
            return true;
    return path_is_within(resolved.real, workspace) || launcher_can_write(launcher, path);
}

/*
 * xdg-open runs a dozen programs from PATH, where a project's .venv/bin may come first; and
 * LD_LIBRARY_PATH, PYTHONPATH and XDG_DATA_DIRS name code too. So every variable is read as a list.
 */
static bool add_variable(struct strings *environment, const struct launcher *launcher,
                         const char *variable)
{
    AUTO_BUFFER struct buffer kept = buffer_make(VARIABLE_MAX);
    struct cursor value = cursor_from_string(variable), name, entry;
    bool has_dropped = false;
    char separator = '=';

    if (!cursor_take_until(&value, '=', &name))
        return true;
    buffer_append_cursor(&kept, name);
    while (cursor_take_field(&value, ':', &entry)) {
        struct cursor rest = entry;

        if (is_workloads(launcher, entry) ||
            (cursor_equals(name, "PATH") && !cursor_skip_prefix(&rest, "/"))) {
            has_dropped = true;
            continue;
        }
        buffer_printf(&kept, "%c%.*s", separator, CURSOR_PRINT(entry));
        separator = ':';
    }
    if (!has_dropped)
        return strings_add(environment, variable);
    return separator == '=' || (!kept.failed && strings_add_text(environment, buffer_view(&kept)));
}

/* The address takes the place of the first "%s" after the program, or else comes last. */
static bool split(struct cursor entry, const char *address, struct strings *words)
{
    bool has_address = false;
    struct cursor word;

    while (cursor_take_word(&entry, &word)) {
        AUTO_BUFFER struct buffer text = buffer_make(VARIABLE_MAX);
        bool takes_address = words->count > 0 && !has_address && cursor_skip_suffix(&word, "%s");

        buffer_printf(&text, "%.*s%s", CURSOR_PRINT(word), takes_address ? address : "");
        if (text.failed || !strings_add_text(words, buffer_view(&text)))
            return false;
        has_address |= takes_address;
    }
    return has_address || strings_add(words, address);
}

static bool check_paths(const struct launcher *launcher, const struct strings *paths,
                        struct error *error)
{
    for (size_t i = 0; i < paths->count; i++)
        if (is_workloads(launcher, cursor_from_string(paths->items[i])))
            return error_set(error,
                             "the host's opener uses %s, which a sandbox can change; start fwctl "
                             "with another BROWSER",
                             paths->items[i]);
    return true;
}

static bool try_entry(struct opener *opener, const struct launcher *launcher, struct cursor entry,
                      const char *address, struct error *error)
{
    const char *search_path = environment_get(&opener->environment, "PATH") ?: "/usr/bin:/bin";
    CLEANUP(command_free) struct command command = {0};
    CLEANUP(strings_free) struct strings words = {0};

    if (!split(entry, address, &words))
        return error_no_memory(error);
    if (!command_find(&command, words.items, search_path, error))
        return false;
    if (command.problem || command.programs.items[0][0] != '/')
        return error_set(error,
                         "the host has no %s outside the sandbox's folders; install it, or start "
                         "fwctl with BROWSER set to a browser",
                         words.items[0]);
    if (!check_paths(launcher, &command.programs, error) || !check_paths(launcher, &words, error))
        return false;
    opener->command = command;
    command = (struct command){0};
    return true;
}

bool opener_find(struct opener *opener, const struct launcher *launcher, const char *address,
                 struct error *error)
{
    struct cursor list = cursor_from_string(getenv("BROWSER") ?: ""), entry;
    bool has_tried = false;

    /* The vault has taken the secrets out of it. */
    for (char **variable = environ; variable && *variable; variable++)
        if (!add_variable(&opener->environment, launcher, *variable))
            return error_no_memory(error);
    while (cursor_take_field(&list, ':', &entry)) {
        if (cursor_all(entry, byte_is_blank))
            continue;
        if (try_entry(opener, launcher, entry, address, error))
            return true;
        has_tried = true;
    }
    /* xdg-open would only try $BROWSER again. */
    return !has_tried &&
           try_entry(opener, launcher, cursor_from_string("xdg-open"), address, error);
}

pid_t opener_start(const struct opener *opener)
{
    sigset_t all, before;
    struct error ignored;
    pid_t pid;

    sigfillset(&all); /* or a signal to the child would wake our loop */
    sigprocmask(SIG_SETMASK, &all, &before);
    pid = fork();
    if (pid == 0) {
        if (setsid() < 0 || chdir("/") < 0 || !fd_drop_standard() || !fd_close_others(NULL, 0))
            _exit(EXIT_CANNOT_RUN);
        signals_restore();
        _exit(command_execute(&opener->command, opener->environment.items, &ignored));
    }
    sigprocmask(SIG_SETMASK, &before, NULL);
    return pid;
}

void opener_free(struct opener *opener)
{
    command_free(&opener->command);
    strings_free(&opener->environment);
}
