#include "base/gitignore.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>

#include "base/fd.h"
#include "base/path.h"

enum {
    FILE_MAX = 4 << 20
};

static const struct {
    const char *name;
    int (*holds)(int);
} classes[] = {
    {"alnum", isalnum}, {"alpha", isalpha}, {"blank", isblank}, {"cntrl", iscntrl},
    {"digit", isdigit}, {"graph", isgraph}, {"lower", islower}, {"print", isprint},
    {"punct", ispunct}, {"space", isspace}, {"upper", isupper}, {"xdigit", isxdigit},
};

static bool starts_with(struct cursor text, const char *prefix)
{
    return cursor_skip_prefix(&text, prefix);
}

static bool take_literal(struct cursor *glob, uint8_t *byte)
{
    cursor_skip_prefix(glob, "\\");
    return cursor_take_u8(glob, byte);
}

static bool take_class_name(struct cursor *glob, struct cursor *name)
{
    struct cursor rest = *glob;

    if (!cursor_skip_prefix(&rest, "[:") || !cursor_take_until(&rest, ']', name) ||
        !cursor_skip_suffix(name, ":"))
        return false;
    *glob = rest;
    return true;
}

/* Takes a class, a range or a byte within brackets. Sets `*holds` if it has either of `bytes`. */
static bool take_member(struct cursor *glob, const uint8_t bytes[2], bool *holds)
{
    struct cursor name;
    uint8_t low, high;

    if (take_class_name(glob, &name)) {
        for (size_t i = 0; i < ARRAY_SIZE(classes); i++)
            if (cursor_equals(name, classes[i].name)) {
                *holds |= classes[i].holds(bytes[0]) || classes[i].holds(bytes[1]);
                return true;
            }
        return false;
    }
    if (!take_literal(glob, &low))
        return false;
    high = low;
    if (!starts_with(*glob, "-]") && cursor_skip_prefix(glob, "-") && !take_literal(glob, &high))
        return false;
    /* To git, a range that runs backwards still holds its first byte. */
    for (size_t i = 0; i < 2; i++)
        *holds |= bytes[i] == low || (bytes[i] > low && bytes[i] <= high);
    return true;
}

/* Takes what stands for one byte, and says whether it fits `byte`. False if it is malformed. */
static bool take_token(struct cursor *glob, uint8_t byte, bool is_caseless, bool *fits)
{
    const uint8_t bytes[2] = {is_caseless ? byte_to_lower(byte) : byte,
                              is_caseless ? (uint8_t)toupper(byte) : byte};
    bool holds = false;
    uint8_t literal;

    if (cursor_skip_prefix(glob, "?")) {
        *fits = byte != '/';
    } else if (cursor_skip_prefix(glob, "[")) {
        bool is_negated = cursor_skip_prefix(glob, "!") || cursor_skip_prefix(glob, "^");

        do {
            if (!take_member(glob, bytes, &holds))
                return false;
        } while (!cursor_skip_prefix(glob, "]"));
        *fits = holds != is_negated && byte != '/';
    } else {
        if (!take_literal(glob, &literal))
            return false;
        *fits = literal == bytes[0] || literal == bytes[1];
    }
    return true;
}

bool gitignore_glob_is_valid(struct cursor glob)
{
    bool fits;

    while (!cursor_at_end(&glob))
        if (!take_token(&glob, 0, false, &fits))
            return false;
    return true;
}

static bool is_star(uint8_t byte)
{
    return byte == '*';
}

struct position {
    struct cursor glob, path;
    bool is_set;
};

/*
 * After a mismatch, the last star takes one more byte; failing that, the last pair of stars takes
 * one more folder. No earlier star needs another try, since a later one can take whatever it could.
 * With `is_partial`, the question is whether a path beneath this one can match.
 */
static bool match(struct cursor glob, struct cursor path, bool is_caseless, bool is_partial)
{
    struct position star = {0}, pair = {0};
    struct cursor skipped;
    uint8_t byte = '/';
    bool fits;

    for (;;) {
        size_t stars = cursor_take_while(&glob, is_star).length;

        if (stars > 1 && byte == '/' &&
            (cursor_at_end(&glob) || starts_with(glob, "/") || starts_with(glob, "\\/"))) {
            if (is_partial || cursor_at_end(&glob))
                return true;
            /* Before an escaped slash, git has the pair take at least one folder. */
            if (cursor_skip_prefix(&glob, "\\") && !cursor_take_until(&path, '/', &skipped))
                return false;
            cursor_skip(&glob, 1);
            pair = (struct position){glob, path, true};
            star.is_set = false;
            continue;
        }
        if (stars > 0)
            star = (struct position){glob, path, true};
        if (cursor_take_u8(&path, &byte)) {
            if (take_token(&glob, byte, is_caseless, &fits) && fits)
                continue;
        } else if (is_partial ? take_token(&glob, '/', false, &fits) && fits
                              : cursor_at_end(&glob)) {
            return true;
        }
        if (star.is_set && cursor_take_u8(&star.path, &byte) && byte != '/') {
            glob = star.glob;
            path = star.path;
        } else if (pair.is_set && cursor_take_until(&pair.path, '/', &skipped)) {
            glob = pair.glob;
            path = pair.path;
            byte = '/';
            star.is_set = false;
        } else {
            return false;
        }
    }
}

bool gitignore_glob_matches(struct cursor glob, struct cursor path, bool is_caseless)
{
    return match(glob, path, is_caseless, false);
}

struct gitignore_rule gitignore_parse(struct cursor pattern)
{
    struct gitignore_rule rule = {.glob = pattern};

    rule.is_negated = cursor_skip_prefix(&rule.glob, "!");
    rule.wants_folder = cursor_skip_suffix(&rule.glob, "/");
    rule.is_anchored = cursor_contains(rule.glob, '/');
    cursor_skip_prefix(&rule.glob, "/");
    return rule;
}

bool gitignore_matches(const struct gitignore_rule *rule, struct cursor path, bool is_folder)
{
    struct cursor parent;

    while (!rule->is_anchored && cursor_take_until(&path, '/', &parent))
        continue;
    return (is_folder || !rule->wants_folder) && match(rule->glob, path, false, false);
}

bool gitignore_reaches_into(const struct gitignore_rule *rule, struct cursor folder)
{
    return !rule->is_anchored || match(rule->glob, folder, false, true);
}

/* A line ends at a NUL, and before any last spaces that are not escaped. */
static struct cursor trim_line(struct cursor line)
{
    struct cursor rest = {0};
    size_t kept = 0;
    uint8_t byte;

    cursor_skip_suffix(&line, "\r");
    cursor_take_field(&line, '\0', &rest);
    for (line = rest; cursor_take_u8(&rest, &byte);) {
        if (byte == '\\')
            cursor_skip(&rest, 1);
        if (byte != ' ')
            kept = line.length - rest.length;
    }
    return cursor_take_up_to(&line, kept);
}

bool gitignore_decides(struct cursor file, struct cursor path, bool is_folder, bool *is_ignored)
{
    bool decides = false;

    cursor_skip_prefix(&file, "\xef\xbb\xbf");
    for (struct cursor line; cursor_take_field(&file, '\n', &line);) {
        struct gitignore_rule rule = gitignore_parse(trim_line(line));

        if (!starts_with(line, "#") && gitignore_matches(&rule, path, is_folder)) {
            decides = true;
            *is_ignored = !rule.is_negated;
        }
    }
    return decides;
}

/* An ignore file, and how much of a path leads to its folder. */
struct level {
    struct buffer text;
    size_t offset;
};

static void read_level(struct level *level, int top, struct cursor folder, const char *name)
{
    char path[PATH_MAX];
    AUTO_CLOSE int fd = -1;
    struct error ignored;

    *level = (struct level){buffer_make(FILE_MAX), folder.length};
    if (snprintf(path, sizeof(path), "%.*s%s", CURSOR_PRINT(folder), name) < PATH_MAX)
        fd = path_open(top, path);
    if (!path_read_located(fd, &level->text, &ignored))
        buffer_free(&level->text);
}

static bool has_path(const char *top, const char *named, bool is_folder)
{
    AUTO_CLOSE int fd = open(top, O_PATH | O_DIRECTORY | O_CLOEXEC);
    struct cursor whole = cursor_from_string(named), rest, name;
    AUTO_FREE struct level *levels = NULL;
    struct level *level;
    bool is_ignored = false;
    size_t count = 0;

    if (fd < 0 || (named[0] == '/' && !path_is_within(named, top)))
        return false;
    if (named[0] == '/')
        cursor_skip_prefix(&whole, top);
    cursor_skip_prefix(&whole, "/");
    level = ARRAY_PUSH(levels, count);
    if (level)
        read_level(level, fd, cursor_from_string(""), ".git/info/exclude");
    rest = whole;
    for (size_t start = 0; !is_ignored && cursor_take_field(&rest, '/', &name);
         start += name.length + 1) {
        level = ARRAY_PUSH(levels, count);
        if (!level)
            break;
        read_level(level, fd, cursor_make(whole.data, start), ".gitignore");
        /* The deepest file that names it has the last word. */
        for (size_t i = 0; i < count; i++) {
            struct cursor path = cursor_make(whole.data, start + name.length);

            cursor_skip(&path, levels[i].offset);
            gitignore_decides(buffer_view(&levels[i].text), path,
                              is_folder || !cursor_at_end(&rest), &is_ignored);
        }
    }
    while (count > 0)
        buffer_free(&levels[--count].text);
    return is_ignored;
}

bool gitignore_has_folder(const char *top, const char *folder)
{
    return has_path(top, folder, true);
}

bool gitignore_has_file(const char *top, const char *file)
{
    return has_path(top, file, false);
}
