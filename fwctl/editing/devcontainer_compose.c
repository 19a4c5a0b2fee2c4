/*
 * A Compose dev container. A sibling with a network of its own would be a way out, so an override
 * file puts every service in the namespace of one more, which has no network but the gate's.
 */
#include <stdio.h>
#include <yaml.h>

#include "fwctl/editing/devcontainer_plan.h"
#include "fwctl/editing/devcontainer_text.h"
#include "fwctl/editing/jsonc.h"
#include "policies/load/keys.h"

enum {
    YAML_DEPTH_MAX = 32,
    YAML_VALUES_MAX = 200000, /* once aliases are expanded */
};

/* Variables do not pass sudo. A failure only warns, in the log of a service that runs as root. */
static const char trust_hook[] =
    "    post_start: [{user: '0', command: [/bin/sh, -c, "
    "'PATH=/usr/sbin:/usr/bin:/sbin:/bin; " HOST_MOUNT "/trust.sh " HOST_MOUNT
    "/ca.pem 2>&1 | tee -a /proc/1/fd/2 || true']}]"
    "  # remove this line for Compose before 2.30\n";

/* What Docker refuses for a container in another's namespace. */
static const char *const own_network_keys[] = {"networks", "ports",       "expose",    "links",
                                               "hostname", "extra_hosts", "domainname"};

static const struct {
    const char *key, *why;
} refused_keys[] = {
    {"privileged", "is a way round the fence; remove it"},
    {"use_api_socket", "is a way round the fence; remove it"},
    {"device_cgroup_rules", "is a way round the fence; remove it"},
    {"volumes_from", "hides which mounts it has; list them under volumes"},
    {"extends", "hides its settings from init; use a YAML anchor, or write them out"},
    {"provider", "runs on the host, outside the fence; remove it"},
    {"external_links", "needs a network of Docker's; remove it"},
    {"mac_address", "needs a network of Docker's; remove it"},
    {"dns", "needs a network of Docker's; remove it, and put the server in network.resolvers"},
    {"dns_search", "needs a network of Docker's; remove it"},
    {"dns_opt", "needs a network of Docker's; remove it"},
};

struct compose {
    struct plan *plan;
    char base[PATH_MAX];    /* the first file's folder, where relative paths start */
    char project[PATH_MAX]; /* the way from there to the project */
    json_t *services;       /* NAME: the definition that each file has */
    json_t *names;          /* by which services are reached, as keys */
    const char *hooked;     /* the service that gets trust_hook; or "" */
};

static void compose_free(struct compose *compose)
{
    json_decref(compose->services);
    json_decref(compose->names);
}

/* YAML's "<<", whose value is a map or a list of maps. */
static bool merge(json_t *map, json_t *value)
{
    for (size_t i = 0; i < json_array_size(value); i++)
        if (!merge(map, json_array_get(value, i)))
            return false;
    return json_is_array(value) || json_object_update_missing(map, value) == 0;
}

/* Scalars become strings. Compose files have anchors and merge keys, which node_parse refuses. */
static json_t *from_yaml(yaml_document_t *document, int index, unsigned depth, size_t *budget)
{
    yaml_node_t *node = yaml_document_get_node(document, index);
    json_auto_t *result = NULL;

    if (!node || depth > YAML_DEPTH_MAX || *budget == 0)
        return NULL;
    --*budget;
    if (node->type == YAML_SCALAR_NODE)
        return json_string((const char *)node->data.scalar.value);
    if (node->type == YAML_SEQUENCE_NODE) {
        result = json_array();
        for (int *item = node->data.sequence.items.start; item < node->data.sequence.items.top;
             item++)
            if (json_array_append_new(result, from_yaml(document, *item, depth + 1, budget)) < 0)
                return NULL;
        return STEAL(result);
    }
    result = json_object();
    for (yaml_node_pair_t *pair = node->data.mapping.pairs.start;
         pair < node->data.mapping.pairs.top; pair++) {
        json_auto_t *key = from_yaml(document, pair->key, depth + 1, budget);
        json_auto_t *value = from_yaml(document, pair->value, depth + 1, budget);

        if (!value || !json_is_string(key))
            return NULL;
        if (strcmp(json_text(key), "<<") == 0 ? !merge(result, value)
                                              : json_object_set(result, json_text(key), value) < 0)
            return NULL;
    }
    return STEAL(result);
}

static json_t *parse_yaml(struct cursor text, struct error *error)
{
    size_t budget = YAML_VALUES_MAX;
    json_auto_t *root = NULL;
    yaml_document_t document;
    yaml_parser_t parser;

    if (!yaml_parser_initialize(&parser)) {
        error_no_memory(error);
        return NULL;
    }
    error_set(error, "it is not one YAML map of a usual size");
    yaml_parser_set_input_string(&parser, text.length ? text.data : (const uint8_t *)"",
                                 text.length);
    for (int i = 0; i < 2 && yaml_parser_load(&parser, &document); i++) {
        if (i == 0)
            root = from_yaml(&document, 1, 0, &budget);
        else if (yaml_document_get_root_node(&document))
            json_decref(STEAL(root));
        yaml_document_delete(&document);
    }
    if (parser.problem) {
        error_set(error, "line %zu: %s", parser.problem_mark.line + 1, parser.problem);
        json_decref(STEAL(root));
    }
    yaml_parser_delete(&parser);
    return json_is_object(root) ? STEAL(root) : NULL;
}

/* Compose takes variables from this file where the environment has none. */
static void read_dotenv(struct compose *compose)
{
    AUTO_BUFFER struct buffer content = buffer_make(JSONC_MAX);
    struct cursor text, line, name;
    char path[PATH_MAX];
    struct error ignored;

    if (!path_join(compose->base, ".env", path) || !path_read(path, &content, &ignored))
        return;
    for (text = buffer_view(&content); cursor_take_field(&text, '\n', &line);) {
        line = cursor_trim(line);
        if (!cursor_take_until(&line, '=', &name) || !cursor_to_string(name, path, sizeof(path)) ||
            json_object_get(compose->plan->variables, path))
            continue;
        if (cursor_skip_prefix(&line, "\"") || cursor_skip_prefix(&line, "'"))
            line = cursor_take_up_to(&line, line.length - (line.length > 0));
        json_object_set_new(compose->plan->variables, path,
                            json_stringn((const char *)line.data, line.length));
    }
}

/* Its Dockerfile, and its env_file, in which a bare name takes the host's value. */
static void guard_files(struct compose *compose, json_t *service)
{
    json_t *build = json_object_get(service, "build"), *item;
    const char *context = json_is_object(build) ? json_text_at(build, "context") : json_text(build);
    const char *file = json_text_at(build, "dockerfile");
    char folder[PATH_MAX];
    size_t i;

    if (build && vet_locate(compose->plan, compose->base, context[0] ? context : ".", folder))
        vet_guard(compose->plan, folder, file[0] ? file : "Dockerfile");
    vet_guard(compose->plan, compose->base, json_text_at(service, "env_file"));
    json_array_foreach(json_object_get(service, "env_file"), i, item)
        vet_guard(compose->plan, compose->base,
                  json_is_object(item) ? json_text_at(item, "path") : json_text(item));
}

/* False for a volume with no source. */
static bool read_volume(json_t *volume, char source[PATH_MAX], struct cursor *target,
                        bool *is_read_only)
{
    struct cursor rest = cursor_from_string(json_text(volume));
    struct cursor written = cursor_take_up_to(&rest, text_source_length(rest));

    if (json_is_object(volume)) {
        written = cursor_from_string(json_text_at(volume, "source"));
        *target = cursor_from_string(json_text_at(volume, "target"));
        *is_read_only = strcmp(json_text_at(volume, "read_only"), "true") == 0;
    } else if (cursor_skip(&rest, 1)) {
        *target = cursor_take_up_to(&rest, text_source_length(rest));
        *is_read_only = cursor_skip(&rest, 1) && vet_is_read_only(rest);
    } else {
        return false;
    }
    return cursor_to_string(written, source, PATH_MAX);
}

static void pin_sources(struct compose *compose, json_t *service)
{
    char source[PATH_MAX];
    struct cursor target;
    bool is_read_only;
    json_t *volume;
    size_t i;

    json_array_foreach(json_object_get(service, "volumes"), i, volume)
        if (read_volume(volume, source, &target, &is_read_only))
            vet_pin(compose->plan, compose->base, source);
}

static bool read_file(struct compose *compose, const char *written, struct error *error)
{
    AUTO_BUFFER struct buffer content = buffer_make(JSONC_MAX);
    struct plan *plan = compose->plan;
    json_auto_t *root = NULL;
    char path[PATH_MAX], real[PATH_MAX];
    const char *name, *rest;
    json_t *value;

    if (!vet_locate(plan, plan->folder, written, path) ||
        !(rest = vet_beneath(path, plan->project)))
        return error_set(error, "the Compose file \"%s\" is not in the project; move it in",
                         written);
    if (!path_read(path, &content, error) || !(root = parse_yaml(buffer_view(&content), error)))
        return error_wrap(error, "cannot read %s", rest + 1);
    if (!compose->base[0]) {
        path_parent(path, compose->base);
        strcpy(compose->project, ".");
        for (const char *at = rest; (at = strchr(at + 1, '/'));)
            strncat(compose->project, compose->project[1] ? "/.." : ".",
                    PATH_MAX - 1 - strlen(compose->project));
        read_dotenv(compose);
        vet_guard(plan, compose->base, ".env");
    }
    vet_guard(plan, plan->folder, written);
    if (json_object_get(root, "include"))
        plan_problem(plan,
                     "%s: `include` hides services from init; list those files in "
                     "dockerComposeFile",
                     rest + 1);
    json_object_foreach(json_object_get(root, "volumes"), name, value) {
        const char *device = json_text_at(json_object_get(value, "driver_opts"), "device");

        vet_mount(plan, rest + 1, compose->base, device, false, real);
        vet_pin(plan, compose->base, device);
    }
    json_object_foreach(json_object_get(root, "services"), name, value) {
        guard_files(compose, value);
        pin_sources(compose, value);
        if (!json_object_get(compose->services, name))
            json_object_set_new(compose->services, name, json_array());
        plan->failed |= json_array_append(json_object_get(compose->services, name), value) < 0;
    }
    return true;
}

static bool is_in_name(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) || strchr("._-", byte);
}

static void add_name(struct compose *compose, const char *name)
{
    if (name[0] && cursor_all(cursor_from_string(name), is_in_name))
        compose->plan->failed |= json_object_set_new(compose->names, name, json_true()) < 0;
}

static void read_names(struct compose *compose, json_t *service)
{
    json_t *network, *item;
    const char *name;
    size_t i;

    add_name(compose, json_text_at(service, "container_name"));
    add_name(compose, json_text_at(service, "hostname"));
    json_object_foreach(json_object_get(service, "networks"), name, network)
        json_array_foreach(json_object_get(network, "aliases"), i, item)
            add_name(compose, json_text(item));
    json_array_foreach(json_object_get(service, "links"), i, item)
        if (strchr(json_text(item), ':'))
            add_name(compose, strchr(json_text(item), ':') + 1);
}

static void read_port(struct plan *plan, const char *where, json_t *port)
{
    AUTO_BUFFER struct buffer written = buffer_make(PATH_MAX), mapping = buffer_make(PATH_MAX);
    const char *protocol = json_text_at(port, "protocol");

    if (json_is_object(port))
        buffer_printf(&written, "%s:%s/%s", json_text_at(port, "published"),
                      json_text_at(port, "target"), protocol[0] ? protocol : "tcp");
    buffer_append_string(&written, json_text(port));
    text_expand(buffer_view(&written), plan->variables, &mapping);
    carry_port(plan, where, buffer_string(&mapping));
}

static void vet_service(struct plan *plan, const char *where, json_t *service)
{
    const char *mode = json_text_at(service, "network_mode"), *pid = json_text_at(service, "pid");
    const char *name;
    json_t *item;
    size_t i;

    for (i = 0; i < ARRAY_SIZE(refused_keys); i++)
        if (json_object_get(service, refused_keys[i].key) &&
            strcmp(json_text_at(service, refused_keys[i].key), "false") != 0)
            plan_problem(plan, "%s: %s %s", where, refused_keys[i].key, refused_keys[i].why);
    if (strcmp(mode, "host") == 0 || strncmp(mode, "container:", strlen("container:")) == 0)
        plan_problem(plan, "%s: network_mode: %s is a way round the fence; remove it", where, mode);
    if (pid[0] && strncmp(pid, "service:", strlen("service:")) != 0)
        plan_problem(plan, "%s: pid: %s is a way round the fence; remove it", where, pid);
    if (json_object_get(service, "extra_hosts"))
        plan_note(plan, "%s: extra_hosts is not carried; the gate reads the host's /etc/hosts",
                  where);
    json_array_foreach(json_object_get(service, "cap_add"), i, item)
        vet_capability(plan, where, json_text(item));
    json_array_foreach(json_object_get(service, "devices"), i, item)
        vet_device(plan, where,
                   json_is_object(item) ? json_text_at(item, "source") : json_text(item));
    json_array_foreach(json_object_get(service, "ports"), i, item)
        read_port(plan, where, item);
    json_object_foreach(json_object_get(service, "environment"), name, item)
        plan->failed |= !strings_add(&plan->passed_in, name);
    json_array_foreach(json_object_get(service, "environment"), i, item)
        plan->failed |= !strings_add_text(
            &plan->passed_in, cursor_make(json_text(item), strcspn(json_text(item), "=")));
}

/* The source is `part` of the project. */
static void write_bind(const struct compose *compose, const char *part, const char *target,
                       bool is_read_only, struct buffer *out)
{
    AUTO_BUFFER struct buffer source = buffer_make(2 * PATH_MAX);

    buffer_printf(&source, "%s%s", compose->project, part);
    buffer_append_string(out, "      - {type: bind, source: ");
    format_string(out, buffer_view(&source));
    buffer_append_string(out, ", target: ");
    format_string(out, cursor_from_string(target));
    /* A pinned source may be one that the engine is yet to make. */
    buffer_append_string(out, is_read_only ? ", read_only: true}\n"
                                           : ", bind: {create_host_path: true}}\n");
}

/* Whether the service has a mount of its own at `place`, or a read-only one between `top` and it.
 * A pin there would replace or open that mount. */
static bool is_taken(json_t *definitions, struct cursor top, const char *place)
{
    char source[PATH_MAX], other[PATH_MAX];
    json_t *service, *volume;
    size_t i, j;

    json_array_foreach(definitions, i, service)
        json_array_foreach(json_object_get(service, "volumes"), j, volume) {
            struct cursor target = cursor_from_string(json_text(volume));
            bool is_read_only = false;

            read_volume(volume, source, &target, &is_read_only);
            cursor_skip_suffix(&target, "/");
            if (target.length > top.length && cursor_to_string(target, other, sizeof(other)) &&
                (is_read_only ? path_is_within(place, other) : strcmp(place, other) == 0))
                return true;
        }
    return false;
}

static void write_cover(const struct compose *compose, json_t *definitions, const char *source,
                        struct cursor target, const char *part, bool is_read_only,
                        struct buffer *out)
{
    AUTO_BUFFER struct buffer above = buffer_make(PATH_MAX);
    AUTO_BUFFER struct buffer path = buffer_make(2 * PATH_MAX), place = buffer_make(3 * PATH_MAX);
    const char *rest;

    buffer_printf(&path, "%s%s", compose->plan->project, part);
    rest = vet_beneath(buffer_string(&path), source);
    if (!rest || (!rest[0] && !is_read_only))
        return;
    cursor_skip_suffix(&target, "/");
    buffer_printf(&place, "%.*s%s", CURSOR_PRINT(target), rest);
    if (is_read_only || !is_taken(definitions, target, buffer_string(&place)))
        write_bind(compose, part, buffer_string(&place), is_read_only, out);
    for (const char *at = rest; !part[0] && (at = strchr(at + 1, '/'));) {
        buffer_append_string(&above, "/..");
        buffer_truncate(&place,
                        (size_t)(strrchr(buffer_string(&place), '/') - buffer_string(&place)));
        write_bind(compose, buffer_string(&above), buffer_string(&place), false, out);
    }
}

static void write_covers(struct compose *compose, const char *where, json_t *definitions,
                         json_t *volume, struct buffer *out)
{
    char written[PATH_MAX], real[PATH_MAX];
    struct cursor target;
    const char *part;
    json_t *is_file;
    bool is_read_only;

    if (!read_volume(volume, written, &target, &is_read_only) ||
        !vet_mount(compose->plan, where, compose->base, written, is_read_only, real) ||
        is_read_only)
        return;
    /* As mount points, the project and the folders above it cannot be swapped for others. */
    write_cover(compose, definitions, real, target, "", false, out);
    json_object_foreach(compose->plan->guarded, part, is_file)
        write_cover(compose, definitions, real, target, part, json_is_true(is_file), out);
}

static void write_service(struct compose *compose, const char *name, json_t *definitions,
                          struct buffer *out)
{
    json_t *service, *volume;
    char where[256];
    size_t i, j;

    snprintf(where, sizeof(where), "service %s", name);
    if (strcmp(name, "fwctl") == 0)
        plan_problem(compose->plan, "%s: the fence needs that name; rename it", where);
    add_name(compose, name);
    buffer_append_string(out, "  ");
    format_string(out, cursor_from_string(name));
    buffer_printf(out,
                  ":\n    network_mode: service:fwctl\n"
                  "    depends_on: {fwctl: {condition: service_healthy}}\n"
                  "    env_file: [%s/" HOST_LINK "/env]\n",
                  compose->project);
    for (j = 0; j < ARRAY_SIZE(own_network_keys); j++)
        json_array_foreach(definitions, i, service)
            if (json_object_get(service, own_network_keys[j])) {
                buffer_printf(out, "    %s: !reset null\n", own_network_keys[j]);
                break;
            }
    if (strcmp(name, compose->hooked) == 0)
        buffer_append_string(out, trust_hook);
    buffer_append_string(out, "    volumes:\n");
    write_bind(compose, "/" HOST_LINK, HOST_MOUNT, true, out);
    json_array_foreach(definitions, i, service) {
        vet_service(compose->plan, where, service);
        read_names(compose, service);
        json_array_foreach(json_object_get(service, "volumes"), j, volume)
            write_covers(compose, where, definitions, volume, out);
    }
}

static void write_override(struct compose *compose, struct buffer *out)
{
    const char *name;
    json_t *value;

    buffer_append_string(out,
                         "# Puts every service behind the gate on the host. `fwctl init "
                         "--devcontainer` writes this file;\n# run that again after a change to "
                         "the services.\nservices:\n");
    json_object_foreach(compose->services, name, value)
        write_service(compose, name, value, out);
    add_name(compose, "devcontainer");
    buffer_append_string(
        out, "  fwctl:\n"
             "    image: ${FWCTL_SIDECAR_IMAGE:-busybox}\n"
             "    network_mode: none\n"
             "    hostname: devcontainer\n"
             "    user: root\n"
             "    cap_add: [NET_ADMIN]\n"
             "    init: true\n"
             "    tmpfs: [/tmp]\n"
             "    entrypoint: [sh, -c]\n"
             "    command:\n"
             "      - " HOST_MOUNT "/fwctl up --connect " HOST_MOUNT "/socket &&\n"
             "        touch /tmp/ready && exec tail -f /dev/null\n"
             "    healthcheck: {test: [CMD, test, -e, /tmp/ready], interval: 2s, retries: 30}\n"
             "    volumes:\n");
    write_bind(compose, "/" HOST_LINK, HOST_MOUNT, true, out);
    buffer_append_string(out, "    extra_hosts:\n");
    json_object_foreach(compose->names, name, value)
        buffer_printf(out, "      - \"%s:127.0.0.1\"\n", name);
}

/* The hook is no part of the fence, so a start does not insist on it. */
static bool wants_hook(const struct plan *plan, const char *override)
{
    AUTO_BUFFER struct buffer text = buffer_make(JSONC_MAX);

    return !plan->is_check || !path_read(override, &text, &(struct error){0}) ||
           strstr(buffer_string(&text), "post_start:");
}

bool compose_fence(struct plan *plan, json_t *config, struct error *error)
{
    CLEANUP(compose_free)
    struct compose compose = {plan, .services = json_object(), .names = json_object()};
    AUTO_BUFFER struct buffer text = buffer_make(JSONC_MAX);
    json_t *old = json_object_get(config, "dockerComposeFile"), *file;
    json_auto_t *given = json_is_array(old) ? json_incref(old) : json_pack("[O]", old);
    json_auto_t *files = json_array();
    char path[PATH_MAX];
    struct cursor content;
    size_t i;

    json_array_foreach(given, i, file) {
        if (strcmp(json_text(file), COMPOSE_OVERRIDE) == 0)
            continue;
        if (!read_file(&compose, json_text(file), error))
            return error_wrap(error, "%s", plan->name);
        plan->failed |= json_array_append(files, file) < 0;
    }
    if (!json_object_get(compose.services, json_text_at(config, "service")))
        return error_set(error, "%s: no file in \"dockerComposeFile\" has the \"service\" \"%s\"",
                         plan->name, json_text_at(config, "service"));
    if (json_object_get(json_object_get(config, "features"), "./fwctl"))
        plan_problem(plan, "features: under Compose the fence is a service; remove \"./fwctl\"");
    path_join(vet_beneath(plan->folder, plan->project) + 1, COMPOSE_OVERRIDE, path);
    /* Only the dev container is sure to have a shell. */
    compose.hooked = wants_hook(plan, path) ? json_text_at(config, "service") : "";
    write_override(&compose, &text);
    plan->failed |= text.failed ||
                    json_array_append_new(files, json_string(COMPOSE_OVERRIDE)) < 0 ||
                    json_object_set(config, "dockerComposeFile", files) < 0;
    content = buffer_view(&text);
    return plan_file(plan, path, &content, false, error);
}
