#include "fwctl/vault/vault.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folders.h"
#include "base/json.h"
#include "base/spawn.h"
#include "fwctl/say.h"
#include "fwctl/vault/private.h"
#include "launcher/certs/roots.h"
#include "launcher/setup/tokens.h"
#include "policies/decide.h"
#include "proxy/auth/mask.h"
#include "proxy/tls/ca.h"

_Static_assert((int)VAULT_SECRET_MAX <= (int)SPAWN_OVERLAP, "a secret is masked across a cut");

static bool map(struct vault *vault, struct error *error)
{
    return vault_is_used(vault) || secure_buffers_map(vault->buffers, VAULT_BUFFERS, error);
}

/* unsetenv alone would leave the value where /proc/PID/environ and every child have it. */
bool vault_take_variable(struct vault *vault, const char *name, struct error *error)
{
    char *value = getenv(name);
    size_t length = strlen(name);

    if (!value)
        return true;
    if (!map(vault, error))
        return false;
    if (!secure_buffer_add(&vault->buffers[VAULT_KEPT], KEY_SECRET, name,
                           cursor_from_string(value)))
        return error_errno(error, "cannot keep $%s", name);
    for (char **variable = environ; *variable; variable++)
        if (strncmp(*variable, name, length) == 0 && (*variable)[length] == '=')
            explicit_bzero(*variable + length + 1, strlen(*variable + length + 1));
    unsetenv(name);
    return true;
}

bool vault_took_key(const struct vault *vault, const struct secret *secret)
{
    struct cursor kept = secure_buffer_view(&vault->buffers[VAULT_KEPT]), value;

    return !secret->is_registry && keyring_find(kept, KEY_SECRET, secret->env, &value) &&
           value.length > 0 &&
           (value.length != strlen(secret->placeholder) ||
            CRYPTO_memcmp(value.data, secret->placeholder, value.length) != 0);
}

static bool stage_variable(struct vault *vault, enum key_kind kind, const char *name,
                           struct error *error)
{
    struct cursor value;

    if (!vault_take_variable(vault, name, error))
        return false;
    if (!keyring_find(secure_buffer_view(&vault->buffers[VAULT_KEPT]), KEY_SECRET, name, &value))
        return error_set(error, "$%s was not set when fwctl started", name);
    return secure_buffer_add(&vault->buffers[VAULT_STAGED], kind, name, value) ||
           error_errno(error, "cannot keep $%s", name);
}

bool vault_stage_value(struct vault *vault, enum key_kind kind, struct cursor value,
                       struct error *error)
{
    return map(vault, error) &&
           (secure_buffer_add(&vault->buffers[VAULT_STAGED], kind, "", value) ||
            error_errno(error, "cannot add to the keyring"));
}

/* A pipe could be read only once, and could keep a reload waiting for ever. */
int vault_open_file(const char *path, struct error *error)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        error_errno(error, "cannot read %s", path);
    else if (!S_ISREG(status.st_mode))
        error_set(error, "%s is not a regular file", path);
    else
        return fd_steal(&fd);
    return -1;
}

bool vault_stage_file(struct vault *vault, enum key_kind kind, const char *path, bool trims,
                      struct error *error)
{
    AUTO_CLOSE int fd = vault_open_file(path, error);

    return fd >= 0 && map(vault, error) &&
           (secure_buffer_read(&vault->buffers[VAULT_STAGED], kind, path, fd, trims) ||
            error_errno(error, "cannot read %s", path));
}

static bool is_printable(uint8_t byte)
{
    return byte >= ' ' && byte <= '~';
}

const char *vault_find_flaw(struct cursor value)
{
    if (value.length == 0)
        return "is empty";
    if (value.length > VAULT_SECRET_MAX)
        return "has more than 16 KiB";
    if (!cursor_all(value, is_printable))
        return "has a line break, or another byte that cannot go in a header";
    return cursor_trim(value).length < value.length ? "starts or ends with a space" : NULL;
}

static bool stage_secret(struct vault *vault, const struct secret *secret, const struct policy *old,
                         struct error *error)
{
    const char *name = keyring_secret_name(secret), *flaw;
    struct cursor value = {0};

    /* Beside a file or a command, the variable is likely to hold the same key. */
    if (!vault_take_variable(vault, secret->env, error))
        return false;
    if (secret->command.count > 0)
        return map(vault, error) && vault_stage_command(vault, secret, old, error);
    if (secret->file && !vault_stage_file(vault, KEY_SECRET, name, true, error))
        return error_advise(error, "put the key in a file there, or mend `file`");
    if (!secret->file && !stage_variable(vault, KEY_SECRET, name, error))
        return error_advise(error, "export it, or give the secret a `file`");
    keyring_find(secure_buffer_view(&vault->buffers[VAULT_STAGED]), KEY_SECRET, name, &value);
    flaw = vault_find_flaw(value);
    return !flaw || error_set(error, "%s%s %s; it must hold the key and nothing else",
                              secret->file ? "" : "$", name, flaw);
}

/* A user who has no token for the registry is no error: the policy may be a whole team's. */
static bool stage_tokens(struct vault *vault, const struct secret *secret, struct error *error)
{
    CLEANUP(tokens_free) struct tokens tokens = {0};
    AUTO_FREE char *home = folder_home();
    char name[2 * HOSTNAME_MAX];

    if (!tokens_find(&tokens, home, false))
        return error_no_memory(error);
    for (size_t i = 0; i < tokens.count; i++) {
        const struct token *token = &tokens.items[i];
        struct cursor value = cursor_from_string(token->value);

        if (!tokens_belong_to(&tokens, token, secret))
            continue;
        if (vault_find_flaw(value))
            return error_set(error, "its token in the settings of %s %s", token->tool->name,
                             vault_find_flaw(value));
        snprintf(name, sizeof(name), "%s %s", secret->env, token->placeholder);
        if (!map(vault, error))
            return false;
        if (!secure_buffer_add(&vault->buffers[VAULT_STAGED], KEY_PACKAGES, name, value))
            return error_errno(error, "cannot add to the keyring");
    }
    return true;
}

static bool stage_secrets(struct vault *vault, const struct policy *policy,
                          const struct policy *old, struct error *error)
{
    for (size_t i = 0; i < policy->secrets.count; i++) {
        const struct secret *secret = &policy->secrets.items[i];

        if (!(secret->is_registry ? stage_tokens(vault, secret, error)
                                  : stage_secret(vault, secret, old, error)))
            return error_wrap(error, "the secret %s", secret->env);
    }
    return true;
}

bool vault_stage(struct vault *vault, const struct policy *policy, const struct policy *old,
                 struct error *error)
{
    if (stage_secrets(vault, policy, old, error) && vault_stage_parent(vault, policy, error) &&
        vault_stage_listener(vault, error))
        return true;
    vault_discard(vault);
    return false;
}

/* Not memcmp, which would leave a value in vector registers. */
bool vault_stage_differs(const struct vault *vault)
{
    struct cursor staged = secure_buffer_view(&vault->buffers[VAULT_STAGED]);
    struct cursor current = secure_buffer_view(&vault->buffers[VAULT_CURRENT]);

    return staged.length != current.length ||
           CRYPTO_memcmp(staged.data, current.data, staged.length) != 0;
}

void vault_commit(struct vault *vault)
{
    struct secure_buffer old = vault->buffers[VAULT_CURRENT];

    vault->buffers[VAULT_CURRENT] = vault->buffers[VAULT_STAGED];
    vault->buffers[VAULT_STAGED] = old;
    vault_discard(vault);
}

void vault_discard(struct vault *vault)
{
    secure_buffer_clear(&vault->buffers[VAULT_STAGED]);
}

bool vault_read_roots(struct vault *vault, const struct policy *policy, struct error *error)
{
    const char *chosen = getenv("SSL_CERT_FILE");
    const char *path = chosen && chosen[0] ? chosen : roots_find_system();

    if (vault->has_read_roots)
        return true;
    if (path && !roots_read(path, &vault->system_roots, error))
        return path == chosen ? error_advise(error, "mend SSL_CERT_FILE, or unset it") : false;
    roots_add_callers(path, &vault->system_roots);
    if (vault->system_roots.failed)
        return error_no_memory(error);
    if (buffer_length(&vault->system_roots) == 0 && policy->network.roots.count == 0)
        say("warning: there are no root certificates, so no inspected host or https parent can be "
            "verified; install ca-certificates, or set network.ca_file");
    vault->has_read_roots = true;
    return true;
}

static bool note_first_secrets(struct vault *vault, const struct secrets *secrets)
{
    for (size_t i = 0; i < secrets->count; i++)
        if (!strings_add(&vault->first_variables, secrets->items[i].env) ||
            (secrets->items[i].file && !strings_add(&vault->first_files, secrets->items[i].file)))
            return false;
    return true;
}

bool vault_open(struct vault *vault, const struct policy *policy, const struct vault_config *config,
                const char *sandbox, struct error *error)
{
    vault->config = config;
    vault->certificates = buffer_make(SECURE_BUFFER_SIZE);
    vault->system_roots = buffer_make(ROOTS_MAX);
    if (!vault_stage(vault, policy, NULL, error))
        return false;
    vault_commit(vault);
    if (!note_first_secrets(vault, &policy->secrets))
        return error_no_memory(error);
    return (!policy_inspects(policy) && !config->ca_cert) ||
           (map(vault, error) && vault_obtain_ca(vault, policy, config, sandbox, error) &&
            vault_read_roots(vault, policy, error));
}

void vault_free(struct vault *vault)
{
    secure_buffers_unmap(vault->buffers, VAULT_BUFFERS);
    buffer_free(&vault->certificates);
    buffer_free(&vault->system_roots);
    strings_free(&vault->first_variables);
    strings_free(&vault->first_files);
}

bool vault_is_used(const struct vault *vault)
{
    return vault->buffers[VAULT_KEPT].bytes != NULL;
}

static bool write_item(int fd, enum key_kind kind, struct cursor value)
{
    AUTO_BUFFER struct buffer head = buffer_make(UINT8_MAX);

    secure_buffer_format_head(&head, kind, "", value.length);
    return value.length == 0 ||
           (!head.failed && fd_write_all(fd, buffer_view(&head)) && fd_write_all(fd, value));
}

int vault_make_keyring(const struct vault *vault, const struct policy *policy)
{
    AUTO_CLOSE int fd =
        fd_from_bytes("fwctl-keyring", secure_buffer_view(&vault->buffers[VAULT_CURRENT]));
    const struct strings *roots = &policy->network.roots;
    struct cursor ca = {0};
    bool ok;

    keyring_find(secure_buffer_view(&vault->buffers[VAULT_KEPT]), KEY_CA, "", &ca);
    ok = fd >= 0 && lseek(fd, 0, SEEK_END) >= 0 && write_item(fd, KEY_CA, ca) &&
         write_item(fd, KEY_ROOTS, buffer_view(&vault->system_roots));
    for (size_t i = 0; ok && i < roots->count; i++)
        ok = write_item(fd, KEY_ROOTS, cursor_from_string(roots->items[i]));
    return ok && lseek(fd, 0, SEEK_SET) == 0 ? fd_steal(&fd) : -1;
}

bool vault_keep_on_fork(struct vault *vault, bool inherits, struct error *error)
{
    return secure_buffers_keep_on_fork(vault->buffers, VAULT_BUFFERS, inherits) ||
           error_errno(error, "cannot hand the secrets to the background process");
}

void vault_add_masked(const struct vault *vault, struct buffer *json, const char *key,
                      const char *text)
{
    mask_add_text(json, key, cursor_from_string(text), SIZE_MAX,
                  secure_buffer_view(&vault->buffers[VAULT_CURRENT]));
}

void vault_describe(const struct vault *vault, const struct policy *policy, struct buffer *json)
{
    AUTO_BUFFER struct buffer der = buffer_make(SECURE_BUFFER_SIZE);
    struct cursor certificates = buffer_view(&vault->certificates);

    if (!roots_take_der(&certificates, &der))
        return;
    json_open_object(json, "inspection");
    json_add_string(json, "authority", digest_bytes(buffer_view(&der)).text);
    json_open_array(json, "secrets");
    for (size_t i = 0; i < policy->secrets.count; i++)
        json_add_string(json, NULL, policy->secrets.items[i].env);
    json_close_array(json);
    json_close_object(json);
}

void vault_advise(const struct vault *vault, const struct policy *policy,
                  enum vault_clients clients, struct buffer *outcome)
{
    bool has_command = clients == CLIENTS_COMMAND;
    const struct rule *omitted =
        policy_inspects(policy) ? ca_find_omitted(buffer_view(&vault->certificates), policy) : NULL;

    if (omitted)
        buffer_printf(outcome,
                      "; inspecting %s needs a restart, with a certificate authority that covers "
                      "it, and until then it is denied",
                      omitted->text);
    for (size_t i = 0; i < policy->secrets.count; i++) {
        const struct secret *secret = &policy->secrets.items[i];
        bool is_new = !strings_contain(&vault->first_variables, secret->env);

        if (secret->is_registry && !has_command)
            continue;
        if (is_new && clients == CLIENTS_DEVCONTAINER)
            buffer_printf(outcome, "; the container needs a rebuild to get the placeholder of %s",
                          secret->env);
        else if (is_new && !has_command)
            buffer_printf(outcome, "; clients are to set %s=%s", secret->env, secret->placeholder);
        else if (is_new)
            buffer_printf(
                outcome, "; the secret %s needs a restart, since the command lacks its placeholder",
                secret->env);
        else if (has_command && secret->file && !strings_contain(&vault->first_files, secret->file))
            buffer_printf(outcome, "; keeping %s from the command needs a restart", secret->file);
    }
}
