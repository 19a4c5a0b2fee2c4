#include "launcher/workload/environment.h"

#include <stdio.h>
#include <unistd.h>

#include "launcher/workload/launch.h"

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

static const char *const inherited[] = {
    "PATH=", "USER=", "SHELL=", "TERM=", "COLORTERM=", "LANG=", "LC_", "TZ=",
};

/* `name` and each of the strings may be a bare name or an assignment. */
static char **find(const struct strings *strings, const char *name)
{
    size_t length = strcspn(name, "=");

    for (size_t i = 0; i < strings->count; i++)
        if (strcspn(strings->items[i], "=") == length &&
            strncmp(strings->items[i], name, length) == 0)
            return &strings->items[i];
    return NULL;
}

const char *environment_get(const struct strings *environment, const char *name)
{
    char **variable = find(environment, name);

    return variable ? *variable + strlen(name) + 1 : NULL;
}

bool environment_put(struct strings *environment, const char *assignment)
{
    char **variable = find(environment, assignment);
    char *copy;

    if (!variable)
        return strings_add(environment, assignment);
    copy = strdup(assignment);
    if (!copy)
        return false;
    free(*variable);
    *variable = copy;
    return true;
}

bool environment_set(struct strings *environment, const char *name, const char *value)
{
    AUTO_FREE char *assignment = NULL;

    if (asprintf(&assignment, "%s=%s", name, value) < 0)
        assignment = NULL;
    return assignment && environment_put(environment, assignment);
}

bool environment_set_placeholders(struct strings *environment, const struct secrets *secrets)
{
    for (size_t i = 0; i < secrets->count; i++)
        if (!secrets->items[i].is_registry &&
            !environment_set(environment, secrets->items[i].env, secrets->items[i].placeholder))
            return false;
    return true;
}

static bool set_default(struct strings *environment, const char *name, const char *value)
{
    const char *present = environment_get(environment, name);

    return (present && present[0]) || environment_set(environment, name, value);
}

static bool is_inherited(const char *variable, const struct process_policy *policy)
{
    for (size_t i = 0; i < ARRAY_SIZE(inherited); i++)
        if (strncmp(variable, inherited[i], strlen(inherited[i])) == 0)
            return true;
    return find(&policy->env_pass, variable);
}

bool environment_put_all(struct strings *environment, const struct strings *assignments)
{
    for (size_t i = 0; i < assignments->count; i++)
        if (!environment_put(environment, assignments->items[i]))
            return false;
    return true;
}

static bool set_defaults(struct strings *environment, const char *home)
{
    struct account account;
    bool known = account_by_uid(geteuid(), &account);
    bool has_shell = known && access(account.shell, X_OK) == 0 &&
                     !strstr(account.shell, "/nologin") && !strstr(account.shell, "/false");

    return set_default(environment, "PATH", DEFAULT_PATH) &&
           set_default(environment, "HOME", home) &&
           set_default(environment, "USER", known ? account.name : "sandbox") &&
           set_default(environment, "SHELL", has_shell ? account.shell : "/bin/sh");
}

bool environment_build(struct strings *environment, char *const *caller, const char *home,
                       const struct process_policy *policy)
{
    for (; caller && *caller; caller++)
        if (strchr(*caller, '=') && is_inherited(*caller, policy) &&
            !environment_put(environment, *caller))
            return false;
    return set_defaults(environment, home) && environment_put_all(environment, &policy->env_set) &&
           environment_put(environment, "FWCTL_DENIALS=" LAUNCHER_DENIALS_PATH);
}

bool environment_build_in_place(struct strings *environment, char *const *caller,
                                const struct account *user, const struct process_policy *policy)
{
    bool passes_all = policy->env_pass.count == 0 && !policy->is_env_bounded;

    if (!passes_all && !environment_build(environment, caller, user->home, policy))
        return false;
    for (; passes_all && *caller; caller++)
        if (!strings_add(environment, *caller))
            return false;
    return environment_set(environment, "HOME", user->home) &&
           (!user->name[0] || (environment_set(environment, "USER", user->name) &&
                               environment_set(environment, "LOGNAME", user->name))) &&
           environment_put_all(environment, &policy->env_set);
}

/* Whether `entry` is "$NAME" or "${NAME}", and nothing more, for this variable. */
static bool is_variable_of(const char *entry, const char *variable)
{
    struct cursor name = cursor_from_string(entry);

    return cursor_skip_prefix(&name, "$") &&
           (!cursor_skip_prefix(&name, "{") || cursor_skip_suffix(&name, "}")) &&
           name.length == strcspn(variable, "=") && memcmp(name.data, variable, name.length) == 0;
}

bool environment_pass_sockets(struct strings *environment, char *const *caller,
                              const struct strings *sockets)
{
    for (; caller && *caller; caller++)
        for (size_t i = 0; i < sockets->count; i++)
            if (strchr(*caller, '=') && is_variable_of(sockets->items[i], *caller) &&
                !find(environment, *caller) && !strings_add(environment, *caller))
                return false;
    return true;
}
