/*
 * Carries a plan out, or back. Each step compares before it swaps, and one that has been taken is
 * passed over. A plan is fields with a NUL each: four for each step, an empty one, an offset, and
 * then the marks.
 */
#include "fwctl/changes/import_steps.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/quote.h"
#include "fwctl/changes/import.h"

#define REASON "fwctl"

enum {
    INDEX_ATTEMPTS = 40,
    INDEX_RETRY_MICROSECONDS = 50000,
};

enum way {
    FORWARD,
    BACK,
    CHECK_BACK,
};

struct carrying {
    const struct kept *kept;
    struct cursor plan;
    enum way way;
    struct git_place place;
    struct git_state real;
    struct error *error;
    bool has_failed;
};

void import_add_step(struct buffer *steps, struct import_step step)
{
    buffer_printf(steps, "%s%c%s%c%s%c%s%c", step.folder, 0, step.name, 0, step.from, 0, step.to,
                  0);
}

void import_format_plan(struct buffer *plan, struct cursor steps, uint64_t offset,
                        struct cursor marks)
{
    if (steps.length + marks.length == 0)
        return;
    buffer_append_cursor(plan, steps);
    buffer_printf(plan, "%c%" PRIu64 "%c", 0, offset, 0);
    buffer_append_cursor(plan, marks);
}

static const char *take_string(struct cursor *plan)
{
    struct cursor field;

    return cursor_take_until(plan, '\0', &field) ? (const char *)field.data : "";
}

static bool take_step(struct cursor *plan, struct import_step *step)
{
    if (!(step->folder = take_string(plan))[0])
        return false;
    step->name = take_string(plan);
    step->from = take_string(plan);
    step->to = take_string(plan);
    return true;
}

bool import_list_refs(struct cursor plan, struct strings *refs)
{
    struct import_step step;
    char text[PATH_MAX];

    while (take_step(&plan, &step)) {
        if (git_name_is_entry(step.name) || strcmp(step.from, step.to) == 0)
            continue;
        snprintf(text, sizeof(text), "%s %s%s", step.name, git_value_id(step.to).text,
                 git_value_target(step.to));
        if (!strings_add(refs, text))
            return false;
    }
    return true;
}

static bool take_own_step(const struct carrying *carrying, struct cursor *plan, bool is_entry,
                          struct import_step *step)
{
    while (take_step(plan, step))
        if (strcmp(step->folder, carrying->place.repository->folder) == 0 &&
            git_name_is_entry(step->name) == is_entry)
            return true;
    return false;
}

static bool has_steps(const struct carrying *carrying, bool is_entry)
{
    struct cursor plan = carrying->plan;

    return take_own_step(carrying, &plan, is_entry, &(struct import_step){0});
}

/* The next step that has yet to be taken, turned the way that we go. */
static bool take_due_step(struct carrying *carrying, struct cursor *plan, bool is_entry,
                          struct import_step *step)
{
    while (!carrying->has_failed && take_own_step(carrying, plan, is_entry, step)) {
        const char *now = git_state_get(&carrying->real, step->name);

        if (carrying->way != FORWARD)
            *step = (struct import_step){step->folder, step->name, step->to, step->from};
        now = is_entry ? now : git_value_stored(now);
        if (strcmp(now, step->to) == 0)
            continue;
        if (strcmp(now, step->from) == 0 && carrying->way != CHECK_BACK)
            return true;
        if (strcmp(now, step->from) != 0 && carrying->way != BACK)
            carrying->has_failed = !error_set(
                carrying->error, "%s%s has changed %s", is_entry ? "what is staged for " : "",
                printable(cursor_from_string(step->name + is_entry)).text,
                carrying->way == FORWARD ? "meanwhile" : "since the apply");
    }
    return false;
}

static bool run(struct carrying *carrying, const char *const *arguments, const struct buffer *input,
                const struct strings *environment)
{
    struct git_call call = {.arguments = arguments,
                            .environment = environment ? (const char **)environment->items : NULL,
                            .must_finish = true};

    if (input && (input->failed || buffer_length(input) == 0))
        return !input->failed || error_no_memory(carrying->error);
    call.input = input ? buffer_view(input) : call.input;
    return git_ask(&carrying->place, &call, carrying->error);
}

static const char *describe_head(const char *value, struct git_id *id)
{
    const char *target = git_value_target(value);

    *id = git_value_id(value);
    return git_name_starts(target, "refs/heads/") ? target + strlen("refs/heads/") : id->text;
}

/* Git takes neither a symbolic ref, nor HEAD beside its branch, in a transaction. */
static bool move_alone(struct carrying *carrying, const struct import_step *step)
{
    const char *target = git_value_target(step->to);
    char reason[PATH_MAX] = REASON;
    struct git_id from, to;

    /* `git switch -` and `git status` read these words in the reflog. */
    if (strcmp(step->name, "HEAD") == 0)
        snprintf(reason, sizeof(reason), "checkout: moving from %s to %s",
                 describe_head(step->from, &from), describe_head(step->to, &to));
    if (target[0])
        return run(carrying, GIT_LIST("symbolic-ref", "-m", reason, step->name, target), NULL,
                   NULL);
    if (!step->to[0])
        return run(carrying, GIT_LIST("update-ref", "--no-deref", "-d", step->name), NULL, NULL);
    to = git_value_id(step->to);
    return run(carrying, GIT_LIST("update-ref", "-m", reason, "--no-deref", step->name, to.text),
               NULL, NULL);
}

static bool goes_alone(const struct import_step *step)
{
    return strcmp(step->name, "HEAD") == 0 || git_value_target(step->from)[0] ||
           git_value_target(step->to)[0];
}

static bool carry_refs(struct carrying *carrying)
{
    AUTO_BUFFER struct buffer commands = buffer_make(GIT_LISTING_MAX);
    struct cursor plan = carrying->plan;
    struct import_step step;

    git_state_free(&carrying->real);
    if (!git_read_refs(&carrying->place, &carrying->real, carrying->error))
        return false;
    /* An empty id stands for an absent ref. */
    while (take_due_step(carrying, &plan, false, &step))
        if (!goes_alone(&step))
            buffer_printf(&commands, "update %s %s %s\n", step.name, git_value_id(step.to).text,
                          git_value_id(step.from).text);
    if (carrying->has_failed ||
        !run(carrying, GIT_LIST("update-ref", "-m", REASON, "--no-deref", "--stdin"), &commands,
             NULL))
        return false;
    for (plan = carrying->plan; take_due_step(carrying, &plan, false, &step);)
        if (goes_alone(&step) && !move_alone(carrying, &step))
            return false;
    return true;
}

/* The workload's .gitattributes and scripts may be in place by now, so no filter may run. */
static bool build_environment(struct carrying *carrying, const char *draft,
                              struct strings *environment)
{
    AUTO_BUFFER struct buffer names = buffer_make(GIT_LISTING_MAX), text = buffer_make(INT32_MAX);
    struct git_call call = {
        .arguments = GIT_LIST("config", "-z", "--name-only", "--get-regexp", "^filter\\."),
        .output = &names,
        .may_say_no = true};
    struct cursor rest, field;
    size_t count = 1;

    if (!git_ask(&carrying->place, &call, carrying->error))
        return false;
    buffer_printf(&text, "GIT_CONFIG_KEY_0=sparse.expectFilesOutsideOfPatterns%c", 0);
    buffer_printf(&text, "GIT_CONFIG_VALUE_0=true%cGIT_INDEX_FILE=%s%c", 0, draft, 0);
    for (rest = buffer_view(&names); cursor_take_until(&rest, '\0', &field); count++)
        buffer_printf(&text, "GIT_CONFIG_KEY_%zu=%.*s%cGIT_CONFIG_VALUE_%zu=%c", count,
                      CURSOR_PRINT(field), 0, count, 0);
    buffer_printf(&text, "GIT_CONFIG_COUNT=%zu%c", count, 0);
    for (rest = buffer_view(&text); cursor_take_until(&rest, '\0', &field);)
        if (!strings_add_text(environment, field))
            return error_no_memory(carrying->error);
    return !text.failed || error_no_memory(carrying->error);
}

/* The mode 0 removes every stage of the path. */
static void format_entry(const struct import_step *step, struct buffer *entries)
{
    struct cursor stages = git_entry_stages(step->from), field;
    struct git_id id;

    if (git_entry_take_stage(&stages, &field, &id))
        buffer_printf(entries, "0 %s\t%s%c", id.text, step->name + 1, 0);
    stages = git_entry_stages(git_entry_flags(step->to) & ENTRY_INTENDED ? "" : step->to);
    while (cursor_take_until(&stages, ',', &field))
        buffer_printf(entries, "%.*s\t%s%c", CURSOR_PRINT(field), step->name + 1, 0);
}

static bool is_file_in(const char *folder, const char *name)
{
    char path[PATH_MAX];
    struct stat status;

    return folder && path_join(folder, name, path) && tree_stat(AT_FDCWD, path, &status) &&
           !S_ISDIR(status.st_mode);
}

static bool write_draft(struct carrying *carrying, const char *draft, const struct buffer *entries)
{
    const struct {
        unsigned flag;
        const char *const *arguments;
    } flags[] = {
        {ENTRY_INTENDED, GIT_LIST("--literal-pathspecs", "add", "--intent-to-add", "--force",
                                  "--sparse", "--pathspec-from-file=-", "--pathspec-file-nul")},
        {ENTRY_SKIPS_WORKTREE, GIT_LIST("update-index", "--skip-worktree", "-z", "--stdin")},
        {ENTRY_ASSUMED_UNCHANGED, GIT_LIST("update-index", "--assume-unchanged", "-z", "--stdin")},
    };
    CLEANUP(strings_free) struct strings environment = {0};
    struct import_step step;

    if (!build_environment(carrying, draft, &environment) ||
        !run(carrying, GIT_LIST("update-index", "-z", "--index-info"), entries, &environment))
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
        AUTO_BUFFER struct buffer paths = buffer_make(GIT_LISTING_MAX);

        for (struct cursor plan = carrying->plan; take_due_step(carrying, &plan, true, &step);)
            if (git_entry_flags(step.to) & flags[i].flag &&
                (flags[i].flag != ENTRY_INTENDED ||
                 is_file_in(carrying->place.repository->checkout, step.name + 1)))
                buffer_printf(&paths, "%s%c", step.name + 1, 0);
        if (!run(carrying, flags[i].arguments, &paths, &environment))
            return false;
    }
    return run(carrying,
               GIT_LIST("update-index", "-q", "--unmerged", "--ignore-submodules", "--refresh"),
               NULL, &environment);
}

static uint64_t stamp_index(int folder)
{
    struct stat status;

    return tree_stat(folder, "index", &status) ? kept_stamp(&status) : 0;
}

/* Git's lock is ours if it is a link to the draft, so one that a kill has left can be told. */
static void remove_draft(int folder, const char *draft)
{
    struct stat ours, lock;
    char name[PATH_MAX];

    if (tree_stat(folder, draft, &ours) && tree_stat(folder, "index.lock", &lock) &&
        stat_is_same_file(&ours, &lock))
        unlinkat(folder, "index.lock", 0);
    snprintf(name, sizeof(name), "%s.lock", draft);
    unlinkat(folder, name, 0);
    unlinkat(folder, draft, 0);
}

/* Git changes a draft, in several runs. That takes the index's place unless `*is_busy`. */
static bool try_index(struct carrying *carrying, int folder, const char *draft, bool *is_busy)
{
    AUTO_BUFFER struct buffer entries = buffer_make(GIT_LISTING_MAX);
    uint64_t stamp = stamp_index(folder);
    struct import_step step;

    git_state_free(&carrying->real);
    if (!git_read_index(&carrying->place, &carrying->real, carrying->error))
        return false;
    for (struct cursor plan = carrying->plan; take_due_step(carrying, &plan, true, &step);)
        format_entry(&step, &entries);
    if (carrying->has_failed)
        return false;
    if (!take_due_step(carrying, &(struct cursor){carrying->plan.data, carrying->plan.length}, true,
                       &step))
        return true;
    if (stamp &&
        !tree_copy_file(folder, "index", folder, path_name(draft), &(struct stat){0}, NULL))
        return error_errno(carrying->error, "cannot write %s", draft);
    if (!write_draft(carrying, draft, &entries))
        return false;
    if (linkat(folder, path_name(draft), folder, "index.lock", 0) < 0) {
        *is_busy = errno == EEXIST;
        return error_errno(carrying->error, "cannot make %s/index.lock", step.folder);
    }
    *is_busy = stamp_index(folder) != stamp;
    if (*is_busy)
        return error_set(carrying->error, "the index keeps changing");
    return renameat(folder, "index.lock", folder, "index") == 0 ||
           error_errno(carrying->error, "cannot replace the index");
}

static bool carry_index(struct carrying *carrying)
{
    const char *path = carrying->place.repository->folder;
    AUTO_CLOSE int folder = tree_locate(AT_FDCWD, path);
    bool is_done, is_busy;
    char draft[PATH_MAX];

    snprintf(draft, sizeof(draft), "%s/index.fwctl-%s", path, path_name(carrying->kept->path));
    remove_draft(folder, path_name(draft));
    for (int attempt = 1;; attempt++) {
        is_busy = false;
        is_done = try_index(carrying, folder, draft, &is_busy);
        remove_draft(folder, path_name(draft));
        if (!is_busy || attempt == INDEX_ATTEMPTS)
            return is_done;
        usleep(INDEX_RETRY_MICROSECONDS);
    }
}

static bool write_marks(const struct kept *kept, struct cursor plan, enum way way,
                        struct error *error)
{
    AUTO_BUFFER struct buffer text = buffer_make(INT32_MAX);
    char path[PATH_MAX];
    uint64_t offset;

    while (take_step(&plan, &(struct import_step){0}))
        continue;
    if (!cursor_to_number(cursor_from_string(take_string(&plan)), 10, INT32_MAX, &offset))
        return error_set(error, "the plan for git's refs in %s is damaged", kept->path);
    if (way == CHECK_BACK || cursor_at_end(&plan))
        return true;
    if (!path_join(kept->path, COMMITS_IMPORTED, path) ||
        (!tree_read(AT_FDCWD, path, &text) && errno != ENOENT))
        return error_errno(error, "cannot read %s", path);
    /* Going back must work on a full disk. */
    if (way == BACK)
        return buffer_length(&text) <= offset || truncate(path, (off_t)offset) == 0 ||
               error_errno(error, "cannot write %s", path);
    buffer_truncate(&text, MIN(offset, buffer_length(&text)));
    buffer_append_cursor(&text, plan);
    return text.failed ? error_no_memory(error)
                       : file_replace(path, buffer_view(&text), 0600, error);
}

static bool carry(const struct kept *kept, struct cursor plan, enum way way, struct error *error)
{
    AUTO_FREE struct git_repository *all = NULL;
    struct git git;

    if (cursor_at_end(&plan))
        return true;
    if (!(all = git_repositories(kept)))
        return error_no_memory(error);
    for (const struct git_repository *repository = all; repository->folder; repository++) {
        struct carrying carrying = {.kept = kept,
                                    .plan = plan,
                                    .way = way,
                                    .place = {&git, repository, PLACE_REAL, NULL},
                                    .error = error};
        bool has_refs = has_steps(&carrying, false), has_entries = has_steps(&carrying, true);
        bool is_done = !(has_refs || has_entries) ||
                       (git_find(&git, kept, error) && (!has_refs || carry_refs(&carrying)) &&
                        (!has_entries || carry_index(&carrying)));

        git_state_free(&carrying.real);
        if (!is_done)
            return error_wrap(error, "%s",
                              printable(cursor_from_string(git_repository_name(repository))).text);
    }
    return write_marks(kept, plan, way, error);
}

bool import_forward(const struct kept *kept, struct cursor plan, struct error *error)
{
    return carry(kept, plan, FORWARD, error);
}

bool import_back(const struct kept *kept, struct cursor plan, struct error *error)
{
    return carry(kept, plan, BACK, error);
}

bool import_check_back(const struct kept *kept, struct cursor plan, struct error *error)
{
    return carry(kept, plan, CHECK_BACK, error);
}
