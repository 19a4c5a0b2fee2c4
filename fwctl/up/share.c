/* A folder with all that a workload in another container may know of its fence. */
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folders.h"
#include "fwctl/up/up.h"
#include "launcher/certs/roots.h"
#include "launcher/workload/environment.h"

/* An earlier start's file is removed if there is no `content` now. */
static bool put(const struct share *share, const char *name, const struct buffer *content,
                struct error *error)
{
    AUTO_FREE char *path = folder_join(share->folder, name);

    if (!path || (content && content->failed))
        return error_no_memory(error);
    if (content)
        return file_replace(path, buffer_view(content), 0644, error);
    return unlink(path) == 0 || errno == ENOENT || error_errno(error, "cannot remove %s", path);
}

bool share_write_roots(const struct share *share, struct error *error)
{
    AUTO_BUFFER struct buffer bundle = buffer_make(ROOTS_MAX), store = buffer_make(ROOTS_MAX);

    roots_build_bundle(buffer_view(share->ca), &(struct strings){0}, &bundle);
    if (share->is_for_engine) {
        roots_add_callers(roots_find_system(), &bundle);
        keystore_build(cursor_make(NULL, 0), buffer_view(&bundle), &store);
    }
    return put(share, "ca.pem", buffer_length(share->ca) > 0 ? share->ca : NULL, error) &&
           put(share, "ca-bundle.pem", &bundle, error) &&
           (!share->is_for_engine || put(share, "cacerts", &store, error));
}

bool share_write_variables(const struct share *share, struct error *error)
{
    CLEANUP(strings_free) struct strings variables = {0};
    AUTO_BUFFER struct buffer text = buffer_make(ROOTS_MAX);
    AUTO_FREE char *bundle = folder_join(share->inside, "ca-bundle.pem");
    AUTO_FREE char *denials = folder_join(share->inside, "denials");
    const struct process_policy none = {0};
    bool inspects = buffer_length(share->ca) > 0;

    if (!denials || !bundle || !environment_set(&variables, "FWCTL_DENIALS", denials) ||
        !environment_set(&variables, "FWCTL_PROXY", share->proxy_url) ||
        !environment_set_placeholders(&variables, &share->policy->secrets) ||
        ((inspects || share->is_for_engine) &&
         !roots_point_to(bundle, &variables,
                         share->is_for_engine ? &none : &share->policy->process)))
        return error_no_memory(error);
    for (size_t i = 0; i < variables.count; i++)
        buffer_printf(&text, "%s\n", variables.items[i]);
    if (inspects && share->is_for_engine)
        buffer_printf(&text, "JAVA_TOOL_OPTIONS=-Djavax.net.ssl.trustStore=%s/cacerts\n",
                      share->inside);
    return put(share, "env", &text, error);
}

int share_open_denials(const char *folder, bool is_exposed, struct error *error)
{
    const int flags = O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_CLOEXEC;
    AUTO_FREE char *path = folder_join(folder, "denials");
    AUTO_CLOSE int fd = -1;

    if (path && (!is_exposed || unlink(path) == 0 || errno == ENOENT))
        fd = open(path, flags | (is_exposed ? O_EXCL : O_TRUNC), 0644);
    if (fd >= 0 && fchmod(fd, 0644) == 0)
        return fd_steal(&fd);
    error_errno(error, "cannot make %s/denials", folder);
    return -1;
}

bool up_open_share(struct up *up, struct error *error)
{
    const struct options *options = up->options;
    struct placement *placement = &up->supervisor.placement;

    if (!options->share)
        return true;
    if (!file_make_folders(options->share, 0755, error))
        return false;
    if (!realpath(options->share, up->shared))
        return error_errno(error, "cannot find %s", options->share);
    placement->mounted = up->shared;
    return placement_check_keys(placement, &up->supervisor.config, error) &&
           placement_check_secrets(placement, up->policy, error);
}

bool up_share(const struct up *up, struct error *error)
{
    const struct supervisor *supervisor = &up->supervisor;
    const struct share share = {.folder = up->options->share,
                                .inside = up->options->share,
                                .proxy_url = supervisor->placement.proxy_url,
                                .policy = supervisor->policy,
                                .ca = &supervisor->vault.certificates};

    return !share.folder ||
           (share_write_roots(&share, error) && share_write_variables(&share, error)) ||
           error_wrap(error, "--share");
}
