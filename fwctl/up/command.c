/* What `fwctl up --user USER -- COMMAND` asks of the launcher. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "fwctl/say.h"
#include "fwctl/supervisor/ca_export.h"
#include "fwctl/up/up.h"
#include "policies/presets/presets.h"

/* As with Docker, a uid needs no entry; then its group has the same number, and its home is /. */
static bool find_user(const char *flag, struct cursor text, struct account *account,
                      struct error *error)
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
    return error_set(error, "%s: /etc/passwd has no user \"%.*s\"; give a name from it, or a uid",
                     flag, CURSOR_PRINT(text));
}

bool up_find_user(struct launch_user *user, const char *flag, const char *text, struct error *error)
{
    const char *group = strchr(text, ':');
    uint64_t gid;

    if (!find_user(flag, cursor_make(text, strcspn(text, ":")), &user->account, error))
        return false;
    if (!group) {
        user->group_count =
            account_groups(user->account.name, user->groups, ARRAY_SIZE(user->groups));
        return true;
    }
    if (!cursor_to_number(cursor_from_string(++group), 10, UINT32_MAX - 1, &gid))
        return account_group_by_name(group, &user->account.gid) ||
               error_set(error, "%s: /etc/group has no group \"%s\"; give a name from it, or a gid",
                         flag, group);
    user->account.gid = (gid_t)gid;
    return true;
}

static bool equip(void *context, struct strings *environment, struct error *error)
{
    struct up *up = context;

    return ca_export_equip(&up->supervisor, up->policy, environment, error);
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

static void on_confined(void *context)
{
    const struct up *up = context;

    warn_if_readable(up->supervisor.config.keys.ca_key, "the authority's key");
    for (size_t i = 0; i < up->policy->secrets.count; i++)
        warn_if_readable(up->policy->secrets.items[i].file, "a secret");
}

static void on_notice(UNUSED void *context, const char *text)
{
    say("%s", text);
}

static void on_command_exit(void *context)
{
    struct up *up = context;

    up->supervisor.has_timed_out = launcher_has_timed_out(up->launcher);
    event_base_loopbreak(up->supervisor.base);
}

static void drop_presets_entries(struct patterns *entries)
{
    size_t kept = 0;

    for (size_t i = 0; i < entries->count; i++) {
        if (entries->items[i].is_presets)
            free(entries->items[i].text);
        else
            entries->items[kept++] = entries->items[i];
    }
    entries->count = kept;
}

/* An agent's preset sets up a home and a login port. A container has its own way to both. */
static void drop_preset_conveniences(struct policy *policy)
{
    size_t kept = 0;

    for (size_t i = 0; i < policy->sources.count && policy->filesystem.home; i++) {
        const struct preset *preset = preset_from_source(policy->sources.items[i]);

        if (preset && strcmp(preset->name, policy->filesystem.home) == 0)
            free(STEAL(policy->filesystem.home));
    }
    drop_presets_entries(&policy->filesystem.copy);
    drop_presets_entries(&policy->filesystem.per_project);
    for (size_t i = 0; i < policy->publish.count; i++)
        if (!preset_for_login_port(&policy->sources, policy->publish.items[i].port))
            policy->publish.items[kept++] = policy->publish.items[i];
    policy->publish.count = kept;
}

bool up_create_command(struct up *up, struct error *error)
{
    struct launch launch = {
        .policy = up->policy,
        .command = up->options->operands,
        .notice = on_notice,
        .on_exit = on_command_exit,
        .context = up,
        .user = &up->user,
        .readable = &up->supervisor.exported_files,
        .equip = equip,
        .on_confined = on_confined,
    };

    drop_preset_conveniences(up->policy);
    if (up->policy->publish.count > 0)
        return error_set(error, "`up` cannot apply network.publish; remove it, and publish the "
                                "container's ports instead");
    up->launcher = launcher_create(&launch, error);
    return up->launcher != NULL;
}
