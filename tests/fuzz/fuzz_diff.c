/* What `fwctl diff` makes of a workload's names and content. */
#include "fwctl/changes/listing.h"
#include "fwctl/changes/pager.h"
#include "fwctl/say.h"
#include "tests/fuzz/support/fuzz.h"

static void check_safe(struct cursor text)
{
    uint32_t character;

    while (!cursor_at_end(&text))
        assert(cursor_skip_prefix(&text, "\t") ||
               (cursor_take_utf8(&text, &character) && !say_is_unsafe(character)));
}

static void unquote(struct cursor text, struct buffer *name)
{
    bool is_quoted = cursor_skip_prefix(&text, "\"");
    struct cursor digits;
    uint64_t number;
    uint8_t byte;

    assert(is_quoted ? cursor_skip_suffix(&text, "\"") : !cursor_contains(text, ' '));
    while (cursor_take_u8(&text, &byte)) {
        struct cursor rest = text;

        assert(byte != '"' && byte != '\t' && (is_quoted || byte != '\\'));
        if (byte == '\\' && cursor_take(&rest, 3, &digits) &&
            cursor_to_number(digits, 8, UINT8_MAX, &number)) {
            byte = (uint8_t)number;
            text = rest;
        } else if (byte == '\\') {
            assert(cursor_take_u8(&text, &byte) && strchr("nt\"\\", byte));
            byte = byte == 'n' ? '\n' : byte == 't' ? '\t' : byte;
        }
        buffer_append_u8(name, byte);
    }
}

static void check_name(struct cursor name)
{
    char path[PATH_MAX] = "/top/";
    SCRATCH(quoted);
    SCRATCH(again);

    if (!cursor_to_string(name, path + strlen(path), sizeof(path) - strlen(path)))
        return;
    listing_append_path(&quoted, "", "/top", path);
    check_safe(buffer_view(&quoted));
    unquote(buffer_view(&quoted), &again);
    assert(same(buffer_view(&again), name));
}

/* Only a binary patch's data is dropped, and a line that needs no escape stays as it is. */
static void check_line(struct rendering *rendering, struct cursor line)
{
    AUTO_FREE char *bytes = NULL;
    size_t length;
    FILE *out = open_memstream(&bytes, &length);
    struct cursor shown;

    assert(out && pager_render(rendering, line, out) && fclose(out) == 0);
    shown = cursor_make(bytes, length);
    assert(length > 0 ? cursor_skip_suffix(&shown, "\n") : rendering->is_binary);
    check_safe(shown);
    assert(length == 0 || holds(shown, "\\u") || same(shown, line));
}

void fuzz(struct cursor input)
{
    struct rendering rendering = {.is_patch = true};
    struct cursor line;

    check_name(take_part(&input));
    while (cursor_take_field(&input, '\n', &line))
        check_line(&rendering, line);
}
