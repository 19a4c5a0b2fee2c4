#include "fwctl/supervisor/ca_export.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folders.h"
#include "fwctl/say.h"
#include "launcher/certs/roots.h"
#include "launcher/workload/environment.h"

#define JAVA_VARIABLE "JAVA_TOOL_OPTIONS"

/* Beside the control sockets, whose own modes keep others out. Returns the path, or NULL. */
static const char *export_file(struct supervisor *supervisor, const char *name,
                               const struct buffer *content, struct error *error)
{
    AUTO_BUFFER struct buffer path = buffer_make(PATH_MAX);
    AUTO_FREE char *folder = folder_runtime(error);
    struct strings *exported_files = &supervisor->exported_files;

    if (!folder)
        return NULL;
    buffer_printf(&path, "%s/%s-%s", folder, supervisor->id, name);
    if (content->failed || path.failed || !strings_add(exported_files, buffer_string(&path))) {
        error_no_memory(error);
        return NULL;
    }
    if (chmod(folder, 0711) < 0) {
        error_errno(error, "cannot open %s to other users", folder);
        return NULL;
    }
    return file_replace(buffer_string(&path), buffer_view(content), 0644, error)
               ? exported_files->items[exported_files->count - 1]
               : NULL;
}

static bool is_same_file(const char *a, const char *b)
{
    struct stat first, second;

    return b && stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static bool export_to(const char *path, const struct supervisor *supervisor, struct error *error)
{
    const struct supervisor_config *config = &supervisor->config;
    struct stat status;

    if (is_same_file(path, config->keys.ca_key) || is_same_file(path, config->keys.ca_cert))
        return error_set(error, "--ca-export %s would replace the authority; name another file",
                         path);
    if (lstat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return error_set(error, "--ca-export %s is not a regular file; name one, or a new one",
                         path);
    return file_replace(path, buffer_view(&supervisor->vault.certificates), 0644, error) ||
           error_wrap(error, "--ca-export");
}

bool ca_export_publish(struct supervisor *supervisor, struct error *error)
{
    const struct buffer *certificates = &supervisor->vault.certificates;
    const struct secrets *secrets = &supervisor->policy->secrets;
    const struct supervisor_config *config = &supervisor->config;
    const char *path = config->ca_export;

    if (buffer_length(certificates) == 0) {
        if (path)
            say("the policy inspects no host, so there is no certificate to write to %s", path);
        return true;
    }
    if (path ? !export_to(path, supervisor, error)
             : !config->keys.ca_cert &&
                   !(path = export_file(supervisor, "ca.pem", certificates, error)))
        return false;
    if (path && !config->quiet)
        say("clients of inspected hosts must trust the certificate in %s", path);
    for (size_t i = 0; i < secrets->count && !config->quiet; i++)
        if (!secrets->items[i].is_registry)
            say("clients use a placeholder for the secret: %s=%s", secrets->items[i].env,
                secrets->items[i].placeholder);
    return true;
}

/* Java takes the last of two settings, so the caller's own wins. */
static bool point_java(struct strings *environment, const char *store)
{
    AUTO_BUFFER struct buffer value = buffer_make(ROOTS_MAX);
    const char *present = environment_get(environment, JAVA_VARIABLE);

    buffer_printf(&value, "-Djavax.net.ssl.trustStore=%s%s%s", store, present ? " " : "",
                  present ?: "");
    return !value.failed && environment_set(environment, JAVA_VARIABLE, buffer_string(&value));
}

bool ca_export_equip(struct supervisor *supervisor, const struct policy *policy,
                     struct strings *environment, struct error *error)
{
    struct cursor ca = buffer_view(&supervisor->vault.certificates);
    AUTO_BUFFER struct buffer bundle = buffer_make(ROOTS_MAX);
    AUTO_BUFFER struct buffer store = buffer_make(ROOTS_MAX);
    const char *bundle_path, *store_path;

    if (ca.length == 0)
        return true;
    roots_build_bundle(ca, environment, &bundle);
    keystore_build(cursor_make(NULL, 0), buffer_view(&bundle), &store);
    bundle_path = export_file(supervisor, "ca-bundle.pem", &bundle, error);
    store_path = bundle_path ? export_file(supervisor, "cacerts", &store, error) : NULL;
    return store_path && ((roots_point_to(bundle_path, environment, &policy->process) &&
                           point_java(environment, store_path)) ||
                          error_no_memory(error));
}

void ca_export_withdraw(struct supervisor *supervisor)
{
    for (size_t i = 0; i < supervisor->exported_files.count; i++)
        unlink(supervisor->exported_files.items[i]);
    strings_free(&supervisor->exported_files);
}
