/*
 * A client has one request under way at a time, on a connection to the real agent that lasts for
 * that request alone. So one that waits for a touch or a confirmation holds up no other, and the
 * real agent may restart between any two. The client's binding is sent first on each connection,
 * for keys that the real agent keeps to certain hosts.
 */
#include "gate/ssh/filter.h"

#include <errno.h>
#include <poll.h>
#include <time.h>
#include <unistd.h>

#include "base/channel.h"
#include "base/fd.h"
#include "gate/confine.h"

enum {
    CLIENTS_MAX = 128, /* more wait to be accepted */
    LENGTH_SIZE = 4,
    REQUEST_MAX = 32 << 10,
    REPLY_MAX = 256 << 10, /* as in OpenSSH */
    REST_MS = 50,
};

struct client {
    int fd;
    int agent; /* -1 unless a request is under way */
    bool is_binding;
    uint8_t expected; /* the type of a reply that is no failure */
    struct buffer request, reply, to_agent, to_client;
    struct ssh_binding binding;
};

struct filter {
    int channel;
    const struct ssh_rules *rules;
    struct client clients[CLIENTS_MAX];
};

static void put_message(struct buffer *out, struct cursor message)
{
    buffer_append_u32(out, (uint32_t)message.length);
    buffer_append_cursor(out, message);
}

static struct cursor message_in(const struct buffer *in)
{
    struct cursor bytes = buffer_view(in);

    cursor_skip(&bytes, LENGTH_SIZE);
    return bytes;
}

/* It reads nothing past the message. An end of the stream, or too long a message, is invalid. */
static enum parse receive(int fd, struct buffer *in)
{
    for (;;) {
        struct cursor bytes = buffer_view(in);
        uint32_t length;
        size_t missing =
            cursor_take_u32(&bytes, &length) ? length - bytes.length : LENGTH_SIZE - bytes.length;
        uint8_t *room;
        ssize_t count;

        if (missing == 0)
            return PARSE_DONE;
        if (!(room = buffer_reserve(in, missing)))
            return PARSE_INVALID;
        count = read(fd, room, missing);
        if (count <= 0)
            return count < 0 && errno == EAGAIN ? PARSE_MORE : PARSE_INVALID;
        buffer_commit(in, (size_t)count);
    }
}

static bool flush(int fd, struct buffer *out)
{
    struct cursor bytes = buffer_view(out);
    ssize_t count = write(fd, bytes.data, bytes.length);

    if (count > 0)
        buffer_consume(out, (size_t)count);
    return count > 0 || errno == EAGAIN;
}

static void end_request(struct client *client)
{
    fd_close(&client->agent);
    buffer_free(&client->request);
    buffer_free(&client->reply);
    buffer_free(&client->to_agent);
}

static void answer(struct client *client, uint8_t type)
{
    put_message(&client->to_client, cursor_make(&type, 1));
    end_request(client);
}

static void client_close(struct client *client)
{
    end_request(client);
    fd_close(&client->fd);
    buffer_free(&client->to_client);
    buffer_free(&client->binding.message);
}

static struct client client_make(int fd)
{
    return (struct client){.fd = fd,
                           .agent = -1,
                           .request = buffer_make(LENGTH_SIZE + REQUEST_MAX),
                           .to_agent = buffer_make(LENGTH_SIZE + REQUEST_MAX),
                           .reply = buffer_make(LENGTH_SIZE + REPLY_MAX),
                           .to_client = buffer_make(LENGTH_SIZE + REPLY_MAX)};
}

/* Returns the connection to the real agent, or -1. */
static int report(const struct filter *filter, const struct ssh_use *use)
{
    CLEANUP(message_close) struct message message = {0};

    return channel_send(filter->channel, SSH_FILTER_USE, cursor_make(use, sizeof(*use)), NULL, 0) &&
                   channel_receive(filter->channel, &message) && message.fd_count == 1
               ? fd_steal(&message.fds[0])
               : -1;
}

static bool hear_client(const struct filter *filter, struct client *client)
{
    enum parse result = receive(client->fd, &client->request);
    struct cursor request = message_in(&client->request);
    enum ssh_outcome outcome;
    struct ssh_use use;

    if (client->request.failed)
        report(filter, &(struct ssh_use){.fault = SSH_FAULT_MALFORMED});
    if (result != PARSE_DONE)
        return result == PARSE_MORE;
    outcome = ssh_judge(filter->rules, &client->binding, request, (uint64_t)time(NULL), &use);
    if (outcome != SSH_AGREE)
        client->agent = report(filter, &use);
    if (outcome != SSH_PASS || client->agent < 0) {
        answer(client, outcome == SSH_AGREE ? SSH_AGENT_SUCCESS : SSH_AGENT_FAILURE);
        return true;
    }
    client->expected =
        use.action == SSH_ACTION_LIST ? SSH_AGENT_IDENTITIES_ANSWER : SSH_AGENT_SIGN_RESPONSE;
    client->is_binding = buffer_length(&client->binding.message) > 0;
    put_message(&client->to_agent,
                client->is_binding ? buffer_view(&client->binding.message) : request);
    return true;
}

static void hear_agent(struct client *client)
{
    enum parse result = receive(client->agent, &client->reply);
    struct cursor reply = message_in(&client->reply), body = reply;
    uint8_t type;

    if (result == PARSE_MORE)
        return;
    if (result == PARSE_DONE && client->is_binding) { /* not every agent knows the extension */
        client->is_binding = false;
        buffer_free(&client->reply);
        put_message(&client->to_agent, message_in(&client->request));
    } else if (result == PARSE_DONE && cursor_take_u8(&body, &type) && type == client->expected) {
        put_message(&client->to_client, reply);
        end_request(client);
    } else {
        answer(client, SSH_AGENT_FAILURE);
    }
}

/* While the real agent has the request, the client is watched only for hanging up. */
static void watch(const struct client *client, struct pollfd pair[2])
{
    pair[0] = (struct pollfd){.fd = client->fd};
    pair[1] = (struct pollfd){.fd = client->agent};
    if (client->agent >= 0)
        pair[1].events = buffer_length(&client->to_agent) > 0 ? POLLOUT : POLLIN;
    else
        pair[0].events = buffer_length(&client->to_client) > 0 ? POLLOUT : POLLIN;
}

/* False once it is over. */
static bool step(const struct filter *filter, struct client *client, const struct pollfd pair[2])
{
    if (pair[0].revents && pair[0].events == POLLIN)
        return hear_client(filter, client);
    if (pair[0].revents)
        return pair[0].events == POLLOUT && flush(client->fd, &client->to_client);
    if (pair[1].events == POLLIN)
        hear_agent(client);
    else if (!flush(client->agent, &client->to_agent))
        answer(client, SSH_AGENT_FAILURE);
    return true;
}

/* poll takes no more entries than the limit on open files, so it gets only the places in use. */
static void serve(struct filter *filter, int listener)
{
    bool is_resting = false;

    for (size_t count = 0;;) {
        struct pollfd fds[1 + 2 * CLIENTS_MAX];

        fds[0] = (struct pollfd){count < CLIENTS_MAX && !is_resting ? listener : -1, POLLIN, 0};
        for (size_t i = 0; i < count; i++)
            watch(&filter->clients[i], &fds[1 + 2 * i]);
        if (TEMP_FAILURE_RETRY(poll(fds, 1 + 2 * count, is_resting ? REST_MS : -1)) < 0)
            return;
        for (size_t i = count; i-- > 0;) {
            const struct pollfd *pair = &fds[1 + 2 * i];
            struct client *client = &filter->clients[i];

            if ((pair[0].revents || pair[1].revents) &&
                (!step(filter, client, pair) || client->to_client.failed ||
                 client->to_agent.failed)) {
                client_close(client);
                *client = filter->clients[--count];
            }
        }
        is_resting = false;
        if (fds[0].revents) {
            int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

            is_resting = fd < 0;
            if (fd >= 0)
                filter->clients[count++] = client_make(fd);
        }
    }
}

int ssh_filter_main(int channel, int listener, const struct ssh_rules *rules)
{
    int keep[] = {channel, listener}, landlock;
    struct confinement confinement = {.name = SSH_FILTER_NAME,
                                      .uid = GATE_SAME_UID,
                                      .keep = keep,
                                      .keep_count = ARRAY_SIZE(keep),
                                      .drops_stderr = true};
    struct filter filter = {.channel = channel, .rules = rules};
    struct error error;

    if (!confine_detach(&confinement, &error) || !confine_files(&landlock, &error) ||
        !confine_network(&error) || !confine_system_calls(&error))
        channel_send_text(channel, SSH_FILTER_FAILED, error.message);
    /* If the supervisor died before its death could signal us, this fails. */
    else if (channel_send_text(channel, SSH_FILTER_CONFINED, ""))
        serve(&filter, listener);
    return EXIT_FAILURE;
}
