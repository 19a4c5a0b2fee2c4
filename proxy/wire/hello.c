#include "proxy/wire/hello.h"

enum {
    RECORD_HEADER_LENGTH = 5,
    RECORD_CONTENT_MAX = 16384,
    VERSION_MAJOR = 3,
    MESSAGE_CLIENT_HELLO = 1,
    RANDOM_LENGTH = 32,
    SESSION_ID_MAX = 32,
    EXTENSION_SERVER_NAME = 0,
    NAME_TYPE_HOST = 0,
};

/* RFC 8446 §5.1. Each byte of the header is judged as soon as it comes. */
static enum parse take_record(struct cursor *input, struct cursor *content)
{
    uint8_t type, major;
    uint16_t length;

    if (!cursor_take_u8(input, &type))
        return PARSE_MORE;
    if (type != TLS_RECORD_HANDSHAKE)
        return PARSE_INVALID;
    if (!cursor_take_u8(input, &major))
        return PARSE_MORE;
    if (major != VERSION_MAJOR)
        return PARSE_INVALID;
    if (!cursor_skip(input, 1) || !cursor_take_u16(input, &length))
        return PARSE_MORE;
    if (length == 0 || length > RECORD_CONTENT_MAX)
        return PARSE_INVALID;
    return cursor_take(input, length, content) ? PARSE_DONE : PARSE_MORE;
}

/* The message must end with a record: what followed it there would reach the server unchecked. */
static enum parse judge_progress(const struct hello_reader *reader)
{
    struct cursor header = cursor_make(reader->header, sizeof(reader->header));
    uint32_t length = 0;
    uint8_t type = 0;

    cursor_take_u8(&header, &type);
    cursor_take_u24(&header, &length);
    length += sizeof(reader->header);
    if (type != MESSAGE_CLIENT_HELLO || reader->wire_length > HELLO_WIRE_MAX)
        return PARSE_INVALID;
    if (reader->message_length < sizeof(reader->header))
        return PARSE_MORE;
    if (length > HELLO_MAX || reader->message_length > length)
        return PARSE_INVALID;
    return reader->message_length == length ? PARSE_DONE : PARSE_MORE;
}

static enum parse scan_records(struct hello_reader *reader, struct cursor input)
{
    enum parse result = reader->wire_length > 0 ? judge_progress(reader) : PARSE_MORE;
    struct cursor content;

    cursor_skip(&input, reader->wire_length);
    while (result == PARSE_MORE && (result = take_record(&input, &content)) == PARSE_DONE) {
        uint32_t position = reader->message_length;

        reader->wire_length += RECORD_HEADER_LENGTH + content.length;
        reader->message_length += content.length;
        while (position < sizeof(reader->header) &&
               cursor_take_u8(&content, &reader->header[position]))
            position++;
        result = judge_progress(reader);
    }
    return result;
}

/* RFC 6066 §3. With a second name in the list, we and the server might take different ones. */
static bool read_server_name(struct cursor extension, struct hostname *name)
{
    struct cursor names, text;
    uint8_t type;

    if (!cursor_take_u16_prefixed(&extension, &names) || !cursor_at_end(&extension))
        return false;
    if (!cursor_take_u8(&names, &type) || type != NAME_TYPE_HOST)
        return false;
    return cursor_take_u16_prefixed(&names, &text) && cursor_at_end(&names) &&
           hostname_parse(text, name);
}

static enum hello_result read_extensions(struct cursor extensions, struct hostname *name)
{
    enum hello_result result = HELLO_NAMELESS;
    struct cursor content;
    uint16_t type;

    while (!cursor_at_end(&extensions)) {
        if (!cursor_take_u16(&extensions, &type) ||
            !cursor_take_u16_prefixed(&extensions, &content))
            return HELLO_INVALID;
        if (type != EXTENSION_SERVER_NAME)
            continue;
        if (result == HELLO_NAMED || !read_server_name(content, name))
            return HELLO_INVALID;
        result = HELLO_NAMED;
    }
    return result;
}

/* RFC 8446 §4.1.2. Before TLS 1.3, a hello may end where its extensions would begin. */
static enum hello_result read_message(struct cursor message, struct hostname *name)
{
    struct cursor session, ciphers, compressions, extensions = {0};
    uint16_t version;

    if (!cursor_skip(&message, sizeof(uint32_t)) || !cursor_take_u16(&message, &version) ||
        !cursor_skip(&message, RANDOM_LENGTH) || !cursor_take_u8_prefixed(&message, &session) ||
        session.length > SESSION_ID_MAX || !cursor_take_u16_prefixed(&message, &ciphers) ||
        cursor_at_end(&ciphers) || ciphers.length % 2 != 0 ||
        !cursor_take_u8_prefixed(&message, &compressions) || cursor_at_end(&compressions))
        return HELLO_INVALID;
    if (!cursor_at_end(&message) &&
        (!cursor_take_u16_prefixed(&message, &extensions) || !cursor_at_end(&message)))
        return HELLO_INVALID;
    return read_extensions(extensions, name);
}

enum hello_result hello_read(struct hello_reader *reader, struct cursor input,
                             struct hostname *name)
{
    enum parse scanned = scan_records(reader, input);
    uint8_t message[HELLO_MAX];
    struct cursor content;
    size_t length = 0;

    if (scanned != PARSE_DONE)
        return scanned == PARSE_MORE ? HELLO_MORE : HELLO_INVALID;
    while (length < reader->message_length && take_record(&input, &content) == PARSE_DONE) {
        memcpy(&message[length], content.data, content.length);
        length += content.length;
    }
    return read_message(cursor_make(message, length), name);
}
