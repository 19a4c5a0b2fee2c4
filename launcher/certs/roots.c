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

static const char *const variables[] = {
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "HTTPLIB2_CA_CERTS",
    "NODE_EXTRA_CA_CERTS",
    "DENO_CERT",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "NIX_SSL_CERT_FILE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    NULL,
};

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

bool roots_read(const char *path, struct buffer *pem, struct error *error)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    AUTO_BUFFER struct buffer content = buffer_make(ROOTS_MAX);
    struct cursor rest, body;

    if (fd < 0 || !fd_read_all(fd, &content))
        return error_errno(error, "cannot read the root certificates in %s", path);
    for (rest = buffer_view(&content); take_body(&rest, &body);)
        buffer_printf(pem, BEGIN "\n%.*s" END "\n", CURSOR_PRINT(body));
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
    for (const char *const *name = variables; *name; name++)
        add_once(environment_get(environment, *name), &seen, bundle);
}

bool roots_point_to(const char *bundle, struct strings *environment,
                    const struct process_policy *policy)
{
    for (const char *const *name = variables; *name; name++)
        if (!environment_get(&policy->env_set, *name) &&
            !environment_set(environment, *name, bundle))
            return false;
    return true;
}
