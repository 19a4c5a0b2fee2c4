/* Set-up steps that are taken in another process, which reports through shared memory. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/privilege.h"
#include "fwctl/doctor/doctor.h"
#include "fwctl/hazards/hazards.h"
#include "gate/confine.h"
#include "launcher/launcher.h"
#include "policies/load/load.h"

static const char *const scratch_folders[] = {"/tmp", "/var/tmp", "/dev/shm"};

struct rehearsal {
    struct policy *policy;
    struct trial *captures;
};

static struct trial *share_trials(size_t count, struct error *error)
{
    void *memory = mmap(NULL, count * sizeof(struct trial), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    if (memory != MAP_FAILED)
        return memory;
    error_no_memory(error);
    return NULL;
}

static bool wire(void *context, UNUSED struct strings *environment, struct error *error)
{
    struct rehearsal *rehearsal = context;

    return doctor_try_capture(rehearsal->policy, rehearsal->captures, error);
}

static void ignore_notice(UNUSED void *context, UNUSED const char *text)
{
}

/* The command is never started. */
static bool rehearse(struct trial captures[CAPTURE_TRIALS], struct error *error)
{
    struct rehearsal rehearsal = {.policy = policy_load(&(struct strings){0}, NULL, 0, error)};
    struct launch launch = {.policy = rehearsal.policy,
                            .id = "doctor",
                            .protect = (const char *const[]){NULL},
                            .resolv_conf = cursor_from_string("nameserver 127.0.0.1\n"),
                            .wire = wire,
                            .notice = ignore_notice,
                            .context = &rehearsal};
    struct launcher *launcher = NULL;
    bool is_built;

    if (!rehearsal.policy)
        return false;
    rehearsal.captures = share_trials(CAPTURE_TRIALS, error);
    if (rehearsal.captures) {
        launcher = launcher_create(&launch, error);
        memcpy(captures, rehearsal.captures, CAPTURE_TRIALS * sizeof(*captures));
        munmap(rehearsal.captures, CAPTURE_TRIALS * sizeof(*captures));
    }
    is_built = launcher != NULL;
    launcher_free(launcher);
    policy_free(rehearsal.policy);
    return is_built;
}

/* The caller's working directory may be one that `run` refuses, which is no fault of the machine.
 */
static bool make_workspace(char path[PATH_MAX], struct error *error)
{
    for (size_t i = 0; i < ARRAY_SIZE(scratch_folders); i++) {
        snprintf(path, PATH_MAX, "%s/fwctl-doctor-XXXXXX", scratch_folders[i]);
        if (mkdtemp(path))
            return true;
    }
    error_errno(error, "cannot make a folder to try it in");
    return error_advise(error, "make /tmp writable");
}

bool doctor_try_sandbox(struct trial captures[CAPTURE_TRIALS], struct error *error)
{
    char workspace[PATH_MAX];
    bool is_built;

    if (!make_workspace(workspace, error))
        return false;
    is_built = chdir(workspace) == 0 ? rehearse(captures, error)
                                     : error_errno(error, "cannot enter %s", workspace);
    if (chdir("/") < 0 || rmdir(workspace) < 0)
        return is_built && error_errno(error, "cannot remove %s", workspace);
    return is_built;
}

static bool try_in_child(bool (*step)(struct error *), struct error *error)
{
    struct trial *trial = share_trials(1, error);
    bool has_passed;
    pid_t child;

    if (!trial)
        return false;
    error_set(&trial->error, "the process that tried it was killed");
    child = fork();
    if (child == 0) {
        trial->has_passed = step(&trial->error);
        _exit(EXIT_SUCCESS);
    }
    if (child < 0)
        error_errno(&trial->error, "cannot start a process");
    else
        TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    has_passed = trial->has_passed;
    *error = trial->error;
    munmap(trial, sizeof(*trial));
    return has_passed;
}

static bool give_up_files(struct error *error)
{
    int abi;

    return privilege_drop(error) && confine_files(&abi, error) &&
           (open("/", O_RDONLY | O_CLOEXEC) < 0 || error_set(error, "files can still be opened"));
}

static bool give_up_system_calls(struct error *error)
{
    return privilege_drop(error) && confine_system_calls(error);
}

static bool become_gate(struct error *error)
{
    return privilege_become(DEFAULT_GATE_UID, DEFAULT_GATE_UID, NULL, 0, error);
}

bool doctor_try_landlock(struct error *error)
{
    return try_in_child(give_up_files, error);
}

bool doctor_try_seccomp(struct error *error)
{
    return try_in_child(give_up_system_calls, error);
}

bool doctor_try_gate_uid(struct error *error)
{
    return try_in_child(become_gate, error);
}
