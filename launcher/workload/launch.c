#include "launcher/workload/launch.h"

#include <stdio.h>

void notice_printf(const struct launch *launch, const char *format, ...)
{
    char text[1024];
    AUTO_BUFFER struct buffer line = buffer_make(4 * sizeof(text));
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    buffer_append_printable(&line, cursor_from_string(text));
    launch->notice(launch->context, buffer_string(&line));
}
