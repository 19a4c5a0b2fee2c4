/* Changes a parsed devcontainer.json, so that its container has no network but the host's gate. */
#include <stdio.h>
#include <unistd.h>

#include "fwctl/editing/devcontainer_plan.h"
#include "fwctl/editing/devcontainer_text.h"
#include "fwctl/editing/jsonc.h"

#define ENV_FILE WORKSPACE "/" HOST_LINK "/env"

/* The images here name their own `remoteUser`, in a label. */
#define LABELLED_IMAGES "mcr.microsoft.com/devcontainers/"

static const char *const lifecycle[] = {"onCreateCommand", "updateContentCommand",
                                        "postCreateCommand", "postStartCommand",
                                        "postAttachCommand"};

enum flag_kind {
    FLAG_ESCAPE,
    FLAG_CLASH,
    FLAG_NETWORK,
    FLAG_CAPABILITY,
    FLAG_DEVICE,
    FLAG_PORT,
    FLAG_USER,
    FLAG_VOLUME,
    FLAG_MOUNT,
    FLAG_VARIABLE,
    FLAG_ENV_FILE,
};

/* Of `docker run`. */
static const struct flag {
    const char *name, *letter;
    enum flag_kind kind;
    bool is_switch;
    const char *remedy;
} flags[] = {
    {"--privileged", .kind = FLAG_ESCAPE, .is_switch = true},
    {"--use-api-socket", .kind = FLAG_ESCAPE, .is_switch = true},
    {"--pid", .kind = FLAG_ESCAPE},
    {"--volumes-from", .kind = FLAG_ESCAPE},
    {"--device-cgroup-rule", .kind = FLAG_ESCAPE},
    {"--dns", .kind = FLAG_CLASH, .remedy = ", and put the server in network.resolvers"},
    {"--dns-search", .kind = FLAG_CLASH},
    {"--dns-option", .kind = FLAG_CLASH},
    {"--add-host", .kind = FLAG_CLASH,
     .remedy = "; the gate reads the host's /etc/hosts, and `fwctl allow localhost:PORT` opens a "
               "port of the host"},
    {"--publish-all", "-P", FLAG_CLASH, true, ", and list the ports in network.publish"},
    {"--link", .kind = FLAG_CLASH},
    {"--ip", .kind = FLAG_CLASH},
    {"--ip6", .kind = FLAG_CLASH},
    {"--mac-address", .kind = FLAG_CLASH},
    {"--network-alias", .kind = FLAG_CLASH},
    {"--network", .kind = FLAG_NETWORK},
    {"--net", .kind = FLAG_NETWORK},
    {"--cap-add", .kind = FLAG_CAPABILITY},
    {"--device", .kind = FLAG_DEVICE},
    {"--publish", "-p", .kind = FLAG_PORT},
    {"--user", "-u", .kind = FLAG_USER},
    {"--volume", "-v", .kind = FLAG_VOLUME},
    {"--mount", .kind = FLAG_MOUNT},
    {"--env", "-e", .kind = FLAG_VARIABLE},
    {"--env-file", .kind = FLAG_ENV_FILE},
};

/* What is found on the way through one configuration. */
struct findings {
    struct strings scripts; /* firewalls whose calls were removed */
    struct mounts mounts;
    char user[256]; /* of --user */
    bool has_no_network, has_env_file;
};

static void findings_free(struct findings *findings)
{
    strings_free(&findings->scripts);
    mounts_free(&findings->mounts);
}

static void set(struct plan *plan, json_t *object, const char *key, json_t *value)
{
    plan->failed |= json_object_set_new(object, key, value) < 0;
}

void config_add_item(struct plan *plan, json_t *config, const char *key, const char *item)
{
    json_t *other;
    size_t i;

    if (!json_object_get(config, key))
        set(plan, config, key, json_array());
    json_array_foreach(json_object_get(config, key), i, other)
        if (strcmp(json_text(other), item) == 0)
            return;
    plan->failed |= json_array_append_new(json_object_get(config, key), json_string(item)) < 0;
}

static bool drop_from_string(struct plan *plan, const char *key, json_t *command,
                             struct strings *scripts)
{
    AUTO_BUFFER struct buffer rest = buffer_make(JSONC_MAX);
    size_t count = scripts->count;
    struct cursor kept;

    if (!text_drop_firewall(cursor_from_string(json_text(command)), &rest, scripts))
        plan_problem(plan,
                     "%s runs a firewall script in a way that init cannot take out; make "
                     "the call a command of its own, or remove it",
                     key);
    if (scripts->count == count)
        return false;
    kept = cursor_trim(buffer_view(&rest));
    plan->failed |=
        kept.length > 0 && json_string_setn(command, (char *)kept.data, kept.length) < 0;
    return kept.length == 0;
}

/* True if nothing is left of the command. */
static bool drop_firewall(struct plan *plan, const char *key, json_t *command,
                          struct strings *scripts)
{
    CLEANUP(strings_free) struct strings words = {0};
    size_t i, count = scripts->count;
    const char *name, *script;
    json_t *part;
    void *next;

    if (json_is_string(command))
        return drop_from_string(plan, key, command, scripts);
    json_object_foreach_safe(command, next, name, part)
        if (drop_firewall(plan, key, part, scripts))
            json_object_del(command, name);
    if (!json_is_array(command))
        return scripts->count > count && json_object_size(command) == 0;
    json_array_foreach(command, i, part) {
        struct cursor last = cursor_from_string(json_text(json_array_get(command, i - 1)));

        /* As in ["bash", "-lc", COMMAND]. */
        if (cursor_skip_prefix(&last, "-") && cursor_all(last, byte_is_letter) &&
            cursor_skip_suffix(&last, "c"))
            return drop_from_string(plan, key, part, scripts);
        if (!strings_add(&words, json_text(part))) {
            plan->failed = true;
            return false;
        }
    }
    script = text_firewall_call(&words);
    plan->failed |= script && !strings_add(scripts, script);
    for (i = 0; !script && i < words.count; i++)
        if (text_names_firewall(cursor_from_string(words.items[i])) &&
            !strings_contain(&words, "chmod"))
            plan_problem(plan, "%s may run %s; remove that", key, words.items[i]);
    return script != NULL;
}

static bool starts_gate(json_t *command)
{
    const char *name;
    json_t *part;

    json_object_foreach(command, name, part)
        if (starts_gate(part))
            return true;
    return strstr(json_text(command), START_COMMAND) != NULL;
}

/* An object's commands run side by side, and the failure of any stops the start. */
static void add_start_command(struct plan *plan, json_t *config)
{
    json_t *old = json_object_get(config, "initializeCommand");

    if (old)
        plan_note(plan, "your initializeCommand runs on the host; keep any script that it calls "
                        "in " DEVCONTAINER ", which the container cannot write");
    if (json_object_get(old, "fwctl"))
        plan_problem(plan, "initializeCommand has another command named fwctl; rename it");
    else if (json_is_object(old))
        set(plan, old, "fwctl", json_string(START_COMMAND));
    else if (json_array_size(old) > 0 || json_text(old)[0])
        set(plan, config, "initializeCommand",
            json_pack("{sOss}", "project", old, "fwctl", START_COMMAND));
    else
        set(plan, config, "initializeCommand", json_string(START_COMMAND));
}

/* The Feature brings NET_ADMIN, and the old script was what needed the two. */
static bool keeps_capability(struct plan *plan, const char *where, const char *name,
                             const struct findings *findings)
{
    vet_capability(plan, where, name);
    return findings->scripts.count == 0 ||
           !(strcasestr(name, "NET_ADMIN") || strcasestr(name, "NET_RAW"));
}

/* False if it is to go. */
static bool read_flag(struct plan *plan, const struct flag *flag, const char *value,
                      struct findings *findings)
{
    struct cursor rest = cursor_from_string(value), part = rest;

    switch (flag->kind) {
    case FLAG_ESCAPE:
        if (strcmp(value, "false") != 0 && strcmp(value, "private") != 0)
            plan_problem(plan, "runArgs: %s%s%s is a way round the fence; remove it", flag->name,
                         value[0] ? "=" : "", value);
        break;
    case FLAG_CLASH:
        plan_problem(plan,
                     "runArgs: %s does not go with a container that has no network; "
                     "remove it%s",
                     flag->name, flag->remedy ? flag->remedy : "");
        break;
    case FLAG_NETWORK:
        if (strcmp(value, "bridge") == 0 || strcmp(value, "default") == 0)
            return false;
        if (strcmp(value, "none") != 0)
            plan_problem(plan,
                         "runArgs: %s=%s is a way round the fence; remove it, and reach "
                         "the host's ports by `fwctl allow localhost:PORT`",
                         flag->name, value);
        findings->has_no_network = true;
        break;
    case FLAG_CAPABILITY:
        return keeps_capability(plan, "runArgs", value, findings);
    case FLAG_DEVICE:
        vet_device(plan, "runArgs", value);
        break;
    case FLAG_PORT:
        carry_port(plan, "runArgs", value);
        return false;
    case FLAG_USER:
        snprintf(findings->user, sizeof(findings->user), "%s", value);
        return false;
    case FLAG_VOLUME:
        mounts_read_volume(plan, value, &findings->mounts);
        break;
    case FLAG_MOUNT:
        mounts_read_fields(plan, "runArgs", value, &findings->mounts);
        break;
    case FLAG_VARIABLE:
        cursor_take_field(&rest, '=', &part);
        plan->failed |= !strings_add_text(&plan->passed_in, part);
        break;
    case FLAG_ENV_FILE:
        findings->has_env_file |= strcmp(value, ENV_FILE) == 0;
        vet_guard(plan, plan->project, value);
        break;
    }
    return true;
}

/* `*value` is what follows in the same word, as in --user=NAME or -uNAME; or NULL. */
static const struct flag *find_flag(const char *word, const char **value)
{
    for (const struct flag *flag = flags; flag < flags + ARRAY_SIZE(flags); flag++) {
        size_t length = strlen(flag->name);

        if (flag->letter && strncmp(word, flag->letter, 2) == 0)
            length = 2;
        else if (strncmp(word, flag->name, length) != 0 || (word[length] && word[length] != '='))
            continue;
        *value = word[length] ? word + length + (word[length] == '=') : flag->is_switch ? "" : NULL;
        return flag;
    }
    return NULL;
}

static void read_run_arguments(struct plan *plan, json_t *words, struct findings *findings)
{
    for (size_t i = 0; i < json_array_size(words);) {
        const char *value = "";
        const struct flag *flag = find_flag(json_text(json_array_get(words, i)), &value);
        size_t count = value ? 1 : 2;

        if (!flag || read_flag(plan, flag, value ? value : json_text(json_array_get(words, i + 1)),
                               findings))
            i += count;
        else
            while (count-- > 0)
                json_array_remove(words, i);
    }
}

static void carry_app_ports(struct plan *plan, json_t *ports)
{
    char mapping[64];
    json_t *port;
    size_t i;

    json_array_foreach(ports, i, port)
        carry_app_ports(plan, port);
    snprintf(mapping, sizeof(mapping), "%lld:%lld", json_integer_value(ports),
             json_integer_value(ports));
    if (json_is_integer(ports) || json_is_string(ports))
        carry_port(plan, "appPort", json_is_string(ports) ? json_text(ports) : mapping);
}

static json_t *find_stage(struct plan *plan, json_t *config)
{
    AUTO_BUFFER struct buffer text = buffer_make(JSONC_MAX);
    json_t *build = json_object_get(config, "build");
    const char *file = json_text_at(build, "dockerfile");
    char path[PATH_MAX];
    struct error ignored;

    if (!file[0])
        file = json_text_at(config, "dockerFile");
    if (!file[0])
        return json_pack("{ss}", "image", json_text_at(config, "image"));
    vet_guard(plan, plan->folder, file);
    if (!vet_locate(plan, plan->folder, file, path) || !path_read(path, &text, &ignored))
        return NULL;
    return text_dockerfile_stage(buffer_view(&text),
                                 json_string_value(json_object_get(build, "target")),
                                 json_object_get(build, "args"));
}

static bool is_root(const char *user)
{
    size_t length = strcspn(user, ":");

    return length > 0 &&
           ((length == 4 && !strncmp(user, "root", 4)) || (length == 1 && *user == '0'));
}

/*
 * The entry point needs root. The user is `remoteUser`, else that of the image's label, else the
 * container's: so where it was the last, it must now be written down.
 */
static void keep_user(struct plan *plan, json_t *config, const struct findings *findings)
{
    json_auto_t *stage = find_stage(plan, config);
    const char *user = findings->user[0] ? findings->user : json_text_at(config, "containerUser");
    bool is_labelled = strstr(json_text_at(stage, "image"), LABELLED_IMAGES) != NULL;

    if (!user[0])
        user = json_text_at(stage, "user");
    if (!is_root(user) && json_is_false(json_object_get(config, "overrideCommand")))
        plan_note(plan, "the image's own command now runs as root, like the Feature's entry point");
    if (!json_object_get(config, "remoteUser") && !is_labelled && !is_root(user)) {
        if (user[0])
            set(plan, config, "remoteUser", json_string(user));
        else
            plan_note(plan, "the image's user is not known. If its USER is not root and its label "
                            "devcontainer.metadata has no remoteUser, set \"remoteUser\" to that "
                            "user, or shells will be root's; `docker image inspect` shows both");
    }
    if (!is_root(json_text_at(config, "containerUser")))
        set(plan, config, "containerUser", json_string("root"));
}

static void add_feature(struct plan *plan, json_t *config)
{
    const char *name = strcmp(path_name(plan->folder), DEVCONTAINER) == 0 ? "./fwctl" : "../fwctl";
    json_t *options;

    if (!json_object_get(config, "features"))
        set(plan, config, "features", json_object());
    options = json_object_get(json_object_get(config, "features"), name);
    if (strcmp(json_text_at(options, "gate"), "container") == 0)
        plan_problem(plan, "features: \"gate\": \"container\" asks for a gate inside; remove "
                           "that option to move the gate to the host");
    if (options && !json_object_get(options, "gate") && json_object_get(config, "securityOpt"))
        plan_note(plan, "the fence now holds against root; for sudo, take no-new-privileges "
                        "out of securityOpt");
    carry_feature_options(plan, options);
    if (json_is_object(options))
        set(plan, options, "gate", json_string("host"));
    else
        set(plan, json_object_get(config, "features"), name, json_pack("{ss}", "gate", "host"));
}

static bool check_types(json_t *config, struct error *error)
{
    static const char *const lists[] = {"runArgs", "mounts", "capAdd"};
    json_t *features = json_object_get(config, "features");

    for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
        if (json_object_get(config, lists[i]) && !json_is_array(json_object_get(config, lists[i])))
            return error_set(error, "\"%s\" must be an array", lists[i]);
    return !features || json_is_object(features) ||
           error_set(error, "\"features\" must be an object");
}

/* What applies with Compose and without. */
static void read_common(struct plan *plan, json_t *config, struct findings *findings)
{
    json_t *capabilities = json_object_get(config, "capAdd"), *value;
    const char *name;

    for (size_t i = 0; i < ARRAY_SIZE(lifecycle); i++)
        if (drop_firewall(plan, lifecycle[i], json_object_get(config, lifecycle[i]),
                          &findings->scripts))
            json_object_del(config, lifecycle[i]);
    for (size_t i = 0; i < findings->scripts.count; i++)
        carry_script(plan, findings->scripts.items[i]);
    if (json_is_true(json_object_get(config, "privileged")))
        plan_problem(plan, "\"privileged\" is a way round the fence; remove it");
    for (size_t i = json_array_size(capabilities); i-- > 0;)
        if (!keeps_capability(plan, "capAdd", json_text(json_array_get(capabilities, i)), findings))
            json_array_remove(capabilities, i);
    vet_features(plan, json_object_get(config, "features"));
    mounts_read(plan, config, &findings->mounts);
    json_object_foreach(json_object_get(config, "containerEnv"), name, value)
        plan->failed |= !strings_add(&plan->passed_in, name);
    json_object_foreach(json_object_get(config, "remoteEnv"), name, value)
        plan->failed |= !strings_add(&plan->passed_in, name);
}

bool config_starts_gate(json_t *config)
{
    return starts_gate(json_object_get(config, "initializeCommand"));
}

bool config_fence(struct plan *plan, json_t *config, struct error *error)
{
    CLEANUP(findings_free) struct findings findings = {0};
    const char *context = json_text_at(json_object_get(config, "build"), "context");

    if (!check_types(config, error))
        return error_wrap(error, "%s", plan->name);
    vet_locate(plan, plan->folder, context[0] ? context : ".", plan->context);
    json_object_clear(plan->guarded);
    set(plan, plan->guarded, "/" DEVCONTAINER, json_true());
    /* Each start makes an empty folder of that name, which the tools pass over. */
    if (strcmp(plan->name, CONFIGURATION) != 0 && access(CONFIGURATION, F_OK) < 0)
        set(plan, plan->guarded, "/" RIVAL, json_true());
    read_common(plan, config, &findings);
    if (!config_starts_gate(config))
        add_start_command(plan, config);
    if (json_object_get(config, "dockerComposeFile")) {
        if (json_object_size(findings.mounts.places) > 0)
            plan_problem(plan, "mounts: the project is mounted where " DEVCONTAINER " cannot be "
                               "made read-only; move that mount to the Compose file");
        return compose_fence(plan, config, error);
    }
    add_feature(plan, config);
    read_run_arguments(plan, json_object_get(config, "runArgs"), &findings);
    if (!findings.has_no_network)
        config_add_item(plan, config, "runArgs", "--network=none");
    if (!findings.has_env_file)
        config_add_item(plan, config, "runArgs", "--env-file=" ENV_FILE);
    config_add_item(plan, config, "mounts",
                    "type=bind,source=" WORKSPACE "/" HOST_LINK ",target=" HOST_MOUNT ",readonly");
    carry_app_ports(plan, json_object_get(config, "appPort"));
    json_object_del(config, "appPort");
    keep_user(plan, config, &findings);
    mounts_add_covers(plan, config, &findings.mounts);
    return true;
}
