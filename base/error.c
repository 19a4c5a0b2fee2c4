#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static void append(struct error *error, const char *separator, const char *text)
{
    size_t used = strlen(error->message);

    snprintf(error->message + used, sizeof(error->message) - used, "%s%s", separator, text);
}

/* Through a copy, since the old message may be one of the arguments. */
PRINTF(2, 0) static void replace(struct error *error, const char *format, va_list arguments)
{
    char message[sizeof(error->message)];

    vsnprintf(message, sizeof(message), format, arguments);
    memcpy(error->message, message, strlen(message) + 1);
}

bool error_set(struct error *error, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    replace(error, format, arguments);
    va_end(arguments);
    error->code = 0;
    return false;
}

bool error_errno(struct error *error, const char *format, ...)
{
    va_list arguments;

    error->code = errno;
    va_start(arguments, format);
    replace(error, format, arguments);
    va_end(arguments);
    append(error, ": ", strerror(error->code));
    return false;
}

bool error_no_memory(struct error *error)
{
    error_set(error, "out of memory");
    error->code = ENOMEM;
    return false;
}

bool error_wrap(struct error *error, const char *format, ...)
{
    struct error cause = *error;
    va_list arguments;

    va_start(arguments, format);
    replace(error, format, arguments);
    va_end(arguments);
    append(error, ": ", cause.message);
    return false;
}

bool error_advise(struct error *error, const char *format, ...)
{
    struct error remedy;
    va_list arguments;

    va_start(arguments, format);
    replace(&remedy, format, arguments);
    va_end(arguments);
    append(error, "; ", remedy.message);
    return false;
}
