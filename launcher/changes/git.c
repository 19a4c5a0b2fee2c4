#include "launcher/changes/git.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/quote.h"
#include "launcher/changes/compare.h"

#define SYSTEM_PATH "/usr/local/bin:/usr/bin:/bin"

const char *const git_options[] = {
    "--no-pager", "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", "-c",
    "gc.auto=0",  "-c", "maintenance.auto=false",   NULL,
};

/* A git that does not know GIT_NO_LAZY_FETCH finds no protocol to fetch by. */
const char *const git_variables[] = {
    "GIT_NO_LAZY_FETCH=1",
    "GIT_ALLOW_PROTOCOL=",
    "GIT_NO_REPLACE_OBJECTS=1",
    "GIT_OPTIONAL_LOCKS=0",
    "LC_ALL=C",
    NULL,
};

static const char *const inherited[] = {
    "HOME=",
    "XDG_CONFIG_HOME=",
    "GIT_CONFIG_GLOBAL=",
    "GIT_CONFIG_SYSTEM=",
    "GIT_CONFIG_NOSYSTEM=",
    "TZ=",
    "SUDO_UID=",
    "GIT_COMMITTER_NAME=",
    "GIT_COMMITTER_EMAIL=",
};

static bool is_workloads(const struct kept *kept, const char *path)
{
    return paths_find(&kept->trees, path) ||
           (kept->workspace && path_is_within(path, kept->workspace));
}

static bool is_trusted_program(const struct kept *kept, const char *path)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved = {0};

    if (path[0] != '/' || !path_resolve(&resolved, "/", path) || resolved.problem ||
        !S_ISREG(resolved.mode) || access(path, X_OK) < 0 || is_workloads(kept, resolved.real))
        return false;
    for (size_t i = 0; i < resolved.links.count; i++)
        if (is_workloads(kept, resolved.links.items[i]))
            return false;
    return true;
}

bool git_find_program(const struct kept *kept, const char *name, char path[PATH_MAX])
{
    struct cursor folders = cursor_from_string(getenv("PATH") ?: SYSTEM_PATH), folder;

    if (strchr(name, '/'))
        return cursor_to_string(cursor_from_string(name), path, PATH_MAX) &&
               is_trusted_program(kept, path);
    while (cursor_take_field(&folders, ':', &folder))
        if (folder.length > 0 &&
            snprintf(path, PATH_MAX, "%.*s/%s", CURSOR_PRINT(folder), name) < PATH_MAX &&
            is_trusted_program(kept, path))
            return true;
    return false;
}

bool git_find(struct git *git, const struct kept *kept, struct error *error)
{
    git->lock = kept->folder;
    if (git_find_program(kept, "git", git->program))
        return true;
    error_set(error, "PATH has no git outside the folders that the sandbox could write");
    error->code = ENOENT;
    return false;
}

static bool add_all(struct strings *strings, const char *const *list)
{
    for (; list && *list; list++)
        if (!strings_add(strings, *list))
            return false;
    return true;
}

/* Of two with one name, getenv gives the first. */
static bool build_environment(struct strings *environment, const struct git_call *call)
{
    if (!add_all(environment, call->environment) || !add_all(environment, git_variables))
        return false;
    for (char **variable = environ; *variable; variable++)
        for (size_t i = 0; i < ARRAY_SIZE(inherited); i++)
            if (strncmp(*variable, inherited[i], strlen(inherited[i])) == 0 &&
                !strings_add(environment, *variable))
                return false;
    return strings_add(environment, "PATH=" SYSTEM_PATH);
}

static _Noreturn void execute(const struct git *git, const struct git_call *call,
                              const int streams[3], char **arguments, char **environment)
{
    const char *folder = call->folder ?: "/";
    sigset_t none;

    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    for (int fd = STDERR_FILENO; fd >= STDIN_FILENO; fd--)
        dup2(streams[fd], fd);
    if (call->must_finish) {
        setsid();
        fcntl(git->lock, F_SETFD, 0);
    }
    if (chdir(folder) == 0)
        execve(git->program, arguments, environment);
    dprintf(STDERR_FILENO, "cannot run it in %s: %s", folder, strerror(errno));
    _exit(127);
}

bool git_check_status(const struct git_call *call, struct cursor said, struct error *error)
{
    const char *const *command = call->arguments;
    struct cursor rest = said, line;

    if (call->status == 0 || (call->status == 1 && call->may_say_no))
        return true;
    while (command[1] && (command[0][0] == '-' || strchr(command[0], '=')))
        command++;
    /* The first complaint is the cause; warnings come before it, and advice after. */
    while (cursor_take_field(&rest, '\n', &line))
        if (cursor_skip_prefix(&line, "error: ") || cursor_skip_prefix(&line, "fatal: ")) {
            said = line;
            break;
        }
    if (said.length == 0)
        return error_set(error, "git %s ended with status %d", *command, call->status);
    return error_set(error, "git %s: %s", *command, printable(cursor_trim(said)).text);
}

static bool read_back(int fd, struct buffer *content)
{
    return lseek(fd, 0, SEEK_SET) == 0 && fd_read_all(fd, content);
}

bool git_run(const struct git *git, struct git_call *call, struct error *error)
{
    CLEANUP(strings_free) struct strings arguments = {0};
    CLEANUP(strings_free) struct strings environment = {0};
    AUTO_BUFFER struct buffer said = buffer_make(1 << 16);
    AUTO_CLOSE int input = fd_from_bytes("input", call->input);
    AUTO_CLOSE int output = fd_from_bytes("output", (struct cursor){0});
    AUTO_CLOSE int errors = fd_from_bytes("errors", (struct cursor){0});
    int status;
    pid_t pid;

    if (!strings_add(&arguments, git->program) || !add_all(&arguments, git_options) ||
        !add_all(&arguments, call->arguments) || !build_environment(&environment, call))
        return error_no_memory(error);
    pid = input < 0 || output < 0 || errors < 0 ? -1 : fork();
    if (pid == 0)
        execute(git, call, (int[]){call->input_fd ?: input, call->output_fd ?: output, errors},
                arguments.items, environment.items);
    if (pid < 0 || TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return error_errno(error, "cannot run %s", git->program);
    call->status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    read_back(errors, &said);
    return git_check_status(call, buffer_view(&said), error) &&
           (!call->output || read_back(output, call->output) ||
            error_errno(error, "cannot read git's output"));
}
