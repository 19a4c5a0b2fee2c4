/*
 * A three-way merge of git's configuration. The lines of all three files are sorted together, which
 * groups them into sections and settings. Each setting that the workload changed is then taken or
 * not, and the real file is written out with the taken ones in the places where git puts them.
 */
#include <stdio.h>
#include <strings.h>

#include "base/list.h"
#include "launcher/changes/harmless.h"
#include "launcher/changes/harmless_keys.h"

enum side {
    BASE,
    COPY,
    REAL,
    SIDES
};

struct line {
    enum gitconfig_item item;
    enum side side;
    struct cursor text;
    char *owned;                     /* a header's name or a setting's value; NULL if that is odd */
    const char *header;              /* "branch.main.", or "" for a comment */
    struct cursor key;               /* as it is spelt; none for a header, and all of a comment */
    const struct harmless_key *rule; /* NULL unless it is harmless */
    struct setting *setting;
    size_t index;      /* among the values of that setting on this side */
    struct line *next; /* in the copy, the section's next line */
};

/* All the values of one key. */
struct setting {
    struct section *section;
    struct line **lines[SIDES];
    size_t count[SIDES];
    bool is_taken; /* the result has the copy's values */
};

/* All the sections of one name. */
struct section {
    const char *header;
    struct setting *headers; /* the header lines, as a setting with no key */
    struct setting *settings, *end;
    struct line *first_in_copy, *last_in_real;
    struct section *old_name, *new_name; /* where one took the other's place in the copy */
    bool has_url;                        /* a remote that the result defines */
    bool is_written;
};

struct merge {
    struct line *lines[SIDES];
    size_t count[SIDES];
    struct line **sorted;
    struct setting *settings;
    struct section *sections;
    size_t setting_count, section_count;
    bool is_main;      /* the real file is a `config`, and no config.worktree */
    bool has_includes; /* so it may have remotes that we cannot see */
    bool failed;
};

static void merge_free(struct merge *merge)
{
    for (enum side side = BASE; side < SIDES; side++) {
        for (size_t i = 0; i < merge->count[side]; i++)
            free(merge->lines[side][i].owned);
        free(merge->lines[side]);
    }
    free(merge->sorted);
    free(merge->settings);
    free(merge->sections);
}

/* False if git would refuse the file, or it is past our bounds. */
static bool read_side(struct merge *merge, enum side side, struct cursor text)
{
    struct gitconfig config = gitconfig_make(text);
    enum gitconfig_item item;
    const char *header = NULL;

    while ((item = gitconfig_next_item(&config)) != GITCONFIG_END) {
        struct line *line = ARRAY_PUSH(merge->lines[side], merge->count[side]);

        merge->failed |= !line;
        if (!line || item == GITCONFIG_INVALID || merge->count[side] > HARMLESS_ITEMS_MAX ||
            config.header_length > HARMLESS_HEADER_MAX || cursor_contains(config.text, '\0'))
            return false;
        *line = (struct line){item, side, config.text, .key = cursor_trim(config.text)};
        if (item == GITCONFIG_HEADER) {
            header = line->owned = strndup(config.name, config.header_length);
            merge->failed |= !header;
            line->key.length = 0;
        } else if (item != GITCONFIG_COMMENT) {
            line->key = cursor_take_up_to(&line->key, config.key.length);
            merge->is_main |= side == REAL && gitconfig_is(&config, "core.repositoryformatversion");
            merge->has_includes |= side == REAL && gitconfig_is(&config, "include*.path");
        }
        if (item == GITCONFIG_SETTING && !config.is_cut && !config.is_ambiguous) {
            line->owned = strdup(config.value);
            merge->failed |= !line->owned;
            line->rule = harmless_key_find(&config);
        }
        line->header = item == GITCONFIG_COMMENT ? "" : header;
        if (!line->header || merge->failed)
            return false;
    }
    return true;
}

static int compare_names(const struct line *a, const struct line *b)
{
    int order = a->header == b->header ? 0 : strcmp(a->header, b->header);

    if (order != 0)
        return order;
    if (a->key.length != b->key.length)
        return a->key.length < b->key.length ? -1 : 1;
    return strncasecmp((const char *)a->key.data, (const char *)b->key.data, a->key.length);
}

static int compare_lines(const void *one, const void *other)
{
    const struct line *a = *(struct line *const *)one, *b = *(struct line *const *)other;
    int order = compare_names(a, b);

    if (order != 0)
        return order;
    return a->side != b->side ? (int)a->side - (int)b->side : (a > b) - (a < b);
}

static bool group_lines(struct merge *merge)
{
    size_t total = merge->count[BASE] + merge->count[COPY] + merge->count[REAL], count = 0;
    struct section *section = NULL;
    struct setting *setting = NULL;

    merge->sorted = calloc(total + 1, sizeof(struct line *));
    merge->settings = calloc(total + 1, sizeof(*merge->settings));
    merge->sections = calloc(total + 1, sizeof(*merge->sections));
    merge->failed = !merge->sorted || !merge->settings || !merge->sections;
    if (merge->failed)
        return false;
    for (enum side side = BASE; side < SIDES; side++)
        for (size_t i = 0; i < merge->count[side]; i++)
            merge->sorted[count++] = &merge->lines[side][i];
    qsort(merge->sorted, count, sizeof(struct line *), compare_lines);
    for (size_t i = 0; i < count; i++) {
        struct line *line = merge->sorted[i];

        if (!setting || compare_names(merge->sorted[i - 1], line) != 0)
            setting = &merge->settings[merge->setting_count++];
        if (!section || strcmp(section->header, line->header) != 0) {
            section = &merge->sections[merge->section_count++];
            *section = (struct section){line->header, .headers = setting, .settings = setting + 1};
        }
        section->end = setting + 1;
        setting->section = section;
        line->setting = setting;
        line->index = setting->count[line->side]++;
        if (line->index == 0)
            setting->lines[line->side] = &merge->sorted[i];
    }
    for (size_t i = 0; i < merge->count[REAL]; i++)
        merge->lines[REAL][i].setting->section->last_in_real = &merge->lines[REAL][i];
    for (size_t i = merge->count[COPY]; i-- > 0;) {
        struct line *line = &merge->lines[COPY][i];

        line->next = line->setting->section->first_in_copy;
        line->setting->section->first_in_copy = line;
    }
    return true;
}

static bool is_in(const struct section *section, enum side side)
{
    return section->headers->count[side] > 0;
}

/* Git renames a section where it stands, so a new one in the place of a lost one is its new name.
 */
static void find_renames(struct merge *merge)
{
    for (size_t b = 0, c = 0; b < merge->count[BASE] && c < merge->count[COPY];) {
        const struct line *base = &merge->lines[BASE][b], *copy = &merge->lines[COPY][c];
        struct section *old = base->setting->section, *new = copy->setting->section;

        if (copy->item != GITCONFIG_HEADER) {
            c++;
        } else if (base->item != GITCONFIG_HEADER) {
            b++;
        } else if (is_in(old, COPY)) {
            b += is_in(new, BASE);
            c++;
        } else {
            b++;
            if (!is_in(new, BASE) && !new->old_name && !old->new_name &&
                strncmp(old->header, new->header, strcspn(old->header, ".") + 1) == 0) {
                old->new_name = new;
                new->old_name = old;
                c++;
            }
        }
    }
}

static bool same_value(const struct line *a, const struct line *b)
{
    if (a->owned && b->owned)
        return strcmp(a->owned, b->owned) == 0;
    return !a->owned && !b->owned && cursor_same(cursor_trim(a->text), cursor_trim(b->text));
}

static bool same_values(const struct setting *a, enum side one, const struct setting *b,
                        enum side other)
{
    if (a->count[one] != b->count[other])
        return false;
    for (size_t i = 0; i < a->count[one]; i++)
        if (!same_value(a->lines[one][i], b->lines[other][i]))
            return false;
    return true;
}

static bool is_changed(const struct setting *setting)
{
    return !same_values(setting, BASE, setting, COPY);
}

static enum side result_side(const struct setting *setting)
{
    return setting->is_taken ? COPY : REAL;
}

static bool has_settings(const struct section *section, enum side side)
{
    for (const struct setting *setting = section->settings; setting < section->end; setting++)
        if (setting->count[side] > 0)
            return true;
    return false;
}

static bool is_emptied(const struct section *section)
{
    for (const struct setting *setting = section->settings; setting < section->end; setting++)
        if (setting->count[result_side(setting)] > 0)
            return false;
    return true;
}

static void take_none(struct section *section)
{
    for (struct setting *setting = section->settings; setting < section->end; setting++)
        setting->is_taken = false;
}

static struct setting *find_setting(const struct section *section, const char *key, enum side side)
{
    for (struct setting *setting = section->settings; setting < section->end; setting++)
        if (setting->count[side] > 0 && cursor_equals_caseless(setting->lines[side][0]->key, key))
            return setting;
    return NULL;
}

static bool is_remote(const struct section *section, struct cursor *name)
{
    *name = cursor_from_string(section->header);
    return cursor_skip_prefix(name, "remote.") && cursor_skip_suffix(name, ".");
}

static int compare_header(const void *header, const void *section)
{
    return strcmp(header, ((const struct section *)section)->header);
}

static struct section *find_remote(const struct merge *merge, const char *name)
{
    char header[HARMLESS_HEADER_MAX + 1];

    if (!name || snprintf(header, sizeof(header), "remote.%s.", name) >= (int)sizeof(header))
        return NULL;
    return bsearch(header, merge->sections, merge->section_count, sizeof(*merge->sections),
                   compare_header);
}

/* The flags of a change that only the workload made, between harmless values; otherwise 0. */
static unsigned judge(const struct merge *merge, const struct setting *setting)
{
    unsigned flags = 0;

    if (!is_changed(setting) || !same_values(setting, BASE, setting, REAL))
        return 0;
    for (enum side side = BASE; side <= COPY; side++)
        for (size_t i = 0; i < setting->count[side]; i++) {
            if (!setting->lines[side][i]->rule)
                return 0;
            flags = setting->lines[side][i]->rule->flags;
        }
    if (setting->count[BASE] > 0 && flags & (setting->count[COPY] > 0 ? KEY_FIXED : KEY_STAYS))
        return 0;
    return flags & (merge->is_main ? KEY_USER : KEY_WORKTREE) ? flags : 0;
}

/* Whether this is a setting of a remote of the user's, which has only been renamed. */
static bool is_inherited(const struct setting *setting)
{
    const struct section *old = setting->section->old_name;
    const struct setting *former;

    if (!old || setting->count[COPY] == 0)
        return false;
    former = find_setting(old, strrchr(setting->lines[COPY][0]->rule->name, '.') + 1, REAL);
    return former && former->is_taken && same_values(former, REAL, setting, COPY);
}

static bool may_take(const struct merge *merge, const struct setting *setting, unsigned flags)
{
    const struct section *section = setting->section;
    struct cursor remote;
    bool in_remote = is_remote(section, &remote);
    bool is_known = is_in(section, BASE) || is_in(section, REAL);

    /* An added or removed pushurl changes where the user's pushes go, as does a second url. */
    if (flags & KEY_URL && (merge->has_includes || (in_remote && is_known)))
        return !in_remote && setting->count[COPY] == 0;
    if (in_remote && flags & (KEY_URL | KEY_LAZY) && is_inherited(setting))
        return true;
    if (flags & KEY_LAZY && !is_known)
        return false;
    for (size_t i = 0; i < setting->count[COPY]; i++) {
        struct cursor value = cursor_from_string(setting->lines[COPY][i]->owned);

        if ((flags & KEY_URL && !harmless_is_secure_url(value)) ||
            (flags & KEY_UPGRADE && !cursor_equals(value, "1")) ||
            (flags & KEY_REFSPEC && !harmless_is_tracking_refspec(value, remote)))
            return false;
    }
    return true;
}

/* Git takes the name of a remote that is not defined for a path. */
static bool names_remotes(const struct merge *merge, const struct setting *setting)
{
    for (size_t i = 0; i < setting->count[COPY]; i++) {
        const char *name = setting->lines[COPY][i]->owned;
        const struct section *remote = find_remote(merge, name);

        if (strcmp(name, ".") != 0 && !(remote && remote->has_url))
            return false;
    }
    /* A pushRemote that leads nowhere, such as "no_push", is there to stop a push. */
    for (size_t i = 0; i < setting->count[REAL]; i++) {
        const struct line *line = setting->lines[REAL][i];

        if (cursor_equals_caseless(line->key, "pushremote") && !strpbrk(line->owned, ".:/") &&
            !find_remote(merge, line->owned))
            return false;
    }
    return true;
}

/* A remote goes as a whole or not at all. */
static void take_removed_remotes(struct merge *merge)
{
    for (size_t i = 0; i < merge->section_count; i++) {
        struct section *section = &merge->sections[i];

        if (!is_remote(section, &(struct cursor){0}) || has_settings(section, COPY))
            continue;
        for (struct setting *setting = section->settings; setting < section->end; setting++)
            setting->is_taken = judge(merge, setting) != 0;
        if (!is_emptied(section))
            take_none(section);
    }
}

static void take_in_section(struct merge *merge, struct section *section)
{
    bool in_remote = is_remote(section, &(struct cursor){0});
    const struct setting *url = find_setting(section, "url", COPY);

    if (in_remote && !has_settings(section, COPY)) {
        section->has_url = !is_emptied(section) && find_setting(section, "url", REAL);
        return;
    }
    for (struct setting *setting = section->settings; setting < section->end; setting++) {
        unsigned flags = judge(merge, setting);

        setting->is_taken = flags && !(flags & KEY_REMOTE) && may_take(merge, setting, flags);
    }
    section->has_url = in_remote && (find_setting(section, "url", REAL) || (url && url->is_taken));
    if (in_remote && !section->has_url)
        take_none(section);
}

/* A remote stays for as long as a setting names it. */
static void keep_named_remotes(struct merge *merge)
{
    for (size_t i = 0; i < merge->count[REAL]; i++) {
        const struct line *line = &merge->lines[REAL][i];
        struct section *remote;

        if (line->item != GITCONFIG_SETTING || line->setting->is_taken ||
            !(cursor_equals_caseless(line->key, "remote") ||
              cursor_equals_caseless(line->key, "pushremote") ||
              cursor_equals_caseless(line->key, "pushdefault") ||
              cursor_equals_caseless(line->key, "partialclone")))
            continue;
        remote = find_remote(merge, line->owned);
        if (remote && !remote->has_url) {
            take_none(remote);
            remote->has_url = true;
        }
    }
}

static void take_harmless(struct merge *merge)
{
    take_removed_remotes(merge);
    for (size_t i = 0; i < merge->section_count; i++)
        take_in_section(merge, &merge->sections[i]);
    for (size_t i = 0; i < merge->setting_count; i++)
        if (judge(merge, &merge->settings[i]) & KEY_REMOTE)
            merge->settings[i].is_taken = names_remotes(merge, &merge->settings[i]);
    keep_named_remotes(merge);
}

/* The last line may lack its end, or have a backslash that would join the next one to it. */
static void start_line(struct buffer *out)
{
    struct cursor text = buffer_view(out);

    if (text.length > 0 && !cursor_skip_suffix(&text, "\n"))
        buffer_append_u8(out, '\n');
    cursor_skip_suffix(&text, "\r");
    if (cursor_skip_suffix(&text, "\\"))
        buffer_append_u8(out, '\n');
}

/* A line with no value of ours is never harmless, so it is copied only to what is held. */
static void write_line(const struct line *line, struct buffer *out)
{
    start_line(out);
    if (line->owned)
        gitconfig_write_setting(out, line->key, line->owned);
    else
        buffer_append_cursor(out, line->text);
    if (!line->owned)
        start_line(out);
}

/* Writes the settings that the real file lacks, under a header if it lacks that too. */
static void write_additions(struct section *section, struct buffer *out)
{
    bool needs_header = !is_in(section, REAL);

    if (section->is_written)
        return;
    section->is_written = true;
    for (const struct line *line = section->first_in_copy; line; line = line->next) {
        if (!line->setting->is_taken || line->setting->count[REAL] > 0)
            continue;
        if (needs_header) {
            start_line(out);
            gitconfig_write_header(out, cursor_from_string(section->header));
        }
        needs_header = false;
        write_line(line, out);
    }
}

static void write_in_place(const struct line *line, struct buffer *out)
{
    const struct setting *setting = line->setting;
    size_t end = line->index + 1 < setting->count[REAL] ? line->index + 1 : SIZE_MAX;

    for (size_t i = line->index; i < MIN(end, setting->count[COPY]); i++)
        if (i == line->index && same_value(line, setting->lines[COPY][i]))
            buffer_append_cursor(out, line->text);
        else
            write_line(setting->lines[COPY][i], out);
}

static void write_result(struct merge *merge, struct cursor real, struct buffer *out)
{
    buffer_append(out, real.data, real.length - gitconfig_make(real).rest.length);
    for (size_t i = 0; i < merge->section_count; i++) {
        struct section *section = &merge->sections[i];

        section->is_written = false;
        section->headers->is_taken = section->header[0] && is_in(section, BASE) &&
                                     !is_in(section, COPY) && is_emptied(section);
    }
    for (size_t i = 0; i < merge->count[REAL]; i++) {
        const struct line *line = &merge->lines[REAL][i];
        struct section *section = line->setting->section;

        if (section->new_name && !is_in(section->new_name, REAL))
            write_additions(section->new_name, out);
        if (line->setting->is_taken && line->item != GITCONFIG_COMMENT)
            write_in_place(line, out);
        else
            buffer_append_cursor(out, line->text);
        if (line == section->last_in_real && line->item != GITCONFIG_COMMENT)
            write_additions(section, out);
    }
    for (size_t i = 0; i < merge->count[COPY]; i++)
        if (merge->lines[COPY][i].item == GITCONFIG_HEADER)
            write_additions(merge->lines[COPY][i].setting->section, out);
}

/* Comments have no key to be merged by, so the workload's new ones come last. */
static void write_new_comments(const struct merge *merge, struct buffer *out)
{
    for (size_t i = 0; i < merge->count[COPY]; i++) {
        const struct line *line = &merge->lines[COPY][i];

        if (line->item == GITCONFIG_COMMENT && line->key.length > 0 &&
            line->setting->count[BASE] + line->setting->count[REAL] == 0)
            write_line(line, out);
    }
}

void harmless_carry(struct cursor base, struct cursor copy, struct cursor real,
                    struct buffer *carried, struct buffer *held)
{
    CLEANUP(merge_free) struct merge merge = {0};
    bool is_untouched = cursor_same(base, copy);

    if (is_untouched || !read_side(&merge, BASE, base) || !read_side(&merge, COPY, copy) ||
        !read_side(&merge, REAL, real) || !group_lines(&merge)) {
        buffer_append_cursor(carried, real);
        buffer_append_cursor(held, is_untouched ? real : copy);
        carried->failed |= merge.failed;
        held->failed |= merge.failed;
        return;
    }
    find_renames(&merge);
    take_harmless(&merge);
    write_result(&merge, real, carried);
    for (size_t i = 0; i < merge.setting_count; i++)
        merge.settings[i].is_taken = is_changed(&merge.settings[i]);
    write_result(&merge, real, held);
    write_new_comments(&merge, held);
}
