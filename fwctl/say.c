#include "fwctl/say.h"

#include <stdio.h>
#include <termios.h>
#include <unistd.h>

#include "base/fd.h"

enum {
    LINE_MAX_BYTES = 8192
};

/* A terminal in raw mode moves down at a newline, but not back. */
static const char *line_end(void)
{
    struct termios terminal;

    return tcgetattr(STDERR_FILENO, &terminal) == 0 && !(terminal.c_oflag & OPOST) ? "\r\n" : "\n";
}

PRINTF(2, 0) static void format_line(struct buffer *line, const char *format, va_list arguments)
{
    char text[LINE_MAX_BYTES];

    vsnprintf(text, sizeof(text), format, arguments);
    for (struct cursor rest = cursor_from_string(text); !cursor_at_end(&rest);) {
        struct cursor before = rest;
        uint32_t character = 0;

        if (!cursor_take_utf8(&rest, &character))
            cursor_skip(&rest, 1);
        if (character < ' ' || (character >= 0x7f && character < 0xa0))
            buffer_append_u8(line, '?');
        else
            buffer_append(line, before.data, before.length - rest.length);
    }
}

void say(const char *format, ...)
{
    AUTO_BUFFER struct buffer line = buffer_make(2 * LINE_MAX_BYTES);
    va_list arguments;

    buffer_append_string(&line, "fwctl: ");
    va_start(arguments, format);
    format_line(&line, format, arguments);
    va_end(arguments);
    buffer_append_string(&line, line_end());
    fd_write_all(STDERR_FILENO, buffer_view(&line));
}

void show(const char *format, ...)
{
    AUTO_BUFFER struct buffer line = buffer_make(LINE_MAX_BYTES);
    va_list arguments;

    va_start(arguments, format);
    format_line(&line, format, arguments);
    va_end(arguments);
    puts(buffer_string(&line));
}
