#include "proxy/wire/git_commands.h"

#define ZLIB_CONST
#include <stdlib.h>
#include <zlib.h>

enum {
    LENGTH_DIGITS = 4,
    PKT_LINE_MAX = 65520,
    BLOCK_SIZE = 4096,
    SHA1_DIGITS = 40,
    SHA256_DIGITS = 64,
    GZIP_WINDOW_BITS = 16 + MAX_WBITS,
};

bool git_commands_init(struct git_commands *commands, bool is_gzip)
{
    *commands = (struct git_commands){
        .refs = buffer_make(GIT_COMMANDS_MAX),
        .options = buffer_make(GIT_COMMANDS_MAX),
        .pending = buffer_make(PKT_LINE_MAX + BLOCK_SIZE),
        .gzip = is_gzip ? calloc(1, sizeof(z_stream)) : NULL,
    };
    return !is_gzip || (commands->gzip && inflateInit2(commands->gzip, GZIP_WINDOW_BITS) == Z_OK);
}

void git_commands_free(struct git_commands *commands)
{
    if (commands->gzip)
        inflateEnd(commands->gzip);
    free(STEAL(commands->gzip));
    buffer_free(&commands->refs);
    buffer_free(&commands->options);
    buffer_free(&commands->pending);
}

static bool is_zero(uint8_t byte)
{
    return byte == '0';
}

static bool is_text(uint8_t byte)
{
    return byte >= ' ' && byte != 0x7f;
}

static bool is_in_ref(uint8_t byte)
{
    return is_text(byte) && !strchr(" ~^:?*[\\", byte);
}

static bool holds(struct cursor text, const char *part)
{
    return text.length > 0 && memmem(text.data, text.length, part, strlen(part));
}

/* git-check-ref-format(1). A server that did not check could be led out of an allowed folder. */
static bool is_ref(struct cursor ref)
{
    struct cursor rest = ref;

    return ref.length <= GIT_REF_MAX && cursor_all(ref, is_in_ref) && !holds(ref, "..") &&
           !holds(ref, "//") && !holds(ref, "/.") && !holds(ref, "@{") && !holds(ref, ".lock/") &&
           !cursor_skip_suffix(&rest, "/") && !cursor_skip_suffix(&rest, ".") &&
           !cursor_skip_suffix(&rest, ".lock") && cursor_skip_prefix(&rest, "refs/");
}

static bool take_id(struct git_commands *commands, struct cursor *line, struct cursor *id)
{
    *id = cursor_take_while(line, byte_is_hex);
    commands->id_length = commands->id_length ?: id->length;
    return id->length == commands->id_length &&
           (id->length == SHA1_DIGITS || id->length == SHA256_DIGITS);
}

static bool add_line(struct buffer *lines, struct cursor line)
{
    buffer_append_cursor(lines, line);
    buffer_append_u8(lines, '\n');
    return !lines->failed && cursor_all(line, is_text);
}

static bool read_command(struct git_commands *commands, struct cursor line)
{
    struct cursor old, new;

    if (!take_id(commands, &line, &old) || !cursor_skip_prefix(&line, " ") ||
        !take_id(commands, &line, &new) || !cursor_skip_prefix(&line, " ") || !is_ref(line))
        return false;
    if (cursor_all(new, is_zero))
        buffer_append_u8(&commands->refs, ':');
    return add_line(&commands->refs, line);
}

static bool read_capabilities(struct git_commands *commands, struct cursor list)
{
    struct cursor rest = list, word;

    commands->has_options = holds(list, "push-options"); /* git takes it with a value too */
    while (cursor_take_word(&rest, &word)) {
        commands->wants_report |=
            cursor_equals(word, "report-status") || cursor_equals(word, "report-status-v2");
        commands->wants_side_band |= cursor_equals(word, "side-band-64k");
    }
    return cursor_all(list, is_text);
}

static bool read_first(struct git_commands *commands, struct cursor line)
{
    struct cursor command, id;

    if (cursor_skip_prefix(&line, "shallow "))
        return take_id(commands, &line, &id) && cursor_at_end(&line);
    if (!cursor_take_field(&line, 0, &command) || !read_capabilities(commands, line))
        return false;
    commands->state =
        cursor_equals(command, "push-cert") ? GIT_IN_CERTIFICATE_HEAD : GIT_IN_COMMANDS;
    return commands->state == GIT_IN_CERTIFICATE_HEAD || read_command(commands, command);
}

static bool read_certificate_head(struct git_commands *commands, struct cursor line)
{
    if (cursor_at_end(&line)) {
        commands->state = GIT_IN_CERTIFICATE_COMMANDS;
        return true;
    }
    if (cursor_skip_prefix(&line, "push-option "))
        return add_line(&commands->options, line);
    return cursor_equals(line, "certificate version 0.1") || cursor_skip_prefix(&line, "pusher ") ||
           cursor_skip_prefix(&line, "pushee ") || cursor_skip_prefix(&line, "nonce ");
}

static bool begins_signature(struct cursor line)
{
    return cursor_equals(line, "-----BEGIN PGP SIGNATURE-----") ||
           cursor_equals(line, "-----BEGIN SSH SIGNATURE-----") ||
           cursor_equals(line, "-----BEGIN SIGNED MESSAGE-----");
}

/* Servers differ in where they take a signature to start and end, so none may hold a command. */
static bool read_signature(struct git_commands *commands, struct cursor line)
{
    if (cursor_equals(line, "push-cert-end"))
        commands->state = GIT_AFTER_CERTIFICATE;
    return !holds(line, " refs/");
}

/* git joins a certificate's pkt-lines and splits them anew, so each must be one whole line. */
static bool read_line(struct git_commands *commands, struct cursor line)
{
    bool is_whole = cursor_skip_suffix(&line, "\n") && cursor_all(line, is_text);

    switch (commands->state) {
    case GIT_AT_START:
        return read_first(commands, line);
    case GIT_IN_COMMANDS:
        return read_command(commands, line);
    case GIT_IN_CERTIFICATE_HEAD:
        return is_whole && read_certificate_head(commands, line);
    case GIT_IN_CERTIFICATE_COMMANDS:
        if (!begins_signature(line))
            return is_whole && read_command(commands, line);
        commands->state = GIT_IN_SIGNATURE;
        return is_whole && buffer_length(&commands->refs) > 0;
    case GIT_IN_SIGNATURE:
        return is_whole && read_signature(commands, line);
    case GIT_IN_OPTIONS:
        return add_line(&commands->options, line);
    default:
        return false;
    }
}

static enum git_commands_state after_flush(const struct git_commands *commands)
{
    switch (commands->state) {
    case GIT_AT_START:
        return GIT_AT_END;
    case GIT_IN_COMMANDS:
    case GIT_AFTER_CERTIFICATE:
        return commands->has_options ? GIT_IN_OPTIONS : GIT_AT_PACK;
    case GIT_IN_OPTIONS:
        return GIT_AT_PACK;
    default:
        return GIT_INVALID;
    }
}

static bool is_reading(const struct git_commands *commands)
{
    return commands->state != GIT_AT_PACK && commands->state != GIT_INVALID;
}

static enum parse take_line(struct git_commands *commands)
{
    struct cursor input = buffer_view(&commands->pending), digits, line;
    uint64_t length;

    if (commands->pending.failed || (commands->state == GIT_AT_END && !cursor_at_end(&input)))
        return PARSE_INVALID;
    if (!cursor_take(&input, LENGTH_DIGITS, &digits))
        return PARSE_MORE;
    if (!cursor_to_number(digits, 16, PKT_LINE_MAX, &length) ||
        (length > 0 && length <= LENGTH_DIGITS) || commands->length + length > GIT_COMMANDS_MAX)
        return PARSE_INVALID;
    if (length == 0)
        commands->state = after_flush(commands);
    else if (!cursor_take(&input, length - LENGTH_DIGITS, &line))
        return PARSE_MORE;
    else if (!read_line(commands, line))
        return PARSE_INVALID;
    commands->length += length;
    buffer_consume(&commands->pending, length ?: LENGTH_DIGITS);
    return PARSE_DONE;
}

static void read_block(struct git_commands *commands, struct cursor block)
{
    enum parse result = PARSE_DONE;

    buffer_append_cursor(&commands->pending, block);
    while (result == PARSE_DONE && is_reading(commands))
        result = take_line(commands);
    if (result == PARSE_INVALID)
        commands->state = GIT_INVALID;
}

/* Not every server reads past the first member, so the commands must end within that. */
static void inflate_block(struct git_commands *commands, struct cursor compressed)
{
    z_stream *gzip = commands->gzip;
    uint8_t block[BLOCK_SIZE];
    int result;

    gzip->next_in = compressed.data;
    gzip->avail_in = (uInt)compressed.length;
    do {
        gzip->next_out = block;
        gzip->avail_out = sizeof(block);
        result = inflate(gzip, Z_NO_FLUSH);
        read_block(commands, cursor_make(block, sizeof(block) - gzip->avail_out));
    } while (result == Z_OK && is_reading(commands));
    if (is_reading(commands) &&
        (gzip->avail_in > 0 || (result != Z_BUF_ERROR && result != Z_STREAM_END)))
        commands->state = GIT_INVALID;
}

enum parse git_commands_feed(struct git_commands *commands, struct cursor bytes)
{
    while (!cursor_at_end(&bytes) && is_reading(commands))
        (commands->gzip ? inflate_block : read_block)(commands,
                                                      cursor_take_up_to(&bytes, BLOCK_SIZE));
    if (is_reading(commands))
        return PARSE_MORE;
    return commands->state == GIT_AT_PACK ? PARSE_DONE : PARSE_INVALID;
}

void git_append_line(struct buffer *out, struct cursor text)
{
    buffer_printf(out, "%04zx", LENGTH_DIGITS + text.length);
    buffer_append_cursor(out, text);
}

void git_append_band(struct buffer *out, uint8_t band, struct cursor text)
{
    while (!cursor_at_end(&text)) {
        struct cursor part = cursor_take_up_to(&text, BLOCK_SIZE);

        buffer_printf(out, "%04zx%c", LENGTH_DIGITS + sizeof(band) + part.length, band);
        buffer_append_cursor(out, part);
    }
}
