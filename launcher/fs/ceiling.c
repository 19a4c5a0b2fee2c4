/* Holds each grant to the ceilings, by where both really lead. */
#include "policies/ceiling.h"

#include <fnmatch.h>

#include "launcher/fs/steps.h"

static bool locate(struct view *view, const char *written, struct resolved_path *resolved)
{
    AUTO_BUFFER struct buffer path = buffer_make(PATH_MAX);

    *resolved = (struct resolved_path){0};
    if (!path_expand(written, view->host_home, view->launch->policy->project ?: view->workspace,
                     &path) ||
        path.failed)
        return false;
    view_find(view, resolved, view->workspace, buffer_string(&path));
    return true;
}

/* An entry that leads out of a writable folder by a link covers nothing: a workload may have made
 * the link. */
static bool covers(struct view *view, const char *entry, const char *real)
{
    AUTO_RESOLVED_PATH struct resolved_path most;

    return locate(view, entry, &most) && !view_escaping_link(view, &most) &&
           path_is_within(real, most.real);
}

static bool lists(struct view *view, const struct strings *entries, const char *real)
{
    for (size_t i = 0; i < entries->count; i++)
        if (covers(view, entries->items[i], real))
            return true;
    return false;
}

static bool lists_device(struct view *view, const struct strings *entries, const char *real)
{
    for (size_t i = 0; i < entries->count; i++)
        if (fnmatch(entries->items[i], real, FNM_PATHNAME) == 0)
            return true;
    return lists(view, entries, real);
}

static bool may_write(struct view *view, const struct filesystem_policy *most, const char *real)
{
    return lists(view, &most->write, real) ||
           (most->grants_project && covers(view, "$" PATH_PROJECT, real));
}

static bool may_read(struct view *view, const struct ceiling *ceiling, const char *real)
{
    const struct filesystem_policy *most = &ceiling->policy->filesystem;

    return !ceiling_has(ceiling, "filesystem.read") || lists(view, &most->read, real) ||
           may_write(view, most, real) || path_is_within(real, view->workspace);
}

static bool admits(struct view *view, const struct ceiling *ceiling, enum mount_kind kind,
                   const struct resolved_path *path)
{
    const struct filesystem_policy *most = &ceiling->policy->filesystem;
    const char *real = path->real;

    if (kind == MOUNT_DEVICE)
        return !ceiling_has(ceiling, "filesystem.devices") ||
               lists_device(view, &most->devices, real);
    /* Under whichever key it is granted, a socket that shows may be connected to. */
    if ((kind == MOUNT_SOCKET || (!path->problem && S_ISSOCK(path->mode))) &&
        ceiling_has(ceiling, "filesystem.sockets"))
        return lists(view, &most->sockets, real);
    if (kind == MOUNT_WRITE && ceiling_has(ceiling, "filesystem.write"))
        return may_write(view, most, real);
    if (kind == MOUNT_PRIVATE) {
        for (size_t i = 0; i < most->copy.count; i++)
            if (covers(view, most->copy.items[i].text, real))
                return true;
        if (ceiling_has(ceiling, "filesystem.copy"))
            return false;
    }
    return kind == MOUNT_SOCKET || may_read(view, ceiling, real);
}

/* The ceiling that brought a plain entry at or above `real`. Globs cover what they match later. */
static const struct ceiling *find_cover(struct view *view, const struct patterns *patterns,
                                        const char *real)
{
    for (const struct pattern *item = patterns->items;
         item && item < patterns->items + patterns->count; item++) {
        AUTO_RESOLVED_PATH struct resolved_path cover = {0};

        if (item->ceiling && locate(view, item->text, &cover) && path_is_within(real, cover.real))
            return &view->launch->policy->ceilings.items[item->ceiling - 1];
    }
    return NULL;
}

bool ceiling_check_grant(struct view *view, enum mount_kind kind, const char *written,
                         const struct resolved_path *path, struct error *error)
{
    static const char *const keys[] = {
        [MOUNT_PRIVATE] = "copy",   [MOUNT_READ] = "read",      [MOUNT_WRITE] = "write",
        [MOUNT_SOCKET] = "sockets", [MOUNT_DEVICE] = "devices",
    };
    const struct policy *policy = view->launch->policy;
    const struct ceiling *found = find_cover(view, &policy->filesystem.hide, path->real);
    bool is_respelt = strcmp(written, path->real) != 0;

    if (!found && kind == MOUNT_WRITE)
        found = find_cover(view, &policy->filesystem.protect, path->real);
    CEILINGS_FOREACH(ceiling, &policy->ceilings)
        if (!found && !admits(view, ceiling, kind, path))
            found = ceiling;
    return !found || ceiling_refuse(found, error, "filesystem.%s: %s%s%s%s", keys[kind], written,
                                    is_respelt ? " (" : "", is_respelt ? path->real : "",
                                    is_respelt ? ")" : "");
}

bool ceiling_check_view(struct view *view, struct error *error)
{
    const struct policy *policy = view->launch->policy;
    const struct patterns *copies = &policy->filesystem.copy;
    const struct ceiling *hider = find_cover(view, &policy->filesystem.hide, view->workspace);

    if (hider)
        return ceiling_refuse(hider, error, "the working directory %s, under filesystem.hide,",
                              view->workspace);
    for (size_t i = 0; policy->ceilings.count > 0 && i < copies->count; i++) {
        const struct pattern *copy = &copies->items[i];
        AUTO_RESOLVED_PATH struct resolved_path path = {0};
        char source[PATH_MAX];

        if (!view->host_home || !home_locate(view, copy->text, "copy", source))
            continue;
        view_find(view, &path, "/", source);
        /* A preset names all that its agent might have, and what is hidden is not copied. */
        if (!(copy->is_presets &&
              (path.problem || find_cover(view, &policy->filesystem.hide, path.real))) &&
            !ceiling_check_grant(view, MOUNT_PRIVATE, copy->text, &path, error))
            return false;
    }
    return true;
}
