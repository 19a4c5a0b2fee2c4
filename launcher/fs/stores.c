/*
 * Adds the sandbox's CA to the trust stores in the view. Most clients follow a variable to a
 * bundle of ours. The system's own is covered for those that clear their environment; and Java's,
 * since Java announces on standard error any variable that it follows.
 */
#include <glob.h>

#include "launcher/certs/roots.h"
#include "launcher/fs/steps.h"
#include "launcher/workload/environment.h"

static const char *const java_stores[] = {
    "/etc/ssl/certs/java/cacerts",
    "/etc/pki/java/cacerts",
    "/usr/lib/jvm/*/lib/security/cacerts",
    "/usr/lib/jvm/*/jre/lib/security/cacerts",
};

static const char *const stores_in_java_home[] = {
    "lib/security/cacerts",
    "jre/lib/security/cacerts",
};

struct stores {
    struct view *view;
    struct cursor ca;
    struct buffer bundle;
};

static void add_file(struct view *view, const char *path, const struct buffer *content)
{
    plan_add_bytes(&view->plan, MOUNT_TEXT, path, buffer_view(content));
    view->plan.failed |= content->failed;
}

static bool read_uncovered(struct view *view, const char *folder, const char *path,
                           struct resolved_path *resolved, struct buffer *content)
{
    return view_find(view, resolved, folder, path) &&
           !plan_find(&view->plan, MOUNT_TEXT, resolved->real) &&
           view_read(view, folder, path, content);
}

static void cover_bundle(const struct stores *stores, const char *path)
{
    AUTO_BUFFER struct buffer content = buffer_make(ROOTS_MAX);
    AUTO_RESOLVED_PATH struct resolved_path resolved;

    if (!read_uncovered(stores->view, "/", path, &resolved, &content))
        return;
    buffer_append_u8(&content, '\n');
    buffer_append_cursor(&content, stores->ca);
    add_file(stores->view, resolved.real, &content);
}

/* One in another format gives way to the system's roots. */
static void cover_java_store(const struct stores *stores, const char *folder, const char *path)
{
    AUTO_BUFFER struct buffer original = buffer_make(ROOTS_MAX);
    AUTO_BUFFER struct buffer store = buffer_make(ROOTS_MAX);
    AUTO_RESOLVED_PATH struct resolved_path resolved;

    if (!read_uncovered(stores->view, folder, path, &resolved, &original) ||
        strcmp(path_name(resolved.real), "cacerts") != 0)
        return;
    if (keystore_is_jks(buffer_view(&original)))
        keystore_build(buffer_view(&original), stores->ca, &store);
    else
        keystore_build(cursor_make(NULL, 0), buffer_view(&stores->bundle), &store);
    add_file(stores->view, resolved.real, &store);
}

static void cover_java_home(const struct stores *stores, const char *home)
{
    for (size_t i = 0; home && home[0] == '/' && i < ARRAY_SIZE(stores_in_java_home); i++)
        cover_java_store(stores, home, stores_in_java_home[i]);
}

/* `program` may be a Java's HOME/bin/java. */
static void cover_java_of(const struct stores *stores, const char *folder, const char *program)
{
    AUTO_RESOLVED_PATH struct resolved_path resolved;
    char home[PATH_MAX];

    if (!view_find(stores->view, &resolved, folder, program) ||
        strcmp(path_name(resolved.real), "java") != 0)
        return;
    path_parent(resolved.real, home);
    path_parent(home, home);
    cover_java_home(stores, home);
}

static void cover_javas(const struct stores *stores, const struct command *command,
                        const struct strings *environment)
{
    struct cursor folders = cursor_from_string(environment_get(environment, "PATH")), entry;
    char folder[PATH_MAX];

    for (size_t i = 0; i < ARRAY_SIZE(java_stores); i++) {
        glob_t found = {0};

        if (glob(java_stores[i], 0, NULL, &found) == 0)
            for (size_t j = 0; j < found.gl_pathc; j++)
                cover_java_store(stores, "/", found.gl_pathv[j]);
        globfree(&found);
    }
    cover_java_home(stores, environment_get(environment, "JAVA_HOME"));
    if (command->real_path)
        cover_java_of(stores, "/", command->real_path);
    while (cursor_take_field(&folders, ':', &entry))
        if (cursor_to_string(entry, folder, sizeof(folder)) && folder[0] == '/')
            cover_java_of(stores, folder, "java");
}

void stores_plan(struct view *view, const struct command *command, struct strings *environment)
{
    struct stores stores = {view, view->launch->ca, buffer_make(ROOTS_MAX)};
    AUTO_BUFFER struct buffer company = buffer_make(ROOTS_MAX);

    if (stores.ca.length > 0)
        roots_build_bundle(stores.ca, environment, &stores.bundle);
    company_roots_plan(view, environment, &company);
    if (stores.ca.length == 0)
        return;
    buffer_append_cursor(&stores.bundle, buffer_view(&company));
    add_file(view, LAUNCHER_BUNDLE_PATH, &stores.bundle);
    plan_add_bytes(&view->plan, MOUNT_TEXT, LAUNCHER_CA_PATH, stores.ca);
    for (const char *const *path = roots_system_paths; *path; path++)
        cover_bundle(&stores, *path);
    cover_javas(&stores, command, environment);
    browsers_trust(view, stores.ca);
    view->plan.failed |=
        !roots_point_to(LAUNCHER_BUNDLE_PATH, environment, &view->launch->policy->process);
    buffer_free(&stores.bundle);
}
