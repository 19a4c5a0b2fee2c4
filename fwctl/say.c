#include "fwctl/say.h"

#include <fcntl.h>
#include <stdio.h>
#include <termios.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "fwctl/backlog.h"

enum {
    TEXT_MAX = 8192,
    LINE_MAX_BYTES = 8 * TEXT_MAX, /* an escape is six bytes */
    BACKLOG_MAX = 1 << 20,
    DIVERTED_MAX = 1 << 20,
};

static struct backlog backlog = {.fd = STDERR_FILENO}; /* in use while its lines have a limit */
static size_t lines_lost;
static char last_said[TEXT_MAX];
static int diverted_fd = -1;
static char diverted_path[PATH_MAX];
static struct buffer held; /* in use while it has a limit */

/* A terminal in raw mode moves down at a newline, but not back. */
static const char *line_end(void)
{
    struct termios terminal;

    return tcgetattr(STDERR_FILENO, &terminal) == 0 && !(terminal.c_oflag & OPOST) ? "\r\n" : "\n";
}

/* Controls, line separators, Unicode's Bidi_Control, and characters that take no room. */
bool say_is_unsafe(uint32_t character)
{
    static const struct {
        uint32_t first, last;
    } ranges[] = {
        {0x0000, 0x001f}, {0x007f, 0x009f}, {0x00ad, 0x00ad},   {0x061c, 0x061c},
        {0x180e, 0x180e}, {0x200b, 0x200f}, {0x2028, 0x202e},   {0x2060, 0x206f},
        {0xfeff, 0xfeff}, {0xfff9, 0xfffd}, {0xe0000, 0xe0fff},
    };

    for (size_t i = 0; i < ARRAY_SIZE(ranges); i++)
        if (character >= ranges[i].first && character <= ranges[i].last)
            return true;
    return false;
}

static bool is_plain(uint8_t byte)
{
    return byte >= ' ' && byte <= '~';
}

static void append_character(struct buffer *out, struct cursor *text)
{
    struct cursor before = *text;
    uint32_t character;

    if (!cursor_take_utf8(text, &character)) {
        cursor_skip(text, 1);
        character = 0xfffd;
    }
    if (!say_is_unsafe(character))
        buffer_append(out, before.data, before.length - text->length);
    else if (character <= 0xffff)
        buffer_printf(out, "\\u%04x", character);
    else /* RFC 8259 §7 */
        buffer_printf(out, "\\u%04x\\u%04x", 0xd800 + ((character - 0x10000) >> 10),
                      0xdc00 + (character & 0x3ff));
}

void say_append_safely(struct buffer *out, struct cursor text)
{
    while (!cursor_at_end(&text)) {
        buffer_append_cursor(out, cursor_take_while(&text, is_plain));
        if (!cursor_at_end(&text))
            append_character(out, &text);
    }
}

/* For when there is no memory, which may be the very thing to say. */
static void say_plainly(char *text)
{
    for (char *byte = text; *byte; byte++)
        if (!is_plain((uint8_t)*byte))
            *byte = '?';
    fprintf(stderr, "fwctl: %s%s", text, line_end());
}

void say_never_block(void)
{
    backlog.lines = buffer_make(BACKLOG_MAX);
}

void say_keep(void)
{
    backlog.fd = -1;
}

void say_make_room(void)
{
    if (backlog.fd >= 0)
        return;
    backlog.lines.limit = 2 * BACKLOG_MAX;
    if (lines_lost > 0)
        say("%zu further messages were lost", lines_lost);
    lines_lost = 0;
}

struct cursor say_kept(void)
{
    return backlog.fd < 0 ? buffer_view(&backlog.lines) : cursor_make(NULL, 0);
}

void say_retry(void)
{
    size_t lost = lines_lost;

    backlog_write(&backlog, 0);
    if (lost > 0 && buffer_length(&backlog.lines) == 0) {
        lines_lost = 0;
        say("%zu messages were lost, since standard error was not being read", lost);
    }
}

void say_finish(uint64_t deadline)
{
    backlog_write(&backlog, deadline);
    say_retry();
    buffer_free(&backlog.lines);
    backlog.lines = (struct buffer){0};
}

static int open_diverted(const char *path, int flags)
{
    return open(path, flags | O_WRONLY | O_APPEND | O_CREAT | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
                0600);
}

bool say_divert(const char *path, struct error *error)
{
    diverted_fd = open_diverted(path, 0);
    if (diverted_fd < 0)
        return error_errno(error, "cannot open %s for messages", path);
    snprintf(diverted_path, sizeof(diverted_path), "%s", path);
    held = buffer_make(BACKLOG_MAX);
    return true;
}

/* A full file becomes PATH.1. One that cannot, such as a link or a mount, is emptied. */
static bool make_room(size_t length)
{
    char older[PATH_MAX + sizeof(".1")];
    struct stat file, named;
    int fd;

    if (fstat(diverted_fd, &file) < 0 || !S_ISREG(file.st_mode) ||
        (size_t)file.st_size + length <= DIVERTED_MAX)
        return true;
    snprintf(older, sizeof(older), "%s.1", diverted_path);
    if (lstat(diverted_path, &named) < 0 || !stat_is_same_file(&file, &named) ||
        rename(diverted_path, older) < 0 || (fd = open_diverted(diverted_path, O_EXCL)) < 0)
        return ftruncate(diverted_fd, 0) == 0 &&
               fd_write_all(diverted_fd,
                            cursor_from_string("fwctl: earlier messages were dropped\n"));
    close(diverted_fd);
    diverted_fd = fd;
    return true;
}

void say_started(void)
{
    buffer_free(&held);
    held = (struct buffer){0};
}

void say_held(void)
{
    fd_write_all(STDERR_FILENO, buffer_view(&held));
    say_started();
}

/* False if the line is still to be said, so that a full disk does not hide the news of itself. */
static bool divert(struct cursor line)
{
    if (diverted_fd < 0 || !make_room(line.length) || !fd_write_all(diverted_fd, line))
        return false;
    if (held.limit)
        buffer_append_cursor(&held, line);
    return true;
}

void say(const char *format, ...)
{
    AUTO_BUFFER struct buffer line = buffer_make(LINE_MAX_BYTES);
    char text[TEXT_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    snprintf(last_said, sizeof(last_said), "%s", text);
    buffer_append_string(&line, "fwctl: ");
    say_append_safely(&line, cursor_from_string(text));
    buffer_append_string(&line, line_end());
    if (line.failed)
        say_plainly(text);
    else if (divert(buffer_view(&line)))
        return;
    else if (backlog.lines.limit)
        lines_lost += !backlog_add(&backlog, buffer_view(&line));
    else
        fd_write_all(STDERR_FILENO, buffer_view(&line));
}

const char *say_last(void)
{
    return last_said;
}

void show(const char *format, ...)
{
    AUTO_BUFFER struct buffer line = buffer_make(LINE_MAX_BYTES);
    char text[TEXT_MAX];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    say_append_safely(&line, cursor_from_string(text));
    puts(buffer_string(&line));
}
