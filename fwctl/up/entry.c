#include "fwctl/up/entry.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/channel.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/json.h"
#include "base/privilege.h"
#include "fwctl/commands/commands.h"
#include "fwctl/hazards/tasks.h"
#include "fwctl/say.h"
#include "fwctl/supervisor/ca_export.h"
#include "launcher/limits.h"
#include "launcher/prepare.h"
#include "launcher/readback.h"
#include "launcher/seccomp/filter.h"
#include "launcher/signals.h"
#include "launcher/workload/environment.h"
#include "policies/presets/presets.h"

enum entry_message {
    ENTRY_READY, /* with the Landlock ABI, as an int */
    ENTRY_FAILED,
    ENTRY_START, /* with more variables */
};

enum {
    GRACE_MS = 1000,
    SWEEP_MICROSECONDS = 10000,
    TEXT_MAX = 1 << 20
};

/* As with Docker, a uid needs no entry; then its group has the same number, and its home is /. */
static bool find_user(struct cursor text, struct account *account, struct error *error)
{
    uint64_t uid;

    if (cursor_to_number(text, 10, UINT32_MAX - 1, &uid)) {
        if (!account_by_uid((uid_t)uid, account))
            *account = (struct account){.uid = (uid_t)uid, .gid = (gid_t)uid, .home = "/"};
        return true;
    }
    if (cursor_to_string(text, account->name, sizeof(account->name)) &&
        account_by_name(account->name, account))
        return true;
    return error_set(error,
                     "--user: /etc/passwd has no user \"%.*s\"; give a name from it, or a uid",
                     CURSOR_PRINT(text));
}

bool entry_find_user(struct entry *entry, const char *user, struct error *error)
{
    const char *group = strchr(user, ':');
    uint64_t gid;

    if (!find_user(cursor_make(user, strcspn(user, ":")), &entry->account, error))
        return false;
    if (!group) {
        entry->group_count =
            account_groups(entry->account.name, entry->groups, ARRAY_SIZE(entry->groups));
        return true;
    }
    if (!cursor_to_number(cursor_from_string(++group), 10, UINT32_MAX - 1, &gid))
        return account_group_by_name(group, &entry->account.gid) ||
               error_set(error,
                         "--user: /etc/group has no group \"%s\"; give a name from it, or a gid",
                         group);
    entry->account.gid = (gid_t)gid;
    return true;
}

/* A container's environment was made for this command, so it is kept unless `pass` picks from it.
 */
static bool build_environment(struct entry *entry, const struct process_policy *policy)
{
    const struct account *account = &entry->account;
    bool is_built = policy->env_pass.count == 0 ||
                    environment_build(&entry->environment, environ, account->home, policy);

    for (char **variable = environ; is_built && policy->env_pass.count == 0 && *variable;
         variable++)
        is_built = strings_add(&entry->environment, *variable);
    is_built =
        is_built && environment_set(&entry->environment, "HOME", account->home) &&
        (!account->name[0] || (environment_set(&entry->environment, "USER", account->name) &&
                               environment_set(&entry->environment, "LOGNAME", account->name)));
    for (size_t i = 0; is_built && i < policy->env_set.count; i++)
        is_built = environment_put(&entry->environment, policy->env_set.items[i]);
    return is_built;
}

static const char *search_path(const struct entry *entry)
{
    return environment_get(&entry->environment, "PATH") ?: "/usr/local/bin:/usr/bin:/bin";
}

static bool confine(struct entry *entry, const struct policy *policy,
                    const struct strings *readable, struct error *error)
{
    const struct account *account = &entry->account;

    /* For "~" in the policy's paths. */
    if (setenv("HOME", account->home, true) < 0)
        return error_no_memory(error);
    return privilege_become(account->uid, account->gid, entry->groups, entry->group_count, error) &&
           privilege_drop(error) &&
           prepare_files_in_place(policy, &entry->command, search_path(entry), readable,
                                  &entry->landlock_abi, error) &&
           seccomp_apply(&policy->process, error) && limits_apply_in_place(&policy->limits, error);
}

/* Asked as the command itself, so that ACLs and Landlock count. An owner can change the mode. */
static void warn_if_readable(const char *path, const char *what)
{
    AUTO_CLOSE int fd = path ? open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC) : -1;
    struct stat status;

    if (fd >= 0 || (path && stat(path, &status) == 0 && status.st_uid == getuid() &&
                    !(status.st_mode & S_IRUSR)))
        say("warning: the command can read %s, which holds %s; give it to another user, with mode "
            "0600",
            path, what);
}

static int become_command(struct entry *entry, const struct supervisor *supervisor,
                          const struct policy *policy)
{
    struct message start;
    struct cursor variables, variable;
    struct error error;
    int status;

    if (!confine(entry, policy, &supervisor->exported_files, &error)) {
        channel_send_text(entry->channel, ENTRY_FAILED, error.message);
        return EXIT_RUN_FAILED;
    }
    warn_if_readable(supervisor->config.keys.ca_key, "the authority's key");
    for (size_t i = 0; i < policy->secrets.count; i++)
        warn_if_readable(policy->secrets.items[i].file, "a secret");
    if (!channel_send(entry->channel, ENTRY_READY, cursor_make(&entry->landlock_abi, sizeof(int)),
                      NULL, 0) ||
        !channel_receive(entry->channel, &start))
        return EXIT_RUN_FAILED;
    for (variables = cursor_make(start.data, start.length);
         cursor_take_until(&variables, '\0', &variable);)
        if (!environment_put(&entry->environment, (const char *)variable.data))
            return EXIT_RUN_FAILED;
    signals_restore();
    status = command_execute(&entry->command, entry->environment.items, &error);
    say("%s", error.message);
    return status;
}

/* As a subreaper, we stay the parent or an ancestor of all that the command starts. */
static bool spawn(struct entry *entry, const struct supervisor *supervisor,
                  const struct policy *policy, struct error *error)
{
    struct message answer;
    int ends[2];
    pid_t pid;

    if (prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 || !channel_open(ends))
        return error_errno(error, "cannot start the command");
    pid = fork();
    entry->channel = ends[pid == 0];
    fd_close(&ends[pid != 0]);
    if (pid == 0)
        _exit(become_command(entry, supervisor, policy));
    entry->pid = MAX(pid, 0);
    if (pid < 0 || !channel_receive(entry->channel, &answer))
        return error_errno(error, "cannot start the command");
    if (answer.type != ENTRY_READY)
        return error_set(error, "%s", (const char *)answer.data);
    memcpy(&entry->landlock_abi, answer.data, sizeof(entry->landlock_abi));
    return true;
}

/* An agent's preset asks for a kept home and a login port. A container has its own way to both. */
static void drop_preset_conveniences(struct policy *policy)
{
    size_t kept = 0;

    for (size_t i = 0; i < policy->sources.count && policy->filesystem.home; i++) {
        const struct preset *preset = preset_from_source(policy->sources.items[i]);

        if (preset && strcmp(preset->name, policy->filesystem.home) == 0)
            free(STEAL(policy->filesystem.home));
    }
    for (size_t i = 0; i < policy->publish.count; i++)
        if (!preset_for_login_port(&policy->sources, policy->publish.items[i]))
            policy->publish.items[kept++] = policy->publish.items[i];
    policy->publish.count = kept;
}

bool entry_create(struct entry *entry, struct supervisor *supervisor, struct policy *policy,
                  char **command, struct error *error)
{
    entry->late_variables = buffer_make(MESSAGE_DATA_MAX);
    entry->boundaries = buffer_make(TEXT_MAX);
    drop_preset_conveniences(policy);
    if (policy->publish.count > 0)
        return error_set(error, "`up` cannot apply network.publish; remove it, and publish the "
                                "container's ports instead");
    if (!build_environment(entry, &policy->process) ||
        !environment_set_placeholders(&entry->environment, &policy->secrets))
        return error_no_memory(error);
    return ca_export_equip(supervisor, policy, &entry->environment, error) &&
           command_find(&entry->command, command, search_path(entry), error) &&
           spawn(entry, supervisor, policy, error);
}

void entry_set_variable(struct entry *entry, const char *name, const char *value)
{
    buffer_printf(&entry->late_variables, "%s=%s%c", name, value, '\0');
}

void entry_read_back(struct entry *entry, const struct policy *policy)
{
    AUTO_BUFFER struct buffer status = buffer_make(TEXT_MAX);
    AUTO_BUFFER struct buffer limits = buffer_make(TEXT_MAX);
    struct buffer *json = &entry->boundaries;
    struct error ignored;

    if (!entry->pid ||
        !file_read(AT_FDCWD, hazards_proc_path(entry->pid, "status").text, &status, &ignored) ||
        !file_read(AT_FDCWD, hazards_proc_path(entry->pid, "limits").text, &limits, &ignored))
        return;
    buffer_truncate(json, 0);
    readback_describe(NULL, buffer_view(&status), &policy->process, json);
    json_open_object(json, "files");
    json_add_number(json, "landlock_abi", (uint64_t)entry->landlock_abi);
    json_close_object(json);
    limits_describe(NULL, buffer_view(&limits), json);
}

bool entry_start(struct entry *entry, struct error *error)
{
    AUTO_CLOSE int channel = fd_steal(&entry->channel);

    return channel_send(channel, ENTRY_START, buffer_view(&entry->late_variables), NULL, 0) ||
           error_errno(error, "cannot start the command");
}

struct sweep {
    const struct entry *entry;
    int signal_number;
    bool has_found;
};

static bool signal_child(void *context, pid_t pid, int folder)
{
    struct sweep *sweep = context;
    struct task task;

    if (task_read(folder, &task) && task.parent == getpid()) {
        sweep->has_found = true;
        privilege_kill(pid, sweep->entry->account.uid, sweep->signal_number);
        waitpid(pid, NULL, WNOHANG);
    }
    return false;
}

/* The children of each one that dies become ours, and are found in the next round. */
void entry_end(struct entry *entry)
{
    struct sweep sweep = {entry, SIGTERM, true};
    uint64_t start = clock_now();

    while (sweep.has_found) {
        sweep.has_found = false;
        tasks_visit(signal_child, &sweep);
        sweep.signal_number = clock_now() - start < GRACE_MS ? 0 : SIGKILL;
        usleep(SWEEP_MICROSECONDS);
    }
    entry->pid = 0;
}

void entry_free(struct entry *entry)
{
    /* One that was never started ends when its channel closes. */
    if (entry->pid && entry->channel >= 0) {
        fd_close(&entry->channel);
        waitpid(entry->pid, NULL, 0);
    }
    strings_free(&entry->environment);
    command_free(&entry->command);
    buffer_free(&entry->late_variables);
    buffer_free(&entry->boundaries);
}
