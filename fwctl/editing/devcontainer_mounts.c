/* Reads the mounts of a devcontainer.json, and adds those that cover what the host reads. */
#include <unistd.h>

#include "fwctl/editing/devcontainer_plan.h"
#include "fwctl/editing/devcontainer_text.h"
#include "fwctl/editing/init_devcontainer.h"

#define BASENAME "${localWorkspaceFolderBasename}"

struct bind {
    char source[PATH_MAX], target[PATH_MAX];
    bool is_read_only;
};

void mounts_free(struct mounts *mounts)
{
    json_decref(mounts->places);
    json_decref(mounts->parts);
    json_decref(mounts->targets);
}

static void set(struct plan *plan, json_t *object, const char *key, json_t *value)
{
    plan->failed |= json_object_set_new(object, key, value) < 0;
}

static struct buffer expanded(const struct plan *plan, const char *text)
{
    struct buffer result = buffer_make(2 * PATH_MAX);

    text_expand(cursor_from_string(text), plan->variables, &result);
    return result;
}

/* The engine refuses a second mount at one target, and a cover must not open a closed mount. */
static bool is_covered(const struct plan *plan, const struct mounts *mounts, const char *place,
                       const char *rest)
{
    AUTO_BUFFER struct buffer target = expanded(plan, place);
    size_t top = buffer_length(&target);
    const char *other;
    json_t *is_closed;

    buffer_append_string(&target, rest);
    json_object_foreach(mounts->targets, other, is_closed)
        if (json_is_true(is_closed) && strlen(other) > top &&
            path_is_within(buffer_string(&target), other))
            return true;
    return json_object_get(mounts->targets, buffer_string(&target)) != NULL;
}

/* Mounts `part` of the project at `rest` beneath `place`. */
static void add_cover(struct plan *plan, json_t *config, const struct mounts *mounts,
                      const char *part, const char *place, const char *rest, bool is_read_only)
{
    AUTO_BUFFER struct buffer mount = buffer_make(2 * PATH_MAX);

    if (is_covered(plan, mounts, place, rest))
        return;
    buffer_printf(&mount, "type=bind,source=" WORKSPACE "%s,target=%s%s%s", part, place, rest,
                  is_read_only ? ",readonly" : "");
    plan->failed |= mount.failed;
    config_add_item(plan, config, "mounts", buffer_string(&mount));
}

/* The host runs what is guarded, so wherever the container sees it, it is read-only. */
void mounts_add_covers(struct plan *plan, json_t *config, const struct mounts *mounts)
{
    const char *place, *part, *rest;
    json_t *depth, *top, *is_read_only;

    json_object_foreach(mounts->places, place, depth) {
        AUTO_BUFFER struct buffer above = buffer_make(PATH_MAX);

        /* As mount points, the project and the folders above it cannot be swapped for others. */
        for (json_int_t i = 0; i < json_integer_value(depth); i++) {
            rest = buffer_string(&above);
            add_cover(plan, config, mounts, rest, place, rest, false);
            buffer_append_string(&above, "/..");
        }
        json_object_foreach(plan->guarded, part, is_read_only)
            add_cover(plan, config, mounts, part, place, part, json_is_true(is_read_only));
    }
    json_object_foreach(mounts->parts, place, top) {
        if (json_is_true(json_object_get(plan->guarded, json_text(top))))
            plan_problem(plan,
                         "the host reads %s at each start, and its mount at %s is writable; "
                         "make that read-only",
                         json_text(top) + 1, place);
        json_object_foreach(plan->guarded, part, is_read_only)
            if ((rest = vet_beneath(part, json_text(top))) && rest[0])
                add_cover(plan, config, mounts, part, place, rest, json_is_true(is_read_only));
    }
}

/* `rest` is the way from the top of the mount down to the project. */
static void add_place(struct plan *plan, const char *place, const char *rest, struct mounts *mounts)
{
    int depth = 0;

    for (; *rest; rest++)
        depth += *rest == '/';
    if (depth >= json_integer_value(json_object_get(mounts->places, place)))
        set(plan, mounts->places, place, json_integer(depth));
}

static void read_bind(struct plan *plan, const char *where, const struct bind *bind,
                      struct mounts *mounts)
{
    AUTO_BUFFER struct buffer place = buffer_make(2 * PATH_MAX), target = {0};
    struct cursor folder = cursor_from_string(bind->target);
    bool is_read_only = bind->is_read_only && !mounts->is_compose, is_open;
    char real[PATH_MAX];
    const char *rest;

    cursor_skip_suffix(&folder, "/");
    buffer_append_cursor(&place, folder);
    target = expanded(plan, buffer_string(&place));
    is_open =
        vet_mount(plan, where, plan->project, bind->source, is_read_only, real) && !is_read_only;
    vet_pin(plan, plan->project, bind->source);
    set(plan, mounts->targets, buffer_string(&target), json_boolean(!is_open));
    if (!is_open || cursor_skip_suffix(&folder, "/.."))
        return;
    if ((rest = vet_beneath(plan->project, real))) {
        if (rest[0])
            buffer_printf(&place, "%.*s" BASENAME, (int)(path_name(rest) - rest), rest);
        add_place(plan, buffer_string(&place), rest, mounts);
    } else if ((rest = vet_beneath(real, plan->project))) {
        set(plan, mounts->parts, buffer_string(&place), json_string(rest));
    }
}

/* With no workspaceMount, the tools mount the whole repository, whichever folder is opened. */
static void read_default_mount(struct plan *plan, json_t *config, struct mounts *mounts)
{
    AUTO_FREE char *top = init_devcontainer_mounted(plan->project);
    AUTO_BUFFER struct buffer inside = buffer_make(2 * PATH_MAX);
    bool is_moved = json_object_get(config, "workspaceFolder") != NULL;
    char real[PATH_MAX];
    const char *rest;

    plan->failed |= !top;
    if (!top)
        return;
    vet_mount(plan, "the workspace", plan->project, top, false, real);
    vet_work_tree(plan, top);
    rest = vet_beneath(plan->project, top);
    if (is_moved && rest[0])
        plan_problem(plan, "in a subfolder of a repository, \"workspaceFolder\" hides where the "
                           "project is mounted; set \"workspaceMount\" too");
    buffer_printf(&inside, "/workspaces/%s%s", path_name(top), rest);
    if (!is_moved)
        set(plan, plan->variables, "containerWorkspaceFolder",
            json_string_nocheck(buffer_string(&inside)));
    add_place(plan, is_moved ? "/workspaces/" BASENAME : "${containerWorkspaceFolder}", rest,
              mounts);
}

/* The value of --mount. */
void mounts_read_fields(struct plan *plan, const char *where, const char *text,
                        struct mounts *mounts)
{
    struct bind bind = {.is_read_only = vet_is_read_only(cursor_from_string(text))};
    struct cursor device = {0};
    bool is_volume = false;

    for (struct cursor rest = cursor_from_string(text), field, key;
         cursor_take_field(&rest, ',', &field);) {
        cursor_skip_prefix(&field, "\"");
        cursor_skip_suffix(&field, "\"");
        is_volume |= cursor_equals(field, "type=volume");
        if (cursor_skip_prefix(&field, "volume-opt=device="))
            device = field;
        else if (!cursor_take_until(&field, '=', &key))
            continue;
        else if (cursor_equals_caseless(key, "source") || cursor_equals_caseless(key, "src"))
            cursor_to_string(field, bind.source, sizeof(bind.source));
        else if (cursor_equals_caseless(key, "target") || cursor_equals_caseless(key, "dst") ||
                 cursor_equals_caseless(key, "destination"))
            cursor_to_string(field, bind.target, sizeof(bind.target));
    }
    if (device.length > 0)
        cursor_to_string(device, bind.source, sizeof(bind.source));
    else if (is_volume)
        bind.source[0] = '\0';
    read_bind(plan, where, &bind, mounts);
}

/* The value of --volume. */
void mounts_read_volume(struct plan *plan, const char *text, struct mounts *mounts)
{
    struct cursor rest = cursor_from_string(text);
    struct cursor source = cursor_take_up_to(&rest, text_source_length(rest)), target;
    struct bind bind = {0};
    char real[PATH_MAX];

    if (!cursor_skip(&rest, 1))
        return;
    target = cursor_take_up_to(&rest, text_source_length(rest));
    bind.is_read_only = cursor_skip(&rest, 1) && vet_is_read_only(rest);
    if (!cursor_to_string(source, bind.source, sizeof(bind.source)) ||
        !cursor_to_string(target, bind.target, sizeof(bind.target)))
        return;
    read_bind(plan, "runArgs", &bind, mounts);
    if (strchr(bind.source, '/') && vet_locate(plan, plan->project, bind.source, real) &&
        vet_beneath(real, plan->project) && access(real, F_OK) < 0)
        plan_note(plan, "make %s before the start: the mount that holds it in place needs it",
                  real);
}

void mounts_read(struct plan *plan, json_t *config, struct mounts *mounts)
{
    AUTO_BUFFER struct buffer inside = expanded(plan, json_text_at(config, "workspaceFolder"));
    json_t *mount;
    size_t i;

    *mounts = (struct mounts){json_object(), json_object(), json_object(),
                              json_object_get(config, "dockerComposeFile") != NULL};
    set(plan, plan->variables, "containerWorkspaceFolder",
        json_string_nocheck(buffer_string(&inside)));
    if (json_object_get(config, "workspaceMount"))
        mounts_read_fields(plan, "workspaceMount", json_text_at(config, "workspaceMount"), mounts);
    else if (!mounts->is_compose)
        read_default_mount(plan, config, mounts);
    json_array_foreach(json_object_get(config, "mounts"), i, mount) {
        AUTO_BUFFER struct buffer fields = buffer_make(4 * PATH_MAX);

        if (json_is_object(mount))
            buffer_printf(&fields, "type=%s,source=%s,target=%s", json_text_at(mount, "type"),
                          json_text_at(mount, "source"), json_text_at(mount, "target"));
        buffer_append_string(&fields, json_text(mount));
        plan->failed |= fields.failed;
        mounts_read_fields(plan, "mounts", buffer_string(&fields), mounts);
    }
}
