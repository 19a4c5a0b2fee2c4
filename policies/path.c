#include "policies/path.h"

static bool is_unreserved(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) || byte == '-' || byte == '.' ||
           byte == '_' || byte == '~';
}

/*
 * Raw or encoded, these end a segment, a path or a string for some servers and not for others.
 * 0xc0 and 0xc1 start the overlong UTF-8 forms of ASCII.
 */
static bool is_ambiguous(uint8_t byte)
{
    return byte < ' ' || byte == 0x7f || byte == 0xc0 || byte == 0xc1 || strchr("/\\?#;", byte);
}

static bool take_byte(struct cursor *segment, uint8_t *byte, bool *was_encoded)
{
    struct cursor digits;
    uint64_t value;

    if (!cursor_take_u8(segment, byte))
        return false;
    *was_encoded = *byte == '%';
    if (!*was_encoded)
        return *byte != ' ';
    if (!cursor_take(segment, 2, &digits) || !cursor_to_number(digits, 16, UINT8_MAX, &value))
        return false;
    *byte = (uint8_t)value;
    return true;
}

static bool skip_encoded_slash(struct cursor *text)
{
    return cursor_skip_prefix_caseless(text, "%2f");
}

/* After an encoded percent sign, these would be an escape to a server that decodes twice. */
static bool starts_with_hex_pair(struct cursor rest)
{
    uint8_t first, second;
    bool was_encoded;

    return take_byte(&rest, &first, &was_encoded) && byte_is_hex(first) &&
           take_byte(&rest, &second, &was_encoded) && byte_is_hex(second);
}

/* An encoded slash keeps its spelling, which some registries compare. */
static bool append_segment(struct cursor segment, struct buffer *normal)
{
    while (!cursor_at_end(&segment)) {
        struct cursor before = segment;
        bool was_encoded;
        uint8_t byte;

        if (skip_encoded_slash(&segment)) {
            buffer_append_cursor(normal, cursor_take_up_to(&before, strlen("%2F")));
            continue;
        }
        if (!take_byte(&segment, &byte, &was_encoded) || is_ambiguous(byte) ||
            (byte == '%' && starts_with_hex_pair(segment)))
            return false;
        if (is_unreserved(byte) || (!was_encoded && byte < 0x80))
            buffer_append_u8(normal, byte);
        else
            buffer_printf(normal, "%%%02X", byte);
    }
    return !normal->failed;
}

/*
 * Whether a segment, or a part that encoded slashes set off, is only dots and spaces. Windows drops
 * those from the end of a name, so ".. " may be a parent there.
 */
static bool has_dots_and_spaces(struct cursor segment)
{
    while (!cursor_at_end(&segment)) {
        bool has_dots = false;

        while (cursor_skip_prefix(&segment, ".") || cursor_skip_prefix(&segment, "%20"))
            has_dots = true;
        if (has_dots && (cursor_at_end(&segment) || skip_encoded_slash(&segment)))
            return true;
        while (!skip_encoded_slash(&segment) && cursor_skip(&segment, 1))
            continue;
    }
    return false;
}

static struct cursor view_from(const struct buffer *buffer, size_t start)
{
    struct cursor view = buffer_view(buffer);

    cursor_skip(&view, start);
    return view;
}

/* What `normal` holds from `root` on ends in a slash, before and after. */
static bool go_up(struct buffer *normal, size_t root)
{
    struct cursor path = view_from(normal, root);

    if (!cursor_skip_suffix(&path, "/") || cursor_at_end(&path))
        return false;
    while (!cursor_skip_suffix(&path, "/"))
        path.length--;
    buffer_truncate(normal, root + path.length + strlen("/"));
    return true;
}

static bool add_segment(struct cursor written, bool is_last, struct buffer *normal, size_t root)
{
    size_t start = buffer_length(normal);
    struct cursor segment;
    bool is_parent;

    if (!append_segment(written, normal))
        return false;
    segment = view_from(normal, start);
    is_parent = cursor_equals(segment, "..");
    if (is_parent || cursor_equals(segment, ".") || cursor_at_end(&segment)) {
        buffer_truncate(normal, start);
        return !is_parent || go_up(normal, root);
    }
    if (has_dots_and_spaces(segment))
        return false;
    if (!is_last)
        buffer_append_u8(normal, '/');
    return true;
}

bool path_normalise(struct cursor path, struct buffer *normal)
{
    size_t root = buffer_length(normal);
    struct cursor segment;

    if (!cursor_skip_prefix(&path, "/"))
        return false;
    buffer_append_u8(normal, '/');
    while (cursor_take_until(&path, '/', &segment))
        if (!add_segment(segment, false, normal, root))
            return false;
    return add_segment(path, true, normal, root);
}

/* Every place in a pattern that the bytes so far can lead to. Nothing is ever tried twice. */
struct walk {
    char pattern[PATH_PATTERN_MAX + 1];
    size_t first, last; /* no place outside these is reached */
    bool reached[PATH_PATTERN_MAX + 1];
};

/* A star may stand for nothing. False if no place is left. */
static bool settle(struct walk *walk)
{
    while (walk->first <= walk->last && !walk->reached[walk->first])
        walk->first++;
    for (size_t i = walk->first; i <= walk->last; i++) {
        if (walk->reached[i] && walk->pattern[i] == '*') {
            walk->reached[i + 1] = true;
            walk->last = MAX(walk->last, i + 1);
        }
    }
    return walk->first <= walk->last;
}

static void step(struct walk *walk, uint8_t byte)
{
    for (size_t i = walk->last + 1; i-- > walk->first;) {
        uint8_t wanted = (uint8_t)walk->pattern[i];

        if (!walk->reached[i])
            continue;
        walk->reached[i] = wanted == '*' && (byte != '/' || walk->pattern[i + 1] == '*');
        if (wanted && wanted != '*' && wanted == byte) {
            walk->reached[i + 1] = true;
            walk->last = MAX(walk->last, i + 1);
        }
    }
}

/* What a server may take an encoded slash for. */
enum reading {
    READ_AS_DATA,
    READ_AS_SLASH,
    READ_AS_MERGED_SLASH, /* and two slashes together for one */
    READINGS,
};

/* `*byte` is the one taken before, or 0. */
static bool take_as_read(struct cursor *text, enum reading reading, uint8_t *byte)
{
    static const uint8_t slash_as_data = 1; /* no normal form has this byte */
    bool merges = reading == READ_AS_MERGED_SLASH && *byte == '/';

    do {
        if (!cursor_take_u8(text, byte))
            return false;
        if (*byte == '%' && cursor_skip_prefix_caseless(text, "2f"))
            *byte = reading == READ_AS_DATA ? slash_as_data : '/';
    } while (merges && *byte == '/');
    return true;
}

static bool matches_as_read(struct cursor pattern, struct cursor path, enum reading reading)
{
    struct walk walk = {.reached = {true}};
    size_t length = 0;

    if (pattern.length > PATH_PATTERN_MAX)
        return false;
    for (uint8_t byte = 0; take_as_read(&pattern, reading, &byte);)
        walk.pattern[length++] = (char)byte;
    for (uint8_t byte = 0; settle(&walk) && take_as_read(&path, reading, &byte);)
        step(&walk, byte);
    return walk.reached[length];
}

bool path_matches_any(const char *const *patterns, size_t count, struct cursor path)
{
    enum reading last = cursor_contains(path, '%') ? READINGS - 1 : READ_AS_DATA;

    for (enum reading reading = READ_AS_DATA; reading <= last; reading++) {
        size_t i = 0;

        while (i < count && !matches_as_read(cursor_from_string(patterns[i]), path, reading))
            i++;
        if (i == count)
            return false;
    }
    return true;
}

bool path_matches(const char *pattern, struct cursor path)
{
    return path_matches_any(&pattern, 1, path);
}
