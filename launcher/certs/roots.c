#include "launcher/certs/roots.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/base64.h"
#include "base/fd.h"
#include "launcher/workload/environment.h"

#define BEGIN "-----BEGIN CERTIFICATE-----"
#define END   "-----END CERTIFICATE-----"

const char *const roots_system_paths[] = {
    "/etc/ssl/certs/ca-certificates.crt",                /* Debian, Alpine, Arch, NixOS */
    "/etc/pki/tls/certs/ca-bundle.crt",                  /* Fedora, RHEL */
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* the same, later */
    "/etc/ssl/ca-bundle.pem",                            /* SUSE */
    "/etc/ssl/cert.pem",
    NULL,
};

const struct roots_variable roots_variables[] = {
    {"SSL_CERT_FILE", ROOTS_ALWAYS},
    {"CURL_CA_BUNDLE", ROOTS_ALWAYS},
    {"GIT_SSL_CAINFO", ROOTS_ALWAYS},
    {"REQUESTS_CA_BUNDLE", ROOTS_ALWAYS},
    {"PIP_CERT", ROOTS_ALWAYS},
    {"HTTPLIB2_CA_CERTS", ROOTS_ALWAYS},
    {"NODE_EXTRA_CA_CERTS", ROOTS_ALWAYS},
    {"DENO_CERT", ROOTS_ALWAYS},
    {"AWS_CA_BUNDLE", ROOTS_ALWAYS},
    {"CARGO_HTTP_CAINFO", ROOTS_ALWAYS},
    {"CONDA_SSL_VERIFY", ROOTS_ALWAYS},
    {"MAMBA_SSL_VERIFY", ROOTS_ALWAYS},
    {"NIX_SSL_CERT_FILE", ROOTS_ALWAYS},
    {"GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", ROOTS_ALWAYS},
    {"NPM_CONFIG_CAFILE", ROOTS_IF_SET},
    {"npm_config_cafile", ROOTS_IF_SET},
    {"BUNDLE_SSL_CA_CERT", ROOTS_IF_SET},
    {"HEX_CACERTS_PATH", ROOTS_IF_SET},
    {"CODEX_CA_CERTIFICATE", ROOTS_IF_SET},
    {"SSL_CERT_DIR", ROOTS_FOLDERS},
    {"GIT_SSL_CAPATH", ROOTS_FOLDERS},
    {0},
};

bool roots_take_path(const struct roots_variable *variable, struct cursor *value,
                     char path[PATH_MAX])
{
    struct cursor next;

    while (cursor_take_field(value, variable->use == ROOTS_FOLDERS ? ':' : '\0', &next))
        if (next.length > 0 && cursor_to_string(next, path, PATH_MAX))
            return true;
    return false;
}

bool roots_is_in_folder(const char *folder, const char *name)
{
    struct cursor rest = cursor_from_string(name);

    return !roots_is_systems(folder) ||
           (cursor_take_while(&rest, byte_is_hex).length == 8 && cursor_skip_prefix(&rest, "."));
}

bool roots_is_systems(const char *path)
{
    return path_is_within(path, "/etc/ssl/certs") || path_is_within(path, "/etc/pki/tls/certs");
}

const char *roots_find_system(void)
{
    const char *const *path = roots_system_paths;

    while (*path && access(*path, R_OK) < 0)
        path++;
    return *path;
}

/* Takes the lines between the next two markers. */
static bool take_body(struct cursor *pem, struct cursor *body)
{
    struct cursor line, start = {0};

    for (struct cursor before = *pem; cursor_take_field(pem, '\n', &line); before = *pem) {
        if (cursor_equals(cursor_trim(line), BEGIN))
            start = *pem;
        else if (start.data && cursor_equals(cursor_trim(line), END))
            return cursor_take(&start, start.length - before.length, body);
    }
    return false;
}

void roots_filter(struct cursor text, struct buffer *pem)
{
    struct cursor body;

    while (take_body(&text, &body))
        if (!cursor_contains(body, '-'))
            buffer_printf(pem, BEGIN "\n%.*s" END "\n", CURSOR_PRINT(body));
}

bool roots_read(const char *path, struct buffer *pem, struct error *error)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    AUTO_BUFFER struct buffer content = buffer_make(ROOTS_MAX);

    if (fd < 0 || !fd_read_all(fd, &content))
        return error_errno(error, "cannot read the root certificates in %s", path);
    roots_filter(buffer_view(&content), pem);
    return !pem->failed || error_no_memory(error);
}

static bool decode(struct cursor lines, struct buffer *der)
{
    AUTO_BUFFER struct buffer text = buffer_make(ROOTS_MAX);
    struct cursor word;

    while (cursor_take_word(&lines, &word))
        buffer_append_cursor(&text, word);
    if (!text.failed && base64_decode(buffer_view(&text), BASE64_STANDARD, der) &&
        buffer_length(der) > 0)
        return true;
    buffer_truncate(der, 0);
    return false;
}

bool roots_take_der(struct cursor *pem, struct buffer *der)
{
    struct cursor body;

    buffer_truncate(der, 0);
    while (take_body(pem, &body))
        if (decode(body, der))
            return true;
    return false;
}

/* What cannot be read here, a client could not have read either. */
static void add_once(const char *path, struct strings *seen, struct buffer *bundle)
{
    struct error ignored;

    if (!path || strings_contain(seen, path))
        return;
    bundle->failed |= !strings_add(seen, path);
    roots_read(path, bundle, &ignored);
}

void roots_build_bundle(struct cursor ca, const struct strings *environment, struct buffer *bundle)
{
    CLEANUP(strings_free) struct strings seen = {0};

    buffer_append_cursor(bundle, ca);
    add_once(roots_find_system(), &seen, bundle);
    for (const struct roots_variable *variable = roots_variables; variable->name; variable++)
        add_once(environment_get(environment, variable->name), &seen, bundle);
}

void roots_add_callers(const char *known, struct buffer *pem)
{
    CLEANUP(strings_free) struct strings seen = {0};
    char path[PATH_MAX], child[PATH_MAX];

    pem->failed |= known && !strings_add(&seen, known);
    for (const struct roots_variable *variable = roots_variables; variable->name; variable++) {
        struct cursor value = cursor_from_string(getenv(variable->name) ?: "");

        while (roots_take_path(variable, &value, path)) {
            AUTO_FOLDER DIR *folder = opendir(path);
            const struct dirent *entry;

            add_once(path, &seen, pem);
            while ((entry = path_next_entry(folder)))
                if (roots_is_in_folder(path, entry->d_name) &&
                    path_join(path, entry->d_name, child))
                    add_once(child, &seen, pem);
        }
    }
}

bool roots_point_to(const char *bundle, struct strings *environment,
                    const struct process_policy *policy)
{
    for (const struct roots_variable *variable = roots_variables; variable->name; variable++)
        if ((variable->use == ROOTS_ALWAYS ||
             (variable->use == ROOTS_IF_SET && environment_get(environment, variable->name))) &&
            !environment_get(&policy->env_set, variable->name) &&
            !environment_set(environment, variable->name, bundle))
            return false;
    return true;
}
