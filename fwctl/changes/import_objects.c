/*
 * The confined git writes a pack, and that is all that git outside reads of the copy. It is given
 * to index-pack, since not every git checks the objects of a bundle that it fetches.
 */
#include "fwctl/changes/import_objects.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"

#define INCOMING "incoming" /* in the kept folder */

enum {
    SHALLOW_MAX = 1 << 20
};

/* Adds a line of `mark` and the id for each of `ids` whose type is `type`, or with NULL is any. */
static bool select_objects(const struct git_place *place, struct cursor ids, const char *type,
                           const char *mark, struct buffer *lines, struct error *error)
{
    AUTO_BUFFER struct buffer names = buffer_make(GIT_LISTING_MAX);
    AUTO_BUFFER struct buffer answers = buffer_make(GIT_LISTING_MAX);
    struct git_call call = {
        .arguments = GIT_LIST("cat-file", "--buffer", "--batch-check=%(objectname) %(objecttype)"),
        .output = &answers};
    struct cursor rest, line, id;

    while (cursor_take_field(&ids, '\n', &id))
        if (git_is_id(id))
            buffer_printf(&names, "%.*s\n", CURSOR_PRINT(id));
    call.input = buffer_view(&names);
    if (call.input.length > 0 && !git_ask(place, &call, error))
        return false;
    for (rest = buffer_view(&answers); cursor_take_until(&rest, '\n', &line);)
        if (cursor_take_until(&line, ' ', &id) && git_is_id(id) &&
            (type ? cursor_equals(line, type) : !cursor_equals(line, "missing")))
            buffer_printf(lines, "%s%.*s\n", mark, CURSOR_PRINT(id));
    return (!names.failed && !lines->failed) || error_no_memory(error);
}

static bool check_connected(const struct git_place *real, struct cursor ids, struct error *error)
{
    struct git_call call = {.arguments = GIT_LIST("rev-list", "--objects", "--quiet", "--stdin",
                                                  "--missing=allow-promisor", "--not", "--all"),
                            .input = ids};

    return git_ask(real, &call, error);
}

/* The pack is checked where it is, so one that is refused leaves nothing in the repository. */
static bool transfer(const struct git_place *real, struct cursor revisions, struct error *error)
{
    const struct kept *kept = real->confined->kept;
    struct git_place copy = {real->git, real->repository, PLACE_COPY, real->confined};
    AUTO_CLOSE int pack = -1;
    char path[PATH_MAX];

    if (!path_join(kept->path, INCOMING "/objects.pack", path) ||
        mkdirat(kept->folder, INCOMING, 0700) < 0 ||
        (pack = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600)) < 0)
        return error_errno(error, "cannot write to %s/" INCOMING, kept->path);
    return git_ask(&copy,
                   &(struct git_call){.arguments =
                                          GIT_LIST("pack-objects", "--revs", "--stdout", "--quiet",
                                                   "--delta-base-offset", "--no-use-bitmap-index",
                                                   "--missing=allow-promisor"),
                                      .input = revisions,
                                      .output_fd = pack},
                   error) &&
           git_ask(real,
                   &(struct git_call){.arguments = GIT_LIST("index-pack", "--fsck-objects", path)},
                   error) &&
           (lseek(pack, 0, SEEK_SET) == 0 || error_errno(error, "cannot read %s", path)) &&
           git_ask(real,
                   &(struct git_call){.arguments = GIT_LIST("index-pack", "--stdin"),
                                      .input_fd = pack,
                                      .must_finish = true},
                   error);
}

static bool has_line(struct cursor text, struct cursor wanted)
{
    return text.length > 0 && memmem(text.data, text.length, wanted.data, wanted.length);
}

/* Adds each line of `text` that `other` lacks. */
static void subtract(struct cursor text, struct cursor other, struct buffer *lines)
{
    struct cursor line;

    while (cursor_take_until(&text, '\n', &line))
        if (git_is_id(line) && !has_line(other, line))
            buffer_printf(lines, "%.*s\n", CURSOR_PRINT(line));
}

/* `ids` are in the copy's boundary and were not here before, so no history of the user's is cut. */
static bool extend_boundary(const struct git_place *real, const char *path, struct cursor ids,
                            struct error *error)
{
    AUTO_BUFFER struct buffer text = buffer_make(2 * SHALLOW_MAX);

    if (!tree_read(AT_FDCWD, path, &text) && errno != ENOENT)
        return error_errno(error, "cannot read %s", path);
    return select_objects(real, ids, "commit", "", &text, error) &&
           file_replace(path, buffer_view(&text), 0644, error);
}

static bool fetch(const struct git_place *real, const struct wanted_objects *wanted,
                  struct strings *lines, struct error *error)
{
    const struct kept *kept = real->confined->kept;
    struct git_place copy = {real->git, real->repository, PLACE_COPY, real->confined};
    AUTO_BUFFER struct buffer ours = buffer_make(SHALLOW_MAX), theirs = buffer_make(SHALLOW_MAX);
    AUTO_BUFFER struct buffer had = buffer_make(SHALLOW_MAX), added = buffer_make(SHALLOW_MAX);
    AUTO_BUFFER struct buffer revisions = buffer_make(GIT_LISTING_MAX);
    struct cursor ids = buffer_view(&wanted->ids);
    char shallow[PATH_MAX];
    bool is_done;

    if (path_join(real->repository->common, "shallow", shallow)) {
        tree_read(AT_FDCWD, shallow, &ours);
        tree_read(kept->tree, kept_inside(shallow), &theirs);
    }
    /* Git inside must not count on what lies beyond the real boundary, or on what it has pruned. */
    if (!select_objects(real, buffer_view(&theirs), NULL, "", &had, error) ||
        !select_objects(&copy, buffer_view(&ours), "commit", "--shallow ", &revisions, error) ||
        !select_objects(&copy, buffer_view(&wanted->known), NULL, "^", &revisions, error))
        return false;
    subtract(buffer_view(&theirs), buffer_view(&had), &added);
    buffer_append_cursor(&revisions, ids);
    is_done = (!revisions.failed || error_no_memory(error)) &&
              tree_remove(kept->folder, INCOMING, NULL, error) &&
              transfer(real, buffer_view(&revisions), error);
    tree_remove(kept->folder, INCOMING, NULL, &(struct error){0});
    if (!is_done || check_connected(real, ids, error))
        return is_done;
    return buffer_length(&added) > 0 &&
           extend_boundary(real, shallow, buffer_view(&added), error) &&
           git_add_line(lines, error, "%s takes the shallow boundary of what the sandbox fetched",
                        git_repository_name(real->repository)) &&
           check_connected(real, ids, error);
}

void import_want_objects(const struct git_item *item, struct wanted_objects *wanted)
{
    struct cursor stages = git_entry_stages(item->value), mode;
    struct git_id id = git_value_id(item->value);

    if (!git_name_is_entry(item->name) && id.text[0]) {
        buffer_printf(&wanted->ids, "%s\n", id.text);
        if (strcmp(item->name, "HEAD") == 0 || git_name_starts(item->name, "refs/heads/"))
            buffer_printf(&wanted->commits, "%s\n", id.text);
    }
    /* A partial clone need not have what its sparse checkout skips. */
    if (git_name_is_entry(item->name) &&
        !(git_entry_flags(item->value) & (ENTRY_SKIPS_WORKTREE | ENTRY_INTENDED)))
        while (git_entry_take_stage(&stages, &mode, &id))
            if (!cursor_equals(mode, "160000"))
                buffer_printf(&wanted->ids, "%s\n", id.text);
}

bool import_objects(const struct git_place *real, const struct wanted_objects *wanted,
                    struct strings *lines, struct error *error)
{
    AUTO_BUFFER struct buffer commits = buffer_make(GIT_LISTING_MAX);

    if (wanted->ids.failed || wanted->commits.failed || wanted->known.failed)
        return error_no_memory(error);
    if (buffer_length(&wanted->ids) == 0)
        return true;
    if ((!check_connected(real, buffer_view(&wanted->ids), error) &&
         !fetch(real, wanted, lines, error)) ||
        !select_objects(real, buffer_view(&wanted->commits), "commit", "", &commits, error))
        return false;
    return cursor_same(buffer_view(&commits), buffer_view(&wanted->commits)) ||
           error_set(error, "HEAD or a branch is not a commit");
}
