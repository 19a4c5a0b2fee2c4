/* OpenSSL leaves copies of a key about the heap and stack, so a child does all the work on it. */
#include <errno.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/channel.h"
#include "base/fd.h"
#include "fwctl/vault/vault.h"
#include "proxy/tls/ca.h"

enum {
    ANSWER_DONE, /* with two files: KEY_CA's value, and the certificates alone */
    ANSWER_FAILED,
};

static bool read_supplied(const struct vault_config *config, struct buffer *pem,
                          struct error *error)
{
    if (!file_read(AT_FDCWD, config->ca_key, pem, error))
        return error_wrap(error, "--ca-key");
    buffer_append_u8(pem, '\n');
    return file_read(AT_FDCWD, config->ca_cert, pem, error) || error_wrap(error, "--ca-cert");
}

static bool examine(struct cursor pem, const struct policy *policy, struct buffer *certificates,
                    struct error *error)
{
    struct ca *ca = ca_load(pem, error);
    bool ok =
        ca && ca_check_dates(ca, error) && (ca_export(ca, certificates) || error_no_memory(error));
    const struct rule *omitted = ok ? ca_find_omitted(buffer_view(certificates), policy) : NULL;

    ca_free(ca);
    if (omitted)
        return error_set(error,
                         "the certificate's name constraints leave out %s, which the policy "
                         "inspects; give one that covers it",
                         omitted->text);
    return ok;
}

/* A kept one serves for as long as it covers the policy, since its clients trust it already. */
static bool make_own(const struct vault_config *config, const struct policy *policy,
                     const char *sandbox, struct buffer *pem, struct error *error)
{
    AUTO_BUFFER struct buffer certificates = buffer_make(SECURE_BUFFER_SIZE);
    const char *store = config->ca_store;

    if (store && file_read(AT_FDCWD, store, pem, error) &&
        examine(buffer_view(pem), policy, &certificates, error))
        return true;
    buffer_truncate(pem, 0);
    return ca_create(policy, sandbox, pem, error) &&
           (!store || file_replace(store, buffer_view(pem), 0600, error));
}

static bool answer(int channel, const struct policy *policy, const struct vault_config *config,
                   const char *sandbox, struct error *error)
{
    AUTO_BUFFER struct buffer pem = buffer_make(SECURE_BUFFER_SIZE / 2);
    AUTO_BUFFER struct buffer certificates = buffer_make(SECURE_BUFFER_SIZE);
    AUTO_CLOSE int private = -1, public = -1;

    if (prctl(PR_SET_DUMPABLE, 0) < 0)
        return error_errno(error, "cannot stop being dumpable");
    if (config->ca_cert ? !read_supplied(config, &pem, error)
                        : !make_own(config, policy, sandbox, &pem, error))
        return false;
    if (!examine(buffer_view(&pem), policy, &certificates, error))
        return config->ca_cert
                   ? error_wrap(error, "--ca-cert %s --ca-key %s", config->ca_cert, config->ca_key)
                   : false;
    private = fd_from_bytes("fwctl-authority", buffer_view(&pem));
    public = fd_from_bytes("fwctl-certificates", buffer_view(&certificates));
    return (private >= 0 && public >= 0 &&
            channel_send(channel, ANSWER_DONE, cursor_make(NULL, 0), (int[]){private, public},
                         2)) ||
           error_errno(error, "cannot hand over the certificate authority");
}

static bool hear(struct vault *vault, int channel, struct error *error)
{
    CLEANUP(message_close) struct message message = {0};

    if (!channel_receive(channel, &message))
        return error_errno(error, "cannot get a certificate authority");
    if (message.type != ANSWER_DONE)
        return error_set(error, "%s", (const char *)message.data);
    return (message.fd_count == 2 &&
            secure_buffer_read(&vault->buffers[VAULT_KEPT], KEY_CA, "", message.fds[0], false) &&
            fd_read_all(message.fds[1], &vault->certificates)) ||
           error_errno(error, "cannot keep the certificate authority");
}

bool vault_obtain_ca(struct vault *vault, const struct policy *policy,
                     const struct vault_config *config, const char *sandbox, struct error *error)
{
    int ends[2] = {-1, -1};
    pid_t child = channel_open(ends) ? fork() : -1;
    bool ok;

    if (child == 0) {
        if (!answer(ends[1], policy, config, sandbox, error))
            channel_send_text(ends[1], ANSWER_FAILED, error->message);
        _exit(EXIT_SUCCESS);
    }
    fd_close(&ends[1]);
    ok = child > 0 ? hear(vault, ends[0], error)
                   : error_errno(error, "cannot get a certificate authority");
    fd_close(&ends[0]);
    if (child > 0)
        TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    return ok;
}
