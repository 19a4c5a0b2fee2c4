#include "tests/unit/support/git.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "tests/unit/support/unit.h"

bool git_shell(const char *script, struct cursor input, struct buffer *output)
{
    const char *const command[] = {"sh", "-ec", script, NULL};
    AUTO_BUFFER struct buffer path = buffer_make(1 << 16);
    const char *variables[] = {NULL, "GIT_CONFIG_NOSYSTEM=1", NULL};
    AUTO_CLOSE int in = fd_from_bytes("input", input);
    AUTO_CLOSE int out = fd_from_bytes("output", cursor_make(NULL, 0));
    posix_spawn_file_actions_t actions;
    int status;
    pid_t pid;

    buffer_printf(&path, "PATH=%s", getenv("PATH"));
    variables[0] = buffer_string(&path);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, in, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, out, STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    assert_int_equal(
        posix_spawnp(&pid, "sh", &actions, NULL, (char *const *)command, (char *const *)variables),
        0);
    posix_spawn_file_actions_destroy(&actions);
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_true(lseek(out, 0, SEEK_SET) == 0 && fd_read_all(out, output));
    return status == 0;
}

bool git_list_config(struct cursor text, struct buffer *listing)
{
    return git_shell("GIT_DIR=/dev/null exec git config --file=- --list --null", text, listing);
}
