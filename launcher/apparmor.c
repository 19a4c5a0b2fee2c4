#include "launcher/apparmor.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/json.h"

/* The files in attr/ itself belong to whichever security module came first. */
#define CURRENT "/proc/self/attr/apparmor/current"
#define ON_EXEC "/proc/self/attr/apparmor/exec"

enum {
    LABEL_MAX = 1024
};

struct trial {
    bool has_passed;
    char label[LABEL_MAX];
    struct error error;
};

/* "NAME (MODE)", or "unconfined". */
static bool read_label(const char *path, char label[LABEL_MAX], struct error *error)
{
    AUTO_BUFFER struct buffer text = buffer_make(LABEL_MAX - 1);

    return file_read(AT_FDCWD, path, &text, error) &&
           cursor_to_string(cursor_trim(buffer_view(&text)), label, LABEL_MAX);
}

static bool change(const char *path, const char *verb, const char *profile, struct error *error)
{
    char line[LABEL_MAX];

    snprintf(line, sizeof(line), "%s %s", verb, profile);
    if (file_write(AT_FDCWD, path, line, error))
        return true;
    if (error->code == ENOENT)
        return error_set(error,
                         "process.apparmor: the profile %s is not loaded; load it with "
                         "`sudo apparmor_parser --replace FILE`",
                         profile);
    error_wrap(error, "process.apparmor: cannot change to the profile %s", profile);
    return error_advise(error, "start fwctl unconfined, or under the profile that comes with it");
}

/* Mode `kill` would kill fwctl itself, for a signal or a look in /proc that the profile denies. */
static bool confirm(const char *profile, char label[LABEL_MAX], struct error *error)
{
    struct cursor text;

    if (!read_label(ON_EXEC, label, error))
        return error_wrap(error, "process.apparmor");
    text = cursor_from_string(label);
    return cursor_skip_suffix(&text, " (enforce)") ||
           error_set(error,
                     "process.apparmor: the profile %s is not in enforce mode, as the kernel "
                     "reports \"%s\"; load it in that mode",
                     profile, label);
}

bool apparmor_confirm(const char *profile, struct error *error)
{
    char label[LABEL_MAX];

    return !profile || confirm(profile, label, error);
}

bool apparmor_request(const char *profile, struct error *error)
{
    return !profile ||
           (change(ON_EXEC, "exec", profile, error) && apparmor_confirm(profile, error));
}

/* The change itself is refused where a command's exec would be. */
static _Noreturn void run_trial(const char *profile, int out)
{
    struct trial trial = {0};
    struct error *error = &trial.error;

    trial.has_passed = (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 ||
                        error_errno(error, "cannot set no_new_privs")) &&
                       change(ON_EXEC, "exec", profile, error) &&
                       confirm(profile, trial.label, error) &&
                       change(CURRENT, "changeprofile", profile, error);
    _exit(fd_write_all(out, cursor_make(&trial, sizeof(trial))) ? EXIT_SUCCESS : EXIT_FAILURE);
}

/* A profile decides who may signal it, even once the process has exited. Timeouts need SIGKILL. */
static bool try_in_child(const char *profile, struct trial *trial)
{
    AUTO_CLOSE int in = -1;
    char own[LABEL_MAX];
    int ends[2];
    pid_t child;

    if (!read_label(CURRENT, own, &trial->error))
        return error_set(&trial->error,
                         "process.apparmor: this kernel has no AppArmor, or it is turned off; add "
                         "apparmor to the kernel's lsm= list, or remove the key");
    if (pipe2(ends, O_CLOEXEC) < 0)
        return error_errno(&trial->error, "cannot try process.apparmor");
    in = ends[0];
    child = fork();
    if (child == 0)
        run_trial(profile, ends[1]);
    fd_close(&ends[1]);
    if (child < 0)
        return error_errno(&trial->error, "cannot try process.apparmor");
    if (TEMP_FAILURE_RETRY(read(in, trial, sizeof(*trial))) != sizeof(*trial))
        trial->has_passed = error_set(&trial->error, "the trial of process.apparmor was killed");
    if (trial->has_passed && kill(child, SIGKILL) < 0)
        trial->has_passed =
            error_set(&trial->error,
                      "process.apparmor: the profile %s would keep fwctl from "
                      "ending the command; add the rule `signal receive peer=%.*s,`",
                      profile, (int)strcspn(own, " "), own);
    TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    return trial->has_passed;
}

bool apparmor_try(const char *profile, struct error *error)
{
    struct trial trial = {0};

    if (!profile || try_in_child(profile, &trial))
        return true;
    *error = trial.error;
    return false;
}

/* The kernel shows a request only to the process that has it, so init's cannot be read. */
void apparmor_describe(const char *profile, struct buffer *json)
{
    struct trial trial = {0};

    if (!profile)
        return;
    try_in_child(profile, &trial);
    if (trial.label[0])
        json_add_string(json, "apparmor", trial.label);
}
