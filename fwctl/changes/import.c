/*
 * Plans what `apply` does to a repository and its worktrees. The outcome is that of no sandbox,
 * wherever that loses nothing of the user's. What would lose something is put aside, under
 * refs/fwctl/NAME, and the user is told.
 */
#include "fwctl/changes/import.h"

#include <stdio.h>

#include "fwctl/changes/import_guard.h"
#include "fwctl/changes/import_objects.h"
#include "fwctl/changes/import_steps.h"

enum {
    ARRIVAL_ATTEMPTS = 1000,
    NAMES_SHOWN = 5,
};

/* A git folder of the repository: its main one, or a linked worktree's. */
struct member {
    const struct commit_work *work;
    struct git_place place;
    char head[PATH_MAX];      /* the real value */
    bool has_moved;           /* outside, since the start */
    char waits[2 * PATH_MAX]; /* why its HEAD, branch and index go on waiting; or empty */
};

struct planning {
    struct kept *kept;
    struct import *import;
    struct error *error;
    const char *label; /* the NAME of fwctl/NAME */
    struct buffer steps, marks;

    /* Of the repository at hand. */
    struct member *members, *common; /* the first is a list, up to one with no work */
    struct git_state refs;           /* the real ones, as the steps so far leave them */
    struct strings stashes;          /* the values of the workload's entries, latest first */
    size_t updated;                  /* refs that are only counted */
};

/* A line about a repository other than the workspace's own starts with its path. */
static PRINTF(3, 4) bool tell(struct planning *planning, const struct member *member,
                              const char *format, ...)
{
    const char *top = git_repository_name(&member->work->repository);
    const char *workspace = planning->kept->workspace;
    char text[3 * PATH_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    if (path_is_within(workspace, top) || !paths_find(&planning->kept->checkouts, top))
        top = "";
    else if (path_is_within(top, workspace))
        top += strlen(workspace) + 1;
    return git_add_line(&planning->import->lines, planning->error, "%s%s%s", top,
                        top[0] ? ": " : "", text);
}

static const char *short_name(const char *name)
{
    return git_name_starts(name, "refs/heads/") ? name + strlen("refs/heads/") : name;
}

/* Once the plan is carried out, it no longer waits. */
static void mark(struct planning *planning, const struct member *member,
                 const struct git_item *item)
{
    buffer_printf(&planning->marks, "%s%c%s%c%s%c", member->work->repository.folder, 0, item->name,
                  0, item->value, 0);
}

static bool set_ref(struct planning *planning, const char *name, const char *value)
{
    import_add_step(&planning->steps,
                    (struct import_step){planning->common->work->repository.folder, name,
                                         git_state_get(&planning->refs, name), value});
    return git_state_set(&planning->refs, name, value) || error_no_memory(planning->error);
}

/* What is no commit is nobody's ancestor. */
static bool is_ancestor(const struct planning *planning, const char *old, const char *new)
{
    struct git_id ids[] = {git_value_id(old), git_value_id(new)};
    struct git_call call = {.arguments =
                                GIT_LIST("merge-base", "--is-ancestor", ids[0].text, ids[1].text)};

    return git_ask(&planning->common->place, &call, &(struct error){0});
}

/* In doubt, it is. */
static bool is_checked_out(const struct planning *planning, const char *branch)
{
    char path[PATH_MAX];

    return git_name_starts(branch, "refs/heads/") &&
           (!git_ask_line(&planning->common->place,
                          GIT_LIST("for-each-ref", "--format=%(worktreepath)", branch),
                          (struct cursor){0}, path, &(struct error){0}) ||
            path[0]);
}

/*
 * Gives `value` the name START LABEL END, with a number after the label if that is taken. A ref
 * that has the value `ours` may be moved forward. `name` is empty if none is free.
 */
static bool arrive(struct planning *planning, const char *start, const char *end, const char *value,
                   const char *ours, char name[PATH_MAX])
{
    char plain[PATH_MAX];

    snprintf(plain, sizeof(plain), "%s ", git_value_id(value).text);
    for (int attempt = 1; attempt <= ARRIVAL_ATTEMPTS; attempt++) {
        const char *now;

        if (attempt == 1)
            snprintf(name, PATH_MAX, "%s%s%s", start, planning->label, end);
        else
            snprintf(name, PATH_MAX, "%s%s-%d%s", start, planning->label, attempt, end);
        now = git_state_get(&planning->refs, name);
        if (strcmp(now, plain) == 0)
            return true;
        if (git_is_ref_name(cursor_from_string(name)) &&
            (git_state_has_room(&planning->refs, name) ||
             (now[0] && strcmp(git_value_id(now).text, git_value_id(ours).text) == 0 &&
              is_ancestor(planning, now, plain) && !is_checked_out(planning, name))))
            return set_ref(planning, name, plain);
    }
    name[0] = '\0';
    return true;
}

static bool put_aside(struct planning *planning, const struct member *member, const char *name,
                      const char *value, const char *reason)
{
    char end[PATH_MAX], arrived[PATH_MAX];

    if (!git_value_id(value).text[0])
        return tell(planning, member, "%s was left as it is, since %s", short_name(name), reason);
    snprintf(end, sizeof(end), "/%s",
             name + (git_name_starts(name, "refs/") ? strlen("refs/") : 0));
    if (!arrive(planning, "refs/fwctl/", end, value, "", arrived))
        return false;
    return arrived[0]
               ? tell(planning, member, "%s was left as it is, since %s; the sandbox's is %s",
                      short_name(name), reason, arrived)
               : error_set(planning->error, "refs/fwctl has no room for %.256s", name);
}

static bool plan_arrival(struct planning *planning, const struct member *member)
{
    const struct commit_work *work = member->work;
    const char *old = git_state_get(&work->old, "HEAD"), *new = git_state_get(&work->new, "HEAD");
    char name[PATH_MAX];

    if (!work->has_commits || !git_value_id(new).text[0] ||
        strcmp(git_value_id(old).text, git_value_id(new).text) == 0)
        return true;
    /* A branch named fwctl leaves no room for fwctl/NAME. */
    if (!arrive(planning, "refs/heads/fwctl/", "", new, work->is_head_imported ? old : "", name) ||
        (!name[0] && !arrive(planning, "refs/heads/fwctl-", "", new, "", name)))
        return false;
    return name[0] ? tell(planning, member, "the commits are on the branch %s", short_name(name))
                   : error_set(planning->error, "no branch fwctl/%s is free", planning->label);
}

/* Git looks for a short name in this order; see gitrevisions(7). */
static bool would_shadow(const struct planning *planning, const char *name)
{
    static const char *const kinds[] = {"refs/", "refs/tags/", "refs/heads/", "refs/remotes/"};
    const char *rest = NULL;
    char other[PATH_MAX];

    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
        if (rest && snprintf(other, sizeof(other), "%s%s", kinds[i], rest) > 0 &&
            git_state_get(&planning->refs, other)[0])
            return true;
        if (git_name_starts(name, kinds[i]))
            rest = name + strlen(kinds[i]);
    }
    return false;
}

/* The checkout whose real HEAD is on `branch`, and whose files have moved with the sandbox's. */
static const struct member *find_holder(const struct planning *planning, const char *branch)
{
    for (struct member *member = planning->members; member->work; member++)
        if (member->work->repository.checkout && !member->has_moved &&
            strcmp(git_value_target(member->head), branch) == 0)
            return member;
    return NULL;
}

/* Why a ref may not go from `old` to `new`, but for protected paths; or NULL. */
static const char *find_obstacle(const struct planning *planning, const char *name, const char *old,
                                 const char *new)
{
    const char *real = git_state_get(&planning->refs, name), *target = git_value_target(new);
    bool is_remote = git_name_starts(name, "refs/remotes/");
    bool is_tag = git_name_starts(name, "refs/tags/");

    if (!new[0])
        return "apply deletes no ref";
    if (!is_remote && !is_tag && !git_name_starts(name, "refs/heads/") &&
        !git_name_starts(name, "refs/notes/"))
        return "it is no branch, tag or note";
    if ((target[0] || git_value_target(real)[0]) &&
        !(is_remote && !real[0] && git_name_starts(target, "refs/remotes/")))
        return "it is a symbolic ref";
    if (strcmp(real, old) != 0)
        return "it has changed outside";
    if (!real[0] && !git_state_has_room(&planning->refs, name))
        return "another ref is in the way of its name";
    if (!real[0])
        return would_shadow(planning, name) ? "it would hide a branch of that name" : NULL;
    if (is_tag || !(strings_contain(&planning->common->work->own_branches, name) ||
                    is_ancestor(planning, real, new)))
        return "the sandbox rewrote it";
    /* A rebase cannot finish if its branch has moved meanwhile. */
    for (const struct member *member = planning->members; member->work; member++)
        if (member->has_moved && git_is_rebasing(member->work->repository.folder, name))
            return "you are rebasing it";
    if (!find_holder(planning, name) && is_checked_out(planning, name))
        return "it is checked out in a worktree that does not get these changes";
    return NULL;
}

static bool plan_ref(struct planning *planning, const struct git_item *item, const char *old)
{
    const struct member *holder = find_holder(planning, item->name), *common = planning->common;
    const char *name = item->name, *real = git_state_get(&planning->refs, name), *obstacle;
    struct import_guard guard = {.real = &(holder ?: common)->place,
                                 .named = planning->import->named};
    char reason[2 * PATH_MAX];
    bool is_new = !real[0];

    if (holder && holder->waits[0])
        return true;
    mark(planning, common, item);
    if (strcmp(real, item->value) == 0 ||
        (git_name_starts(name, "refs/remotes/") && strcmp(real, old) != 0 &&
         is_ancestor(planning, item->value, real)))
        return true;
    if (strcmp(name, "refs/stash") == 0)
        return planning->stashes.count > 0 ||
               tell(planning, common, "the stash keeps the entries that the sandbox dropped");
    obstacle = find_obstacle(planning, name, old, item->value);
    if (obstacle)
        return put_aside(planning, common, name, item->value, obstacle);
    if (!is_new && !import_guard_commits(&guard, git_value_id(real).text,
                                         git_value_id(item->value).text, planning->error))
        return false;
    if (guard.refused[0]) {
        snprintf(reason, sizeof(reason), "its commits change the protected %s", guard.refused);
        return put_aside(planning, common, name, item->value, reason);
    }
    if (!set_ref(planning, name, item->value))
        return false;
    planning->updated += !git_name_starts(name, "refs/heads/");
    return !git_name_starts(name, "refs/heads/") ||
           tell(planning, common, "%s the branch %s",
                is_new                                    ? "made"
                : is_ancestor(planning, old, item->value) ? "fast-forwarded"
                                                          : "moved",
                short_name(name));
}

static bool plan_stashes(struct planning *planning)
{
    char end[64], name[PATH_MAX];

    for (size_t i = 0; i < planning->stashes.count; i++) {
        snprintf(end, sizeof(end), "/stash/%zu", i);
        if (!arrive(planning, "refs/fwctl/", end, planning->stashes.items[i], "", name))
            return false;
        if (!name[0])
            return error_set(planning->error, "refs/fwctl has no room for the stash");
        if (!tell(planning, planning->common,
                  "the sandbox's stash@{%zu} is not in your stash; to take it: git stash apply %s",
                  i, name))
            return false;
    }
    return true;
}

/* `*stored` becomes what HEAD will hold. */
static bool plan_head(struct planning *planning, const struct member *member, const char **stored)
{
    const struct git_item item = {(char[]){"HEAD"}, git_state_get(&member->work->new, "HEAD")};
    const char *branch = git_value_target(item.value), *obstacle = NULL;

    if (!item.value[0])
        return true;
    mark(planning, member, &item);
    if (strcmp(git_value_stored(item.value), *stored) == 0)
        return true;
    if (!member->work->repository.checkout)
        obstacle = "its worktree does not get these changes";
    else if (member->has_moved)
        obstacle = "it has changed outside";
    else if (branch[0] && (!git_name_starts(branch, "refs/heads/") ||
                           strcmp(git_value_id(git_state_get(&planning->refs, branch)).text,
                                  git_value_id(item.value).text) != 0))
        obstacle = "the sandbox's branch is not the same here";
    else if (branch[0] && is_checked_out(planning, branch))
        obstacle = "the sandbox's branch is checked out in another worktree";
    if (obstacle)
        return put_aside(planning, member, "HEAD", item.value, obstacle);
    *stored = git_value_stored(item.value);
    return branch[0] ? tell(planning, member, "switched to the branch %s", short_name(branch))
                     : tell(planning, member, "HEAD is detached at %.12s", item.value);
}

static bool plan_index(struct planning *planning, const struct member *member)
{
    const struct commit_work *work = member->work;
    struct import_guard guard = {.real = &member->place, .named = planning->import->named};
    CLEANUP(git_state_free) struct git_state index = {0};
    size_t left = 0;

    for (size_t i = 0; i < work->new.count &&git_name_is_entry(work->new.items[i].name); i++) {
        const struct git_item *item = &work->new.items[i];
        const char *real;

        if (i == 0 && !git_read_index(&member->place, &index, planning->error))
            return false;
        real = git_state_get(&index, item->name);
        guard.refused[0] = '\0';
        if (strcmp(real, item->value) != 0 && strcmp(real, work->old.items[i].value) == 0) {
            if (!cursor_same(git_entry_stages(real), git_entry_stages(item->value)) &&
                !import_guard_entry(&guard, item->name, item->value, planning->error))
                return false;
            if (!guard.refused[0])
                import_add_step(
                    &planning->steps,
                    (struct import_step){work->repository.folder, item->name, real, item->value});
        }
        if (!guard.refused[0])
            mark(planning, member, item);
        if (strcmp(real, item->value) != 0 &&
            (guard.refused[0] || strcmp(real, work->old.items[i].value) != 0) &&
            left++ < NAMES_SHOWN &&
            !tell(planning, member, "what the sandbox staged for %s was not staged, since %s",
                  item->name + 1,
                  guard.refused[0] ? "it is protected" : "something else was staged outside"))
            return false;
    }
    return left <= NAMES_SHOWN || tell(planning, member, "nor were %zu more", left - NAMES_SHOWN);
}

static bool plan_member(struct planning *planning, const struct member *member)
{
    const char *folder = member->work->repository.folder;
    const char *from = git_value_stored(member->head), *to = from;
    const struct git_operation *ended = git_find_unfinished(planning->kept, folder, false);

    if (member->waits[0] &&
        !tell(planning, member, "HEAD and the index were left as they are, since %s",
              member->waits))
        return false;
    if (planning->import->is_whole && !member->waits[0] &&
        (!plan_head(planning, member, &to) || !plan_index(planning, member) ||
         (ended && !tell(planning, member, "the sandbox ended your %s; to end it here too: git %s",
                         ended->name, ended->quit))))
        return false;
    /* Also where HEAD stays: an undo must not take away what it has been moved to. */
    if (member->work->new.count > 0)
        import_add_step(&planning->steps, (struct import_step){folder, "HEAD", from, to});
    return true;
}

/* The entries are in refs/stash's log. Those that the real stash has are the user's own. */
static bool find_stashes(struct planning *planning)
{
    AUTO_BUFFER struct buffer ours = buffer_make(1 << 20), theirs = buffer_make(1 << 16);
    struct git_call call = {.arguments = GIT_LIST("rev-list", "--walk-reflogs", "refs/stash", "--"),
                            .output = &ours};
    struct git_place copy = planning->common->place;
    struct git_id top = git_value_id(git_state_get(&planning->common->work->new, "refs/stash"));
    struct cursor rest, id;

    if (!top.text[0] || !planning->import->is_whole)
        return true;
    if (git_state_get(&planning->refs, "refs/stash")[0] && !git_ask(&copy, &call, planning->error))
        return false;
    copy.version = PLACE_COPY;
    call.output = &theirs;
    buffer_printf(&theirs, "%s\n", top.text);
    if (!git_ask(&copy, &call, planning->error))
        return false;
    for (rest = buffer_view(&theirs); cursor_take_until(&rest, '\n', &id);) {
        if (!git_is_id(id) || !cursor_to_string(id, top.text, sizeof(top.text)) ||
            strstr(buffer_string(&ours), top.text) || strings_contain(&planning->stashes, top.text))
            continue;
        if (!strings_add(&planning->stashes, top.text))
            return error_no_memory(planning->error);
    }
    return true;
}

static bool fetch_objects(struct planning *planning)
{
    struct wanted_objects wanted = {buffer_make(GIT_LISTING_MAX), buffer_make(GIT_LISTING_MAX),
                                    buffer_make(GIT_LISTING_MAX)};
    bool is_done;

    for (struct member *member = planning->members; member->work; member++) {
        const struct git_state *new = &member->work->new;

        for (size_t i = 0; i < new->count; i++)
            if (planning->import->is_whole || strcmp(new->items[i].name, "HEAD") == 0)
                import_want_objects(&new->items[i], &wanted);
        buffer_printf(&wanted.known, "%s\n", git_value_id(member->head).text);
    }
    for (size_t i = 0; i < planning->stashes.count; i++)
        buffer_printf(&wanted.ids, "%s\n", planning->stashes.items[i]);
    for (size_t i = 0; i < planning->refs.count; i++)
        buffer_printf(&wanted.known, "%s\n", git_value_id(planning->refs.items[i].value).text);
    is_done = import_objects(&planning->common->place, &wanted, &planning->import->lines,
                             planning->error);
    buffer_free(&wanted.ids);
    buffer_free(&wanted.commits);
    buffer_free(&wanted.known);
    return is_done;
}

static bool read_heads(struct planning *planning)
{
    for (struct member *member = planning->members; member->work; member++) {
        CLEANUP(git_state_free) struct git_state own = {0};
        struct git_state *state = member == planning->common ? &planning->refs : &own;

        if (member->work->new.count == 0 && member != planning->common)
            continue;
        if (!git_read_refs(&member->place, state, planning->error))
            return false;
        snprintf(member->head, sizeof(member->head), "%s", git_state_get(state, "HEAD"));
        member->has_moved = strcmp(member->head, git_state_get(&member->work->old, "HEAD")) != 0;
    }
    return true;
}

/* The HEAD and index of half a merge or rebase are of no use without the rest of its state. */
static bool check_member(struct planning *planning, struct member *member)
{
    const struct commit_work *work = member->work;
    const struct git_operation *begun =
        git_find_unfinished(planning->kept, work->repository.folder, true);
    struct import_guard guard = {.real = &member->place, .named = planning->import->named};

    if (!begun && work->repository.checkout && !member->has_moved &&
        !import_guard_commits(&guard, git_value_id(member->head).text,
                              git_value_id(git_state_get(&work->new, "HEAD")).text,
                              planning->error))
        return false;
    if (begun)
        snprintf(member->waits, sizeof(member->waits), "the %s is unfinished", begun->name);
    else if (guard.refused[0])
        snprintf(member->waits, sizeof(member->waits),
                 "the commits change the protected %s; name it to apply it", guard.refused);
    return true;
}

static bool plan_repository(struct planning *planning)
{
    const struct commit_work *common = planning->common->work;
    bool is_whole = planning->import->is_whole;

    if (!read_heads(planning) || !find_stashes(planning) || !fetch_objects(planning))
        return false;
    for (struct member *member = planning->members; is_whole && member->work; member++)
        if (!check_member(planning, member))
            return false;
    for (size_t i = 0; is_whole && i < common->new.count; i++) {
        const struct git_item *item = &common->new.items[i];

        if (!git_name_is_entry(item->name) && strcmp(item->name, "HEAD") != 0 &&
            !plan_ref(planning, item, common->old.items[i].value))
            return false;
    }
    for (struct member *member = planning->members; member->work; member++)
        if (!plan_member(planning, member) || !plan_arrival(planning, member))
            return false;
    return plan_stashes(planning) &&
           (planning->updated == 0 ||
            tell(planning, planning->common,
                 "updated %zu of the tags, notes and remote-tracking branches", planning->updated));
}

/* A repository that cannot be taken leaves no step, so its work goes on waiting. */
static bool try_repository(struct planning *planning, const struct commits *commits,
                           const struct commit_work *common, struct confined *confined)
{
    size_t steps = buffer_length(&planning->steps), marks = buffer_length(&planning->marks);
    struct strings *lines = &planning->import->lines;
    size_t line_count = lines->count, waiting = 0;
    struct member *member = planning->members;
    struct error cause;
    struct git git;

    planning->updated = 0;
    git_state_free(&planning->refs);
    strings_free(&planning->stashes);
    for (size_t i = 0; i < commits->work_count; i++) {
        const struct commit_work *work = &commits->work[i];

        if (work->repository.common != common->repository.folder || work->is_damaged)
            continue;
        *member =
            (struct member){work, {&git, &work->repository, PLACE_REAL, confined}, "", true, ""};
        planning->common = work == common ? member : planning->common;
        waiting += work->new.count;
        member++;
    }
    member->work = NULL;
    if (waiting == 0 ||
        (git_find(&git, planning->kept, planning->error) && plan_repository(planning)))
        return (!planning->steps.failed && !planning->marks.failed) ||
               error_no_memory(planning->error);
    buffer_truncate(&planning->steps, steps);
    buffer_truncate(&planning->marks, marks);
    while (lines->count > line_count) {
        lines->count--;
        free(STEAL(lines->items[lines->count]));
    }
    planning->import->has_failed = true;
    cause = *planning->error;
    return git_add_line(lines, planning->error, "cannot take the commits of %s: %s",
                        git_repository_name(&common->repository), cause.message);
}

static const char *choose_label(const struct kept *kept)
{
    char name[PATH_MAX];

    /* There must be room for a number too. */
    return kept->name && snprintf(name, sizeof(name), "refs/%s", kept->name) < NAME_MAX / 2 &&
                   git_is_ref_name(cursor_from_string(name)) && !strchr(kept->name, '/')
               ? kept->name
               : path_name(kept->path);
}

bool import_prepare(struct kept *kept, const struct commits *commits, struct import *import,
                    struct error *error)
{
    struct planning planning = {.kept = kept,
                                .import = import,
                                .error = error,
                                .label = choose_label(kept),
                                .steps = buffer_make(INT32_MAX),
                                .marks = buffer_make(INT32_MAX),
                                .members = calloc(commits->work_count + 1, sizeof(struct member))};
    CLEANUP(confined_close) struct confined confined = {.kept = kept};
    struct stat imported = {0};
    bool is_done = true;

    if (!planning.members)
        return error_no_memory(error);
    for (size_t i = 0; is_done && i < commits->work_count; i++) {
        const struct commit_work *work = &commits->work[i];

        import->has_failed |= work->is_damaged;
        if (work->repository.common == work->repository.folder && !work->is_damaged)
            is_done = try_repository(&planning, commits, work, &confined);
    }
    tree_stat(kept->folder, COMMITS_IMPORTED, &imported);
    import->plan = buffer_make(INT32_MAX);
    import_format_plan(&import->plan, buffer_view(&planning.steps), (uint64_t)imported.st_size,
                       buffer_view(&planning.marks));
    buffer_free(&planning.steps);
    buffer_free(&planning.marks);
    git_state_free(&planning.refs);
    strings_free(&planning.stashes);
    free(planning.members);
    return is_done &&
           ((!import->plan.failed && import_list_refs(buffer_view(&import->plan), &import->refs)) ||
            error_no_memory(error));
}

void import_free(struct import *import)
{
    buffer_free(&import->plan);
    strings_free(&import->lines);
    strings_free(&import->refs);
}
