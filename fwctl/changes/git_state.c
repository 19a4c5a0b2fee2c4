#include "fwctl/changes/git_state.h"

#include <limits.h>
#include <stdio.h>

#include "base/list.h"

enum {
    REF_MAX = 1024,
    REF_PART_MAX = NAME_MAX - (sizeof(".lock") - 1),
};

/* The place of the first item whose name is not before `name`. */
static size_t search(const struct git_state *state, const char *name)
{
    size_t low = 0, high = state->count;

    if (high > 0 && strcmp(state->items[high - 1].name, name) < 0)
        return high;
    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (strcmp(state->items[middle].name, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool git_state_set(struct git_state *state, const char *name, const char *value)
{
    size_t place = search(state, name), name_size = strlen(name) + 1, size = strlen(value) + 1;
    char *text = malloc(name_size + size);

    if (!text)
        return false;
    memcpy(text, name, name_size);
    memcpy(text + name_size, value, size);
    if (place < state->count && strcmp(state->items[place].name, name) == 0) {
        free(state->items[place].name);
    } else if (ARRAY_PUSH(state->items, state->count)) {
        memmove(&state->items[place + 1], &state->items[place],
                (state->count - 1 - place) * sizeof(*state->items));
    } else {
        free(text);
        return false;
    }
    state->items[place] = (struct git_item){text, text + name_size};
    return true;
}

const char *git_state_get(const struct git_state *state, const char *name)
{
    size_t place = search(state, name);

    return place < state->count && strcmp(state->items[place].name, name) == 0
               ? state->items[place].value
               : "";
}

void git_state_free(struct git_state *state)
{
    for (size_t i = 0; i < state->count; i++)
        free(state->items[i].name);
    free(state->items);
    *state = (struct git_state){0};
}

bool git_state_has_room(const struct git_state *state, const char *name)
{
    char path[PATH_MAX], *slash;
    size_t place;

    snprintf(path, sizeof(path), "%s/", name);
    place = search(state, path);
    if (place < state->count && git_name_starts(state->items[place].name, path))
        return false;
    while ((slash = strrchr(path, '/'))) {
        *slash = '\0';
        if (git_state_get(state, path)[0])
            return false;
    }
    return true;
}

static bool is_ref_byte(uint8_t byte)
{
    return byte > ' ' && byte != 0x7f && !strchr("~^:?*[\\", byte);
}

bool git_is_ref_name(struct cursor name)
{
    struct cursor part;

    if (name.length > REF_MAX || !cursor_skip_prefix(&name, "refs/") || cursor_at_end(&name) ||
        !cursor_all(name, is_ref_byte) || memmem(name.data, name.length, "..", 2) ||
        memmem(name.data, name.length, "@{", 2) || cursor_skip_suffix(&name, "/") ||
        cursor_skip_suffix(&name, "."))
        return false;
    while (cursor_take_field(&name, '/', &part))
        if (cursor_at_end(&part) || part.length > REF_PART_MAX || cursor_skip_prefix(&part, ".") ||
            cursor_skip_suffix(&part, ".lock"))
            return false;
    return true;
}

static bool is_id_byte(uint8_t byte)
{
    return byte_is_hex(byte) && byte == byte_to_lower(byte);
}

bool git_is_id(struct cursor text)
{
    return (text.length == 40 || text.length == 64) && cursor_all(text, is_id_byte);
}

/* Git sorts what it lists. Any other order would make each addition move the rest. */
static bool is_in_order(const char *name, char previous[PATH_MAX])
{
    return strcmp(previous, name) <= 0 &&
           cursor_to_string(cursor_from_string(name), previous, PATH_MAX);
}

bool git_state_parse_refs(struct git_state *state, struct cursor text)
{
    char name[PATH_MAX], value[PATH_MAX], previous[PATH_MAX] = "";
    struct cursor line, field, id;

    while (cursor_take_until(&text, '\n', &line))
        if (!cursor_take_until(&line, ' ', &field) || !git_is_ref_name(field) ||
            !cursor_to_string(field, name, sizeof(name)) || !is_in_order(name, previous) ||
            !cursor_to_string(line, value, sizeof(value)) || !cursor_take_until(&line, ' ', &id) ||
            !(cursor_at_end(&line) ? git_is_id(id) : cursor_at_end(&id) && git_is_ref_name(line)) ||
            !git_state_set(state, name, value))
            return false;
    return cursor_at_end(&text);
}

static bool is_entry_path(struct cursor path)
{
    struct cursor part;

    if (cursor_at_end(&path) || cursor_skip_suffix(&path, "/"))
        return false;
    while (cursor_take_field(&path, '/', &part))
        if (cursor_at_end(&part) || cursor_equals(part, ".") || cursor_equals(part, "..") ||
            cursor_equals_caseless(part, ".git"))
            return false;
    return true;
}

/* "MODE ID STAGE" */
static bool is_stage(struct cursor text)
{
    struct cursor id;
    uint64_t stage;

    return (cursor_skip_prefix(&text, "100644 ") || cursor_skip_prefix(&text, "100755 ") ||
            cursor_skip_prefix(&text, "120000 ") || cursor_skip_prefix(&text, "160000 ")) &&
           cursor_take_until(&text, ' ', &id) && git_is_id(id) && text.length == 1 &&
           cursor_to_number(text, 10, 3, &stage);
}

/* Only --debug shows `git add -N`. Its last line ends with the flags, as read-cache-ll.h has them.
 */
static bool take_flags(struct cursor *text, unsigned *flags)
{
    struct cursor line;
    uint64_t bits;

    while (cursor_take_until(text, '\t', &line))
        if (cursor_skip_prefix(text, "flags: ")) {
            if (!cursor_take_until(text, '\n', &line) ||
                !cursor_to_number(line, 16, UINT32_MAX, &bits))
                return false;
            *flags = (bits & 1 << 30 ? ENTRY_SKIPS_WORKTREE : 0) |
                     (bits & 1 << 15 ? ENTRY_ASSUMED_UNCHANGED : 0) |
                     (bits & 1 << 29 ? ENTRY_INTENDED : 0);
            return true;
        }
    return false;
}

bool git_state_parse_index(struct git_state *state, struct cursor text)
{
    char name[PATH_MAX] = ":", previous[PATH_MAX] = "", value[256];
    struct cursor stage, path;
    unsigned flags;

    while (!cursor_at_end(&text))
        if (!cursor_take_until(&text, '\t', &stage) || !is_stage(stage) ||
            !cursor_take_until(&text, '\0', &path) || !is_entry_path(path) ||
            !cursor_to_string(path, name + 1, sizeof(name) - 1) || !is_in_order(name, previous) ||
            !take_flags(&text, &flags) ||
            snprintf(value, sizeof(value), "%u%.*s%.*s,", flags,
                     CURSOR_PRINT(git_entry_stages(git_state_get(state, name))),
                     CURSOR_PRINT(stage)) >= (int)sizeof(value) ||
            !git_state_set(state, name, value))
            return false;
    return true;
}

struct git_id git_value_id(const char *value)
{
    struct git_id id = {0};

    cursor_to_string(cursor_make(value, strcspn(value, " ")), id.text, sizeof(id.text));
    return id;
}

const char *git_value_target(const char *value)
{
    const char *space = strchr(value, ' ');

    return space ? space + 1 : "";
}

const char *git_value_stored(const char *value)
{
    return git_value_target(value)[0] ? strchr(value, ' ') : value;
}

unsigned git_entry_flags(const char *value)
{
    return value[0] ? (unsigned)(value[0] - '0') : 0;
}

struct cursor git_entry_stages(const char *value)
{
    return cursor_from_string(value[0] ? value + 1 : value);
}

bool git_entry_take_stage(struct cursor *stages, struct cursor *mode, struct git_id *id)
{
    struct cursor field;

    return cursor_take_until(stages, ' ', mode) && cursor_take_until(stages, ' ', &field) &&
           cursor_to_string(field, id->text, sizeof(id->text)) &&
           cursor_take_until(stages, ',', &field);
}
