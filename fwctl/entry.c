#include "fwctl/entry.h"

#include <stdio.h>
#include <unistd.h>

#include "base/privilege.h"
#include "fwctl/commands.h"
#include "fwctl/say.h"
#include "launcher/environment.h"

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

static bool find_identity(struct entry *entry, const char *user, struct error *error)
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

bool entry_set_variable(struct entry *entry, const char *name, const char *value,
                        struct error *error)
{
    AUTO_FREE char *assignment = NULL;

    if (asprintf(&assignment, "%s=%s", name, value) < 0)
        assignment = NULL;
    return (assignment && environment_put(&entry->environment, assignment)) ||
           error_no_memory(error);
}

/* The environment is the container's, which its owner made for this command. */
static bool build_environment(struct entry *entry, const struct process_policy *policy,
                              struct error *error)
{
    const struct account *account = &entry->account;

    for (char **variable = environ; *variable; variable++)
        if (!strings_add(&entry->environment, *variable))
            return error_no_memory(error);
    if (!entry_set_variable(entry, "HOME", account->home, error) ||
        (account->name[0] && (!entry_set_variable(entry, "USER", account->name, error) ||
                              !entry_set_variable(entry, "LOGNAME", account->name, error))))
        return false;
    for (size_t i = 0; i < policy->env_set.count; i++)
        if (!environment_put(&entry->environment, policy->env_set.items[i]))
            return error_no_memory(error);
    return true;
}

bool entry_prepare(struct entry *entry, const char *user, char *const *command,
                   const struct policy *policy, struct error *error)
{
    if (policy->filesystem.read.count + policy->filesystem.write.count > 0)
        return error_set(
            error,
            "`up` cannot apply the policy's filesystem keys; remove them, or use `fwctl run`");
    return find_identity(entry, user, error) && build_environment(entry, &policy->process, error) &&
           command_find(&entry->command, command,
                        environment_get(&entry->environment, "PATH")
                            ?: "/usr/local/bin:/usr/bin:/bin",
                        error);
}

static int become_command(const struct entry *entry, const sigset_t *mask, struct error *error)
{
    if (!privilege_become(entry->account.uid, entry->account.gid, entry->groups, entry->group_count,
                          error) ||
        !privilege_drop(error))
        return EXIT_RUN_FAILED;
    signal(SIGPIPE, SIG_DFL);
    signal(SIGXFSZ, SIG_DFL);
    sigprocmask(SIG_SETMASK, mask, NULL);
    return command_execute(&entry->command, entry->environment.items, error);
}

bool entry_start(struct entry *entry, const sigset_t *mask, struct error *error)
{
    pid_t pid = fork();
    int status;

    if (pid < 0)
        return error_errno(error, "cannot start the command");
    if (pid > 0) {
        entry->pid = pid;
        return true;
    }
    status = become_command(entry, mask, error);
    say("%s", error->message);
    _exit(status);
}

void entry_free(struct entry *entry)
{
    strings_free(&entry->environment);
    command_free(&entry->command);
}
