/* Which parent proxy there is, if any: network.parent, and the variables that it may point to. */
#include <stdio.h>

#include "base/json.h"
#include "fwctl/say.h"
#include "fwctl/vault/private.h"
#include "policies/ceiling.h"
#include "policies/parent.h"

static const char *const url_variables[] = {
    "https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY", NULL};
static const char *const bypass_variables[] = {"no_proxy", "NO_PROXY", NULL};

/* All of them, since they tend to repeat one password. */
static bool hide_credentials(struct vault *vault, const struct policy *policy, struct error *error)
{
    for (const char *const *name = url_variables; *name; name++)
        if (strchr(getenv(*name) ?: "", '@') &&
            !strings_contain(&policy->process.env_pass, *name) &&
            !vault_take_variable(vault, *name, error))
            return false;
    return true;
}

/* Returns the name of the first that is set and not empty, or NULL. */
static const char *find_variable(const struct vault *vault, const char *const *names,
                                 struct cursor *value)
{
    for (; *names; names++) {
        if (!keyring_find(secure_buffer_view(&vault->buffers[VAULT_KEPT]), KEY_SECRET, *names,
                          value))
            *value = cursor_from_string(getenv(*names) ?: "");
        if (value->length > 0)
            break;
    }
    return *names;
}

static bool stage_url(struct vault *vault, const struct policy *policy, struct cursor url,
                      struct error *error)
{
    struct parent parent;
    struct cursor bypass;

    return parent_parse(url, &parent, error) && vault_stage_value(vault, KEY_PARENT, url, error) &&
           (!find_variable(vault, bypass_variables, &bypass) ||
            vault_stage_value(vault, KEY_BYPASS, bypass, error)) &&
           (!parent.is_tls || vault_read_roots(vault, policy, error));
}

static bool stage_from_environment(struct vault *vault, const struct policy *policy,
                                   struct error *error)
{
    struct cursor url;
    const char *name = find_variable(vault, url_variables, &url);

    if (!name)
        return true;
    if (parent_parse(url, &(struct parent){0}, error))
        return stage_url(vault, policy, url, error);
    if (policy->network.parent)
        return error_wrap(error, "network.parent is environment, but $%s cannot be used", name);
    if (!vault->has_warned_of_parent)
        say("warning: $%s is ignored, and hosts are dialled directly: %s", name, error->message);
    vault->has_warned_of_parent = true;
    return true;
}

/* Where only a proxy reaches the outside, every connection would fail with no word of the cause. */
static void warn_of_ceilings(struct vault *vault, const struct policy *policy)
{
    struct cursor url;
    const char *name = vault->default_parent ? find_variable(vault, url_variables, &url) : NULL;

    CEILINGS_FOREACH(ceiling, &policy->ceilings) {
        if (!name || vault->has_warned_of_parent ||
            strcmp(ceiling->policy->network.parent ?: "", "none") != 0)
            continue;
        say("warning: $%s is ignored, and hosts are dialled directly: the ceiling %s names no "
            "proxy under network.parent; unset it, or ask whoever keeps that file",
            name, ceiling->path);
        vault->has_warned_of_parent = true;
    }
}

bool vault_stage_parent(struct vault *vault, const struct policy *policy, struct error *error)
{
    const char *choice = policy->network.parent ?: vault->default_parent ?: "none";
    bool is_environment = strcmp(choice, "environment") == 0;

    /* The command of an `up` inherits the environment, whose proxy may well be meant for it. */
    if ((is_environment || vault->default_parent) && !hide_credentials(vault, policy, error))
        return false;
    if (is_environment)
        return stage_from_environment(vault, policy, error);
    if (strcmp(choice, "none") != 0)
        return stage_url(vault, policy, cursor_from_string(choice), error);
    warn_of_ceilings(vault, policy);
    return true;
}

void vault_describe_parent(const struct vault *vault, struct buffer *json)
{
    struct cursor items = secure_buffer_view(&vault->buffers[VAULT_CURRENT]), value;
    char url[sizeof("https://") + sizeof(struct host_text)];
    struct parent parent;
    struct error ignored;

    if (!keyring_find(items, KEY_PARENT, "", &value) || !parent_parse(value, &parent, &ignored))
        return;
    snprintf(url, sizeof(url), "%s://%s", parent.is_tls ? "https" : "http",
             host_format(&parent.host, parent.port).text);
    json_add_string(json, "parent", url);
    if (keyring_find(items, KEY_BYPASS, "", &value))
        json_add_text(json, "no_proxy", value);
    json_add_bool(json, "addresses_vetted", false);
}
