#include "launcher/fs/plan.h"

#include <stdio.h>
#include <sys/stat.h>

#include "base/path.h"

/* What a path is, given the innermost mount that holds it. */
enum ground {
    GROUND_FRESH = 1 << 0,
    GROUND_HIDDEN = 1 << 1,
    GROUND_INSTALLED = 1 << 2,
    GROUND_READABLE = 1 << 3,
    GROUND_WRITABLE = 1 << 4,
    GROUND_KERNEL = 1 << 5,
    GROUND_OVERLAID = 1 << 6, /* or copied: what is written does not reach the host */
    GROUND_HOST = GROUND_INSTALLED | GROUND_READABLE | GROUND_WRITABLE | GROUND_OVERLAID,
    GROUND_ANY = GROUND_FRESH | GROUND_HIDDEN | GROUND_HOST | GROUND_KERNEL,
};

static const struct {
    unsigned makes;     /* the ground beneath such a mount */
    unsigned needed_on; /* the grounds on which it has an effect */
} kinds[] = {
    [MOUNT_SEED] = {GROUND_FRESH, GROUND_FRESH},
    [MOUNT_FRESH] = {GROUND_FRESH, GROUND_FRESH},
    [MOUNT_PRIVATE] = {GROUND_FRESH, GROUND_FRESH},
    [MOUNT_LINK] = {GROUND_KERNEL, GROUND_FRESH},
    [MOUNT_INSTALLED] = {GROUND_INSTALLED, GROUND_FRESH},
    [MOUNT_FRAME] = {GROUND_FRESH, GROUND_ANY},
    [MOUNT_SCRATCH] = {GROUND_FRESH, GROUND_FRESH | GROUND_INSTALLED},
    [MOUNT_HOME] = {GROUND_FRESH, GROUND_ANY},
    [MOUNT_PROJECT] = {GROUND_FRESH, GROUND_FRESH | GROUND_INSTALLED},
    [MOUNT_HIDE] = {GROUND_HIDDEN, GROUND_HOST | GROUND_KERNEL},
    [MOUNT_READ] = {GROUND_READABLE, GROUND_ANY & ~GROUND_READABLE},
    [MOUNT_WRITE] = {GROUND_WRITABLE, GROUND_ANY & ~GROUND_WRITABLE},
    [MOUNT_OVERLAY] = {GROUND_OVERLAID, GROUND_ANY & ~GROUND_OVERLAID},
    [MOUNT_COPY] = {GROUND_OVERLAID, GROUND_ANY},
    [MOUNT_LAYER] = {GROUND_OVERLAID, GROUND_OVERLAID},
    [MOUNT_REDIRECT] = {GROUND_KERNEL, GROUND_WRITABLE},
    [MOUNT_PIN] = {GROUND_WRITABLE, GROUND_WRITABLE},
    [MOUNT_PROTECT] = {GROUND_READABLE, GROUND_WRITABLE | GROUND_OVERLAID},
    [MOUNT_SOCKET] = {GROUND_KERNEL, GROUND_ANY},
    [MOUNT_PROGRAM] = {GROUND_KERNEL, GROUND_ANY},
    [MOUNT_TEXT] = {GROUND_KERNEL, GROUND_ANY},
    [MOUNT_DENIALS] = {GROUND_KERNEL, GROUND_ANY},
    [MOUNT_DEVICE] = {GROUND_KERNEL, GROUND_ANY},
    [MOUNT_PROC] = {GROUND_KERNEL, GROUND_ANY},
    [MOUNT_SYSFS] = {GROUND_KERNEL, GROUND_ANY},
    [MOUNT_DEVPTS] = {GROUND_KERNEL, GROUND_ANY},
    [MOUNT_SEAL] = {GROUND_KERNEL, GROUND_KERNEL},
};

static void release(struct mount *mount)
{
    free(mount->path);
    free(mount->text);
}

/* Takes the strings of `mount`. */
static void push(struct plan *plan, struct mount mount)
{
    struct mount *slot = mount.path ? ARRAY_PUSH(plan->mounts, plan->count) : NULL;

    if (slot) {
        *slot = mount;
    } else {
        release(&mount);
        plan->failed = true;
    }
}

void plan_add(struct plan *plan, enum mount_kind kind, const char *path, mode_t mode)
{
    push(plan, (struct mount){.kind = kind, .path = strdup(path), .mode = mode});
}

void plan_add_text(struct plan *plan, enum mount_kind kind, const char *path, const char *text)
{
    plan_add_bytes(plan, kind, path, cursor_from_string(text));
}

void plan_add_bytes(struct plan *plan, enum mount_kind kind, const char *path, struct cursor bytes)
{
    plan_add_file(plan, kind, path, bytes, 0);
}

void plan_add_file(struct plan *plan, enum mount_kind kind, const char *path, struct cursor bytes,
                   mode_t mode)
{
    struct mount mount = {.kind = kind,
                          .mode = mode,
                          .path = strdup(path),
                          .text = calloc(bytes.length + 1, 1),
                          .length = bytes.length};

    if (mount.text && bytes.length > 0)
        memcpy(mount.text, bytes.data, bytes.length);
    plan->failed |= !mount.text;
    push(plan, mount);
}

void plan_take(struct plan *plan, struct plan *other)
{
    for (size_t i = 0; i < other->count; i++)
        push(plan, other->mounts[i]);
    other->count = 0;
}

const struct mount *plan_find_at(const struct plan *plan, enum mount_kind kind, const char *path)
{
    for (size_t i = 0; i < plan->count; i++)
        if (plan->mounts[i].kind == kind && strcmp(path, plan->mounts[i].path) == 0)
            return &plan->mounts[i];
    return NULL;
}

const struct mount *plan_find(const struct plan *plan, enum mount_kind kind, const char *path)
{
    for (size_t i = 0; i < plan->count; i++)
        if (plan->mounts[i].kind == kind && path_is_within(path, plan->mounts[i].path))
            return &plan->mounts[i];
    return NULL;
}

static bool shows_the_host(enum mount_kind kind)
{
    return kinds[kind].makes & GROUND_HOST || kind == MOUNT_SOCKET || kind == MOUNT_TEXT ||
           kind == MOUNT_DEVICE;
}

bool plan_has(const struct plan *plan, enum mount_kind kind)
{
    for (size_t i = 0; i < plan->count; i++)
        if (plan->mounts[i].kind == kind)
            return true;
    return false;
}

void plan_remove_if(struct plan *plan, bool (*test)(const struct mount *, const void *context),
                    const void *context)
{
    size_t kept = 0;

    for (size_t i = 0; i < plan->count; i++) {
        if (test(&plan->mounts[i], context))
            release(&plan->mounts[i]);
        else
            plan->mounts[kept++] = plan->mounts[i];
    }
    plan->count = kept;
}

static bool shows_the_host_within(const struct mount *mount, const void *path)
{
    return shows_the_host(mount->kind) && path_is_within(mount->path, path);
}

void plan_hide(struct plan *plan, const char *path, mode_t mode)
{
    plan_remove_if(plan, shows_the_host_within, path);
    plan_add(plan, MOUNT_HIDE, path, mode);
}

static int compare(const void *left, const void *right)
{
    const struct mount *a = left, *b = right;
    int order = strcmp(a->path, b->path);

    return order != 0 ? order : (int)a->kind - (int)b->kind;
}

static int compare_to_path(const void *path, const void *mount)
{
    return strcmp(path, ((const struct mount *)mount)->path);
}

/* The innermost of the first `count` entries, which are sorted, that holds `path`; or NULL. */
static struct mount *find_cover(const struct plan *plan, size_t count, const char *path)
{
    char above[PATH_MAX];
    struct mount *cover;

    snprintf(above, sizeof(above), "%s", path);
    while (!(cover = bsearch(above, plan->mounts, count, sizeof(*cover), compare_to_path)) &&
           above[1])
        path_parent(above, above);
    return cover;
}

static void prune(struct plan *plan)
{
    size_t kept = 0;

    if (plan->count > 0)
        qsort(plan->mounts, plan->count, sizeof(*plan->mounts), compare);
    for (size_t i = 0; i < plan->count; i++) {
        struct mount mount = plan->mounts[i];
        struct mount *cover = find_cover(plan, kept, mount.path);
        unsigned ground = cover ? kinds[cover->kind].makes : GROUND_FRESH;
        bool is_mounted = cover && strcmp(cover->path, mount.path) == 0;

        if (!(kinds[mount.kind].needed_on & ground) || (is_mounted && mount.kind == MOUNT_PIN)) {
            release(&mount);
        } else if (is_mounted) {
            mount.needs_point = cover->needs_point;
            mount.kept_home = cover->kept_home;
            release(cover);
            *cover = mount;
        } else {
            mount.needs_point = ground & (GROUND_FRESH | GROUND_HIDDEN);
            mount.kept_home = cover && cover->kind == MOUNT_HOME ? cover->text : NULL;
            plan->mounts[kept++] = mount;
        }
    }
    plan->count = kept;
}

/*
 * A mount point cannot be renamed, but its parents can, which would free its name for reuse. Copies
 * get no pins, since no file can be renamed across one; the sweep looks after their names.
 */
static void add_pins(struct plan *plan, size_t index)
{
    const struct mount *cover = find_cover(plan, index, plan->mounts[index].path);
    enum mount_kind kind = plan->mounts[index].kind;
    char parent[PATH_MAX];
    size_t top;

    if (!cover || (cover->kind != MOUNT_WRITE && cover->kind != MOUNT_COPY) || kind == MOUNT_COPY ||
        kind == MOUNT_LAYER || kind == MOUNT_REDIRECT)
        return;
    top = strlen(cover->path);
    path_parent(plan->mounts[index].path, parent);
    for (; strlen(parent) > top; path_parent(parent, parent))
        plan_add(plan, MOUNT_PIN, parent, S_IFDIR);
}

static void sort_without_repeats(struct plan *plan)
{
    size_t kept = 1;

    qsort(plan->mounts, plan->count, sizeof(*plan->mounts), compare);
    for (size_t i = 1; i < plan->count; i++) {
        if (compare(&plan->mounts[kept - 1], &plan->mounts[i]) == 0)
            release(&plan->mounts[i]);
        else
            plan->mounts[kept++] = plan->mounts[i];
    }
    plan->count = kept;
}

bool plan_settle(struct plan *plan)
{
    size_t unpinned;

    prune(plan);
    unpinned = plan->count;
    for (size_t i = 0; i < unpinned; i++)
        add_pins(plan, i);
    if (plan->count > unpinned)
        sort_without_repeats(plan);
    return !plan->failed;
}

void plan_free(struct plan *plan)
{
    for (size_t i = 0; i < plan->count; i++)
        release(&plan->mounts[i]);
    free(plan->mounts);
    *plan = (struct plan){0};
}
