#include "fwctl/changes/listing.h"

#include <inttypes.h>

#include "base/base64.h"
#include "base/json.h"
#include "base/quote.h"
#include "fwctl/changes/select.h"
#include "fwctl/say.h"
#include "launcher/changes/protected.h"

enum {
    LINE_BYTES_MAX = 1 << 20,
    EXECUTE = S_IXUSR | S_IXGRP | S_IXOTH,
};

static void append_relative(struct buffer *out, const char *folder, const char *path)
{
    char common[PATH_MAX], parent[PATH_MAX];

    snprintf(common, sizeof(common), "%s", folder);
    while (!path_is_within(path, common)) {
        buffer_append_string(out, "../");
        path_parent(common, parent);
        memcpy(common, parent, strlen(parent) + 1);
    }
    path += strlen(common);
    buffer_append_string(out, path[0] ? path + (path[0] == '/') : ".");
}

static bool is_word_byte(uint8_t byte)
{
    return byte > ' ' && byte <= '~' && byte != '"' && byte != '\\';
}

/* See core.quotePath in git-config(1). */
static void append_quoted(struct buffer *out, struct cursor text)
{
    uint32_t character;
    uint8_t byte;

    if (cursor_all(text, is_word_byte)) {
        buffer_append_cursor(out, text);
        return;
    }
    buffer_append_u8(out, '"');
    for (struct cursor rest = text; !cursor_at_end(&text); rest = text) {
        if (cursor_take_utf8(&rest, &character) && !say_is_unsafe(character)) {
            if (character == '"' || character == '\\')
                buffer_append_u8(out, '\\');
            buffer_append_cursor(out, cursor_take_up_to(&text, text.length - rest.length));
        } else if (cursor_take_u8(&text, &byte)) {
            buffer_printf(out, byte == '\n' ? "\\n" : byte == '\t' ? "\\t" : "\\%03o", byte);
        }
    }
    buffer_append_u8(out, '"');
}

void listing_append_path(struct buffer *out, const char *prefix, const char *folder,
                         const char *path)
{
    AUTO_BUFFER struct buffer name = buffer_make(LINE_BYTES_MAX);

    buffer_append_string(&name, prefix);
    append_relative(&name, folder, path);
    append_quoted(out, buffer_view(&name));
    out->failed |= name.failed;
}

bool listing_shows(const struct listing *listing, const struct change *change)
{
    return select_covers(listing->paths, change->path) &&
           (change->protected_by || select_takes(listing->waiting, listing->paths, change));
}

bool listing_is_lfs_object(const struct kept *kept, const struct change *change)
{
    const char *repository = paths_find(&kept->repositories, change->path);

    return repository && path_is_within(change->path + strlen(repository), "/lfs/objects");
}

static const char *kind_of(const struct change *change)
{
    return !change->old_mode ? "added" : change->new_mode ? "modified" : "deleted";
}

static const char *type_of(mode_t mode)
{
    return S_ISDIR(mode) ? "folder" : S_ISLNK(mode) ? "link" : "file";
}

/* What will run it, or NULL. */
static const char *runner_of(const struct change *change)
{
    const char *tool = protected_runner(path_name(change->path));
    mode_t before = S_ISREG(change->old_mode) ? change->old_mode : 0;

    if (!change->new_mode || S_ISDIR(change->new_mode))
        return NULL;
    if (!tool && S_ISREG(change->new_mode) && change->new_mode & ~before & EXECUTE)
        return "executable";
    return tool;
}

/* A patch has only the owner's execute bit, and `git apply` takes the others from the umask. */
static bool has_odd_mode(const struct change *change, mode_t mask)
{
    mode_t before = change->old_mode, after = change->new_mode;
    mode_t usual = (S_ISDIR(after) || after & S_IXUSR ? ACCESSPERMS : DEFFILEMODE) & ~mask;

    if (!after || S_ISLNK(after) || after == before)
        return false;
    return (after & ACCESSPERMS) != usual || ((before & S_IFMT) == (after & S_IFMT) &&
                                              (S_ISDIR(after) || !((before ^ after) & S_IXUSR)));
}

/* Zeroed has none. */
struct marks {
    char text[512];
};

static PRINTF(2, 3) void mark(struct marks *marks, const char *format, ...)
{
    size_t length = strlen(marks->text);
    char text[128];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    snprintf(marks->text + length, sizeof(marks->text) - length, "%s%s", length ? "; " : "", text);
}

static struct marks warnings_of(const struct change *change)
{
    const char *runner = runner_of(change);
    struct marks marks = {0};

    if (change->protected_by)
        mark(&marks, "protected: %s", change->protected_by);
    if (runner)
        mark(&marks, "will run: %s", runner);
    if (change->is_conflict)
        mark(&marks, "conflict: also changed outside");
    return marks;
}

/* Lines are built in `text`, which is written and emptied at the end of each. */
struct lines {
    const struct listing *listing;
    const char *prefix;
    struct buffer text;
};

static void lines_free(struct lines *lines)
{
    buffer_free(&lines->text);
}

static struct lines lines_make(const struct listing *listing, bool is_comment)
{
    return (struct lines){listing, is_comment ? "# " : "", buffer_make(LINE_BYTES_MAX)};
}

static void begin_line(struct lines *lines, const char *kind, const char *path)
{
    buffer_printf(&lines->text, "%s%-9s", lines->prefix, kind);
    if (path)
        listing_append_path(&lines->text, "", lines->listing->waiting->kept.workspace, path);
}

static void end_line(struct lines *lines, const char *remark)
{
    if (remark[0])
        buffer_printf(&lines->text, "  (%s)", remark);
    fprintf(lines->listing->out, "%s\n", buffer_string(&lines->text));
    buffer_consume(&lines->text, buffer_length(&lines->text));
}

static void write_texts(struct lines *lines, const char *kind, const struct strings *texts)
{
    for (size_t i = 0; i < texts->count; i++) {
        begin_line(lines, kind, NULL);
        say_append_safely(&lines->text, cursor_from_string(texts->items[i]));
        end_line(lines, "");
    }
}

static void write_commits(struct lines *lines)
{
    const struct commits *commits = &lines->listing->waiting->commits;

    write_texts(lines, "commit", &commits->lines);
    if (commits->count > commits->lines.count) {
        begin_line(lines, "commit", NULL);
        buffer_printf(&lines->text, "and %zu more", commits->count - commits->lines.count);
        end_line(lines, "");
    }
    for (const struct commit_ref *ref = commits->refs; ref < commits->refs + commits->ref_count;
         ref++) {
        begin_line(lines, "ref", NULL);
        append_quoted(&lines->text, cursor_from_string(ref->name));
        buffer_printf(&lines->text, " %.12s -> %.12s in ", ref->old[0] ? ref->old : "none",
                      ref->new[0] ? ref->new : "none");
        listing_append_path(&lines->text, "", lines->listing->waiting->kept.workspace,
                            ref->repository);
        end_line(lines, "");
    }
    if (commits->staged > 0 && commits->count == 0) {
        begin_line(lines, "index", NULL);
        buffer_printf(&lines->text, "%zu path%s changed", commits->staged,
                      commits->staged == 1 ? "" : "s");
        end_line(lines, "");
    }
    write_texts(lines, "note", &commits->notes);
}

static void write_change(struct lines *lines, const struct change *change, mode_t mask)
{
    const struct changes *changes = &lines->listing->waiting->changes;
    mode_t before = change->old_mode, after = change->new_mode;
    bool is_retyped = before && after && (before & S_IFMT) != (after & S_IFMT);
    bool is_folder = !is_retyped && S_ISDIR(after ?: before), is_odd = has_odd_mode(change, mask);
    struct marks marks = warnings_of(change);

    /* The files in a folder stand for it. */
    if (is_folder && !(before && after) &&
        changes_is_leaf(changes, (size_t)(change - changes->items)))
        mark(&marks, "empty folder");
    else if (is_folder && !is_odd && !change->is_conflict)
        return;
    if (is_retyped)
        mark(&marks, "%s to %s", type_of(before), type_of(after));
    if (is_odd)
        mark(&marks, "mode %04o", after & ACCESSPERMS);
    if (listing_is_lfs_object(&lines->listing->waiting->kept, change))
        mark(&marks, "LFS object");
    if (lines->prefix[0] && !marks.text[0])
        return;
    begin_line(lines, kind_of(change), change->path);
    end_line(lines, marks.text);
}

static void write_ignored(struct lines *lines)
{
    const struct waiting *waiting = lines->listing->waiting;
    char folder[PATH_MAX] = "", remark[64];
    size_t count = 0;

    for (size_t i = 0; i <= waiting->changes.count; i++) {
        const struct change *change =
            i < waiting->changes.count ? &waiting->changes.items[i] : NULL;

        if (change &&
            (!select_covers(lines->listing->paths, change->path) ||
             listing_shows(lines->listing, change) || !changes_is_leaf(&waiting->changes, i)))
            continue;
        if (count > 0 && (!change || !path_is_within(change->path, folder))) {
            snprintf(remark, sizeof(remark), "%zu change%s", count, count == 1 ? "" : "s");
            begin_line(lines, "ignored", folder);
            end_line(lines, remark);
            count = 0;
        }
        if (change && count++ == 0)
            snprintf(folder, sizeof(folder), "%.*s",
                     (int)select_ignored_length(waiting, change->path), change->path);
    }
}

bool listing_write(const struct listing *listing, bool is_comment, struct error *error)
{
    CLEANUP(lines_free) struct lines lines = lines_make(listing, is_comment);
    const struct changes *changes = &listing->waiting->changes;
    mode_t mask = umask(0);

    umask(mask);
    if (listing->waiting->kept.is_live) {
        begin_line(&lines, "note", NULL);
        buffer_append_string(&lines.text, "the sandbox is still running");
        end_line(&lines, "");
    }
    write_commits(&lines);
    for (size_t i = 0; i < changes->count; i++)
        if (listing_shows(listing, &changes->items[i]))
            write_change(&lines, &changes->items[i], mask);
    write_ignored(&lines);
    for (size_t i = 0; i < changes->left_out.count; i++) {
        if (!select_covers(listing->paths, changes->left_out.items[i]))
            continue;
        begin_line(&lines, "left out", changes->left_out.items[i]);
        end_line(&lines, "a FIFO, socket or huge sparse file, or paths too long");
    }
    return !lines.text.failed || error_no_memory(error);
}

bool listing_write_warning(const struct listing *listing, const struct change *change,
                           struct error *error)
{
    CLEANUP(lines_free) struct lines lines = lines_make(listing, true);
    struct marks marks = warnings_of(change);

    if (marks.text[0]) {
        begin_line(&lines, kind_of(change), change->path);
        end_line(&lines, marks.text);
    }
    return !lines.text.failed || error_no_memory(error);
}

bool listing_write_left_out(const struct listing *listing, const char *path, const char *reason,
                            struct error *error)
{
    CLEANUP(lines_free) struct lines lines = lines_make(listing, true);

    begin_line(&lines, "left out", path);
    end_line(&lines, reason);
    return !lines.text.failed || error_no_memory(error);
}

static void add_optional(struct buffer *json, const char *key, const char *text)
{
    if (text && text[0])
        json_add_string(json, key, text);
    else
        json_add_raw(json, key, cursor_from_string("null"));
}

static void add_mode(struct buffer *json, const char *key, mode_t mode)
{
    char text[16];

    snprintf(text, sizeof(text), "%06o", mode);
    add_optional(json, key, mode ? text : NULL);
}

/* JSON has no way to spell a name that is not UTF-8, so that is given in base64 too. */
static void add_path(struct buffer *json, const char *key, const char *workspace, const char *path)
{
    AUTO_BUFFER struct buffer name = buffer_make(LINE_BYTES_MAX), coded = name;
    char coded_key[32];

    append_relative(&name, workspace, path);
    json_add_text(json, key, buffer_view(&name));
    if (!text_is_utf8(buffer_view(&name))) {
        snprintf(coded_key, sizeof(coded_key), "%s_base64", key);
        base64_encode(buffer_view(&name), BASE64_STANDARD, &coded);
        json_add_text(json, coded_key, buffer_view(&coded));
    }
    json->failed |= name.failed || coded.failed;
}

/* Keeps the last byte, from which base/json.h tells whether a comma is due. */
static void flush_json(struct buffer *json, FILE *out)
{
    AUTO_BUFFER struct buffer safe = buffer_make(INT32_MAX);
    struct cursor text = buffer_view(json);

    if (json->failed)
        return;
    text.length--;
    say_append_safely(&safe, text);
    fputs(buffer_string(&safe), out);
    buffer_consume(json, text.length);
    json->failed = safe.failed;
}

static void add_change(struct buffer *json, const char *workspace, const struct change *change)
{
    json_open_object(json, NULL);
    add_path(json, "path", workspace, change->path);
    json_add_string(json, "change", kind_of(change));
    add_mode(json, "old_mode", change->old_mode);
    add_mode(json, "new_mode", change->new_mode);
    add_optional(json, "protected", change->protected_by);
    add_optional(json, "runs", runner_of(change));
    json_add_bool(json, "ignored", change->is_ignored);
    json_add_bool(json, "conflict", change->is_conflict);
    json_close_object(json);
}

static void add_commits(struct buffer *json, const struct waiting *waiting, FILE *out)
{
    const struct commits *commits = &waiting->commits;

    json_add_number(json, "commit_count", commits->count);
    json_open_array(json, "commits");
    for (size_t i = 0; i < commits->lines.count; i++) {
        struct cursor subject = cursor_from_string(commits->lines.items[i]), id = subject;

        cursor_take_field(&subject, ' ', &id);
        json_open_object(json, NULL);
        json_add_text(json, "id", id);
        json_add_text(json, "subject", subject);
        json_close_object(json);
    }
    json_close_array(json);
    json_open_array(json, "refs");
    for (size_t i = 0; i < commits->ref_count; i++) {
        json_open_object(json, NULL);
        add_path(json, "repository", waiting->kept.workspace, commits->refs[i].repository);
        json_add_string(json, "name", commits->refs[i].name);
        add_optional(json, "old", commits->refs[i].old);
        add_optional(json, "new", commits->refs[i].new);
        json_close_object(json);
        flush_json(json, out);
    }
    json_close_array(json);
    json_add_number(json, "staged", commits->staged);
    json_add_strings(json, "notes", &commits->notes);
}

bool listing_write_json(const struct listing *listing, struct error *error)
{
    AUTO_BUFFER struct buffer json = buffer_make(INT32_MAX);
    const struct changes *changes = &listing->waiting->changes;
    const struct kept *kept = &listing->waiting->kept;

    json_open_object(&json, NULL);
    json_add_string(&json, "id", kept->id);
    add_optional(&json, "name", kept->name);
    json_add_string(&json, "workspace", kept->workspace);
    json_add_string(&json, "mode", kept->is_review ? "review" : "write");
    json_add_bool(&json, "live", kept->is_live);
    json_add_string(&json, "changes_hash", waiting_hash(listing->waiting).text);
    json_open_array(&json, "changes");
    for (size_t i = 0; i < changes->count; i++) {
        if (select_covers(listing->paths, changes->items[i].path))
            add_change(&json, kept->workspace, &changes->items[i]);
        flush_json(&json, listing->out);
    }
    json_close_array(&json);
    json_open_array(&json, "left_out");
    for (size_t i = 0; i < changes->left_out.count; i++) {
        if (!select_covers(listing->paths, changes->left_out.items[i]))
            continue;
        json_open_object(&json, NULL);
        add_path(&json, "path", kept->workspace, changes->left_out.items[i]);
        json_close_object(&json);
        flush_json(&json, listing->out);
    }
    json_close_array(&json);
    add_commits(&json, listing->waiting, listing->out);
    json_close_object(&json);
    buffer_append_u8(&json, '\n');
    flush_json(&json, listing->out);
    fputc('\n', listing->out);
    return !json.failed || error_no_memory(error);
}
