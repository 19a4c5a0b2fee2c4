#include "base/mountinfo.h"

bool mountinfo_parse(struct cursor line, struct mountinfo *mount)
{
    struct cursor skipped;
    struct cursor *const first[] = {&mount->id,   &skipped,      &mount->device,
                                    &mount->root, &mount->point, &mount->options};

    *mount = (struct mountinfo){0};
    for (size_t i = 0; i < ARRAY_SIZE(first); i++)
        if (!cursor_take_field(&line, ' ', first[i]))
            return false;
    while (cursor_take_field(&line, ' ', &skipped) && !cursor_equals(skipped, "-"))
        continue;
    if (cursor_take_field(&line, ' ', &mount->type) && cursor_take_field(&line, ' ', &skipped))
        mount->type_options = line;
    return true;
}

void mountinfo_unescape(struct cursor escaped, struct buffer *path)
{
    struct cursor plain;
    uint64_t byte;

    while (cursor_take_until(&escaped, '\\', &plain)) {
        buffer_append_cursor(path, plain);
        if (cursor_to_number(cursor_take_up_to(&escaped, 3), 8, UINT8_MAX, &byte))
            buffer_append_u8(path, (uint8_t)byte);
    }
    buffer_append_cursor(path, escaped);
}

bool mountinfo_path(struct cursor escaped, char path[static PATH_MAX])
{
    AUTO_BUFFER struct buffer plain = buffer_make(PATH_MAX);

    mountinfo_unescape(escaped, &plain);
    return !plain.failed && cursor_to_string(buffer_view(&plain), path, PATH_MAX);
}
