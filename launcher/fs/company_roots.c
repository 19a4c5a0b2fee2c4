/*
 * The root certificates that the caller's variables name. Each variable names a copy inside, which
 * has the certificates alone, so each client trusts what it does outside.
 */
#include <stdio.h>

#include "launcher/certs/roots.h"
#include "launcher/fs/steps.h"
#include "launcher/workload/environment.h"

#define ROOTS "/run/fwctl/roots"

/* `all` gets them too. With a NULL `inside`, only that does. */
static bool carry_file(struct view *view, const char *folder, const char *name, const char *inside,
                       struct buffer *all)
{
    AUTO_BUFFER struct buffer content = buffer_make(ROOTS_MAX);
    AUTO_BUFFER struct buffer pem = buffer_make(ROOTS_MAX);

    if (view_read(view, folder, name, &content))
        roots_filter(buffer_view(&content), &pem);
    view->plan.failed |= pem.failed;
    if (buffer_length(&pem) == 0)
        return false;
    if (inside)
        plan_add_bytes(&view->plan, MOUNT_TEXT, inside, buffer_view(&pem));
    buffer_append_cursor(all, buffer_view(&pem));
    return true;
}

/* Appends to `value` where the file or folder at `path` is inside, if it has a certificate. */
static void carry(struct view *view, const char *path, const char *inside, struct buffer *value,
                  struct buffer *all)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;
    AUTO_FOLDER DIR *folder = NULL;
    const struct dirent *entry;
    char child[PATH_MAX];
    bool has_any, is_systems;

    if (!view_find_source(view, &resolved, view->workspace, path))
        return;
    /* The system's are there already, and are read only for the bundle. */
    has_any = is_systems = roots_is_systems(resolved.real);
    if (!is_systems || view->launch->ca.length > 0) {
        if (S_ISDIR(resolved.mode))
            folder = opendir(resolved.real);
        else
            has_any |= carry_file(view, "/", resolved.real, is_systems ? NULL : inside, all);
    }
    while ((entry = path_next_entry(folder)))
        if (roots_is_in_folder(resolved.real, entry->d_name) &&
            path_join(inside, entry->d_name, child))
            has_any |=
                carry_file(view, resolved.real, entry->d_name, is_systems ? NULL : child, all);
    if (has_any)
        buffer_printf(value, "%s%s", buffer_length(value) > 0 ? ":" : "",
                      is_systems ? resolved.real : inside);
}

void company_roots_plan(struct view *view, struct strings *environment, struct buffer *all)
{
    for (const struct roots_variable *variable = roots_variables; variable->name; variable++) {
        AUTO_BUFFER struct buffer value = buffer_make(ROOTS_MAX);
        const char *name = variable->name, *given = getenv(name);
        struct cursor paths = cursor_from_string(given ?: "");
        char path[PATH_MAX], inside[PATH_MAX];

        if (cursor_at_end(&paths) || environment_get(&view->launch->policy->process.env_set, name))
            continue;
        for (unsigned i = 0; roots_take_path(variable, &paths, path); i++) {
            snprintf(inside, sizeof(inside), ROOTS "/%s.%u", name, i);
            carry(view, path, inside, &value, all);
        }
        if (buffer_length(&value) > 0)
            view->plan.failed |= !environment_set(environment, name, buffer_string(&value));
        else if (!environment_get(environment, name))
            notice_printf(view->launch, "not passing on %s: %s has no certificate that may be read",
                          name, given);
    }
}
