#include "proxy/push.h"

#include "proxy/request.h"
#include "proxy/wire/git_commands.h"

enum {
    BAND_DATA = 1,
    BAND_PROGRESS = 2,
    REPORT_MAX = 224 * 1024, /* with its head, it fits in a stream's output */
};

struct push {
    struct git_commands commands;
    struct http_body body; /* as it stands after `scanned` */
    size_t scanned;        /* of the client's input */
    struct push_facts facts;
    bool is_read;
    struct buffer report;
};

static const char malformed[] = "has commands that are malformed or too long";

/* False for any coding but one gzip. */
static bool read_coding(const struct http_request *head, bool *is_gzip)
{
    struct cursor fields = head->fields, name, value;

    while (http_take_field(&fields, &name, &value)) {
        if (!http_name_is(name, "content-encoding"))
            continue;
        if (*is_gzip || !(cursor_equals(value, "gzip") || cursor_equals(value, "x-gzip")))
            return false;
        *is_gzip = true;
    }
    return true;
}

static enum progress conclude(struct push *push, const char *fault)
{
    push->facts = (struct push_facts){buffer_view(&push->commands.refs),
                                      buffer_view(&push->commands.options), fault};
    push->is_read = true;
    return PROGRESS_DONE;
}

static enum progress begin(struct request *request)
{
    struct push *push = request->push = calloc(1, sizeof(*push));
    bool is_gzip = false, is_known = read_coding(&request->head, &is_gzip);

    if (!push || !git_commands_init(&push->commands, is_gzip))
        return PROGRESS_CUT;
    push->body = request->head.body;
    push->scanned = request->head_length;
    if (!is_known)
        return conclude(push, "has a content coding other than gzip");
    /* The origin cannot be asked yet. RFC 9110 §15.2: clients take a second 100 from it too. */
    if (request->head.expects_continue)
        buffer_append_string(&request->client->stream.out, "HTTP/1.1 100 Continue\r\n\r\n");
    downstream_set_timer(request->client, HEAD_TIMEOUT_MS);
    return PROGRESS_MOVED;
}

static enum parse scan(struct push *push, struct cursor input)
{
    struct cursor rest = input, data;
    enum parse result = PARSE_MORE;

    cursor_skip(&rest, push->scanned);
    while (result == PARSE_MORE && push->body.state != BODY_DONE) {
        enum parse framing = http_body_take(&push->body, &rest, &data);

        if (framing != PARSE_DONE)
            return framing;
        push->scanned = input.length - rest.length;
        result = git_commands_feed(&push->commands, data);
    }
    if (result != PARSE_MORE)
        return result;
    return push->commands.state == GIT_AT_END ? PARSE_DONE : PARSE_INVALID;
}

/* The head points into the input, so it is parsed anew whenever that moves. */
static enum io fill(struct request *request)
{
    struct stream *client = &request->client->stream;
    uintptr_t before = (uintptr_t)buffer_view(&client->in).data;
    enum io result = stream_fill(client);
    struct cursor input = buffer_view(&client->in);

    if ((uintptr_t)input.data != before)
        http_parse_request(cursor_take_up_to(&input, request->head_length), &request->head);
    return result;
}

enum progress push_read(struct request *request)
{
    struct stream *client = &request->client->stream;
    struct push *push = request->push;
    enum parse result;
    enum io filled;

    if (!push)
        return begin(request);
    stream_flush(client);
    result = scan(push, buffer_view(&client->in));
    if (result == PARSE_DONE)
        return conclude(push, NULL);
    if (result == PARSE_INVALID || buffer_length(&client->in) >= GIT_COMMANDS_MAX)
        return conclude(push, malformed);
    filled = fill(request);
    if (filled == IO_MOVED || (filled == IO_BLOCKED && !request->client->has_expired))
        return from_io(filled);
    return conclude(push, "never finished its commands");
}

const struct push_facts *push_facts(const struct request *request)
{
    return request->push && request->push->is_read ? &request->push->facts : NULL;
}

/* gitprotocol-pack(5), "Report Status". Every ref is rejected, since none was sent. */
static void append_statuses(const struct request *request, const struct verdict *verdict,
                            struct buffer *out)
{
    const struct http_request *head = &request->head;
    struct git_request git =
        git_request_parse(head->method, http_request_bare_path(head), http_request_query(head));
    AUTO_BUFFER struct buffer line = buffer_make(2 * (size_t)GIT_REF_MAX);
    struct cursor refs = request->push->facts.refs, ref;

    git_append_line(out, cursor_from_string("unpack ok\n"));
    while (cursor_take_until(&refs, '\n', &ref)) {
        const char *why = push_ref_refusal(&verdict->decision, git.repository, ref);

        cursor_skip_prefix(&ref, ":");
        buffer_truncate(&line, 0);
        buffer_printf(&line, "ng %.*s fwctl: %s\n", CURSOR_PRINT(ref),
                      why ?: "the push is refused as a whole");
        git_append_line(out, buffer_view(&line));
        out->failed |= line.failed;
    }
    buffer_append_string(out, "0000");
}

bool push_refuse(struct request *request, const struct verdict *verdict, const char *words)
{
    AUTO_BUFFER struct buffer statuses = buffer_make(REPORT_MAX), message = statuses;
    struct push *push = request_unsent(request) ? request->push : NULL;

    if (!push || verdict_cause(verdict) != REASON_GIT_REF || !verdict->push || push->facts.fault ||
        !push->commands.wants_report)
        return false;
    append_statuses(request, verdict, &statuses);
    buffer_printf(&message, "fwctl: %s\n", words);
    push->report = buffer_make(REPORT_MAX);
    if (push->commands.wants_side_band) {
        git_append_band(&push->report, BAND_PROGRESS, buffer_view(&message));
        git_append_band(&push->report, BAND_DATA, buffer_view(&statuses));
        buffer_append_string(&push->report, "0000");
    } else {
        buffer_append_cursor(&push->report, buffer_view(&statuses));
    }
    if (statuses.failed || push->report.failed)
        return false;
    request->is_under_way = true; /* its head is no more */
    stream_consume(&request->client->stream, push->scanned);
    return true;
}

enum progress push_drain(struct request *request)
{
    struct stream *client = &request->client->stream;
    struct push *push = request->push;
    struct cursor input = buffer_view(&client->in), rest = input, data;
    enum parse result = PARSE_DONE;

    stream_flush(client);
    while (result == PARSE_DONE && push->body.state != BODY_DONE)
        result = http_body_take(&push->body, &rest, &data);
    stream_consume(client, input.length - rest.length);
    if (result == PARSE_MORE)
        return from_io(stream_fill(client));
    buffer_printf(&client->out,
                  "HTTP/1.1 200 OK\r\nContent-Type: application/x-git-receive-pack-result\r\n"
                  "Content-Length: %zu\r\nConnection: close\r\n\r\n",
                  buffer_length(&push->report));
    buffer_append_cursor(&client->out, buffer_view(&push->report));
    return PROGRESS_DONE;
}

void push_release(struct request *request)
{
    if (!request->push)
        return;
    git_commands_free(&request->push->commands);
    buffer_free(&request->push->report);
    free(STEAL(request->push));
}
