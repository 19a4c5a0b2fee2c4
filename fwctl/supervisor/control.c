#include "fwctl/supervisor/control.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/folders.h"
#include "fwctl/say.h"
#include "fwctl/supervisor/asking.h"
#include "fwctl/supervisor/records.h"
#include "fwctl/supervisor/reloading.h"
#include "launcher/launcher.h"

enum {
    REQUEST_TIMEOUT_MS = 5000,
    COMMANDS_PATIENCE_MS = 3000,
    BACKLOG = 256
};

struct control_client {
    struct supervisor *supervisor;
    LIST_ENTRY(control_client) link;
    struct event *request;
    struct ucred peer;
    bool awaits_end; /* of a sandbox that it stopped */
    char *outcome;   /* of its reload, while that waits for the secrets' commands */
};

static void free_with_descriptor(struct event *event)
{
    int fd = event_get_fd(event);

    event_free(event);
    close(fd);
}

static void client_free(struct control_client *client)
{
    LIST_REMOVE(client, link);
    free_with_descriptor(client->request);
    free(client->outcome);
    free(client);
}

/* The requests that only a sandbox takes. `*extra` may get a descriptor for the reply. */
static bool serve_sandbox(const struct control_client *client, struct message *message,
                          struct buffer *text, int *extra, struct error *error)
{
    struct supervisor *supervisor = client->supervisor;
    struct port_mapping mapping;

    if (!supervisor->placement.kind->is_sandbox)
        return error_set(error, "%s is not a sandbox of `fwctl run`", supervisor->id);
    switch (message->type) {
    case CONTROL_EXEC:
        return exec_begin(supervisor, event_get_fd(client->request), message, error);
    case CONTROL_TERMINAL:
        *extra = launcher_open_terminal(supervisor->placement.launcher);
        return *extra >= 0 || error_errno(error, "cannot make a terminal in the sandbox");
    case CONTROL_PUBLISH:
        if (!port_mapping_parse(cursor_make(message->data, message->length), &mapping, error) ||
            !publish_add(supervisor, &mapping, error))
            return false;
        buffer_printf(text, "%u", mapping.host_port);
        return true;
    default:
        return exec_discard(supervisor, message, error);
    }
}

static enum control_reply answer(struct control_client *client, struct message *message,
                                 struct buffer *text, int *extra)
{
    struct supervisor *supervisor = client->supervisor;
    uint32_t request = message->type;
    struct error error;
    char by[64];

    switch (request) {
    case CONTROL_QUESTIONS:
        asking_list(supervisor, text);
        return CONTROL_DONE;
    case CONTROL_ANSWER:
        return asking_answer(supervisor, cursor_make(message->data, message->length),
                             client->peer.uid, text);
    case CONTROL_IDENTIFY:
    case CONTROL_STATUS:
        gate_process_ping(&supervisor->gate);
        records_describe_live(supervisor, request == CONTROL_STATUS, text);
        return text->failed ? CONTROL_FAILED : CONTROL_DONE;
    case CONTROL_RELOAD:
        snprintf(by, sizeof(by), "fwctl reload, uid %u", client->peer.uid);
        return reload_policy(
            supervisor, by,
            message->length == sizeof(struct control_edit) ? (const void *)message->data : NULL,
            text);
    case CONTROL_STOP:
        client->awaits_end = supervisor->placement.kind->is_sandbox;
        if (client->awaits_end)
            launcher_end(supervisor->placement.launcher);
        else
            event_base_loopbreak(supervisor->base);
        return CONTROL_DONE;
    case CONTROL_EXEC:
    case CONTROL_TERMINAL:
    case CONTROL_DISCARD:
    case CONTROL_PUBLISH:
        if (serve_sandbox(client, message, text, extra, &error))
            return CONTROL_DONE;
        buffer_append_string(text, error.message);
        return CONTROL_FAILED;
    default:
        buffer_printf(text, "%s was started by an older fwctl, which cannot do that",
                      supervisor->id);
        return CONTROL_FAILED;
    }
}

/* `extra` is a second descriptor, or -1. */
static bool send_reply(int fd, enum control_reply reply, struct cursor text, int extra)
{
    AUTO_CLOSE int file = fd_from_bytes("fwctl-reply", text);

    return channel_send(fd, reply, cursor_make(NULL, 0), (int[]){file, extra}, extra >= 0 ? 2 : 1);
}

/* So that the new values are in force when `fwctl reload` returns, unless a command is slow. */
static bool defer_reply(struct control_client *client, struct buffer *text)
{
    struct timeval patience = clock_interval(COMMANDS_PATIENCE_MS);

    return renewals_are_reloading(&client->supervisor->renewals) &&
           (client->outcome = strdup(buffer_string(text))) &&
           event_add(client->request, &patience) == 0;
}

static void reply_late(struct control_client *client)
{
    AUTO_BUFFER struct buffer text = buffer_make(AUDIT_RECORD_MAX);

    buffer_append_string(&text, client->outcome);
    renewals_advise(&client->supervisor->renewals, &text);
    if (!send_reply(event_get_fd(client->request), CONTROL_DONE, buffer_view(&text),
                    client->supervisor->placement.network))
        say("%s", buffer_string(&text));
    client_free(client);
}

void control_finish_reloads(struct control *control)
{
    const struct control_client *client;

    LIST_FOREACH(client, &control->clients, link)
        if (client->outcome)
            event_active(client->request, EV_TIMEOUT, 0);
}

static void on_request(evutil_socket_t fd, short events, void *context)
{
    AUTO_BUFFER struct buffer text = buffer_make(AUDIT_RECORD_MAX);
    CLEANUP(message_close) struct message message = {0};
    struct control_client *client = context;
    AUTO_CLOSE int extra = -1;
    enum control_reply reply;

    if (client->outcome) {
        reply_late(client);
        return;
    }
    if (!channel_receive(fd, &message)) {
        if (events || errno != EAGAIN)
            client_free(client);
        return;
    }
    event_del(client->request);
    reply = answer(client, &message, &text, &extra);
    if (client->awaits_end ||
        (message.type == CONTROL_RELOAD && reply == CONTROL_DONE && defer_reply(client, &text)))
        return;
    if ((message.type != CONTROL_EXEC || reply != CONTROL_DONE) &&
        !send_reply(fd, reply, buffer_view(&text),
                    extra >= 0 ? extra : client->supervisor->placement.network) &&
        message.type == CONTROL_RELOAD)
        say("%s", buffer_string(&text)); /* whoever asked has not waited to hear it */
    if (message.type != CONTROL_STOP)
        client_free(client);
}

void control_report_end(struct control *control, enum control_reply reply, struct cursor text)
{
    const struct control_client *client;

    LIST_FOREACH(client, &control->clients, link)
        if (client->awaits_end)
            send_reply(event_get_fd(client->request), reply, text, -1);
}

/* False if nobody was waiting. */
static bool accept_client(struct supervisor *supervisor)
{
    AUTO_CLOSE int fd = accept4(event_get_fd(supervisor->control.listener), NULL, NULL,
                                SOCK_NONBLOCK | SOCK_CLOEXEC);
    AUTO_FREE struct control_client *client = calloc(1, sizeof(*client));
    struct timeval timeout = clock_interval(REQUEST_TIMEOUT_MS);
    socklen_t size = sizeof(client->peer);

    if (fd < 0 || !client || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &client->peer, &size) < 0 ||
        client->peer.uid != geteuid())
        return fd >= 0;
    client->supervisor = supervisor;
    client->request = event_new(supervisor->base, fd, EV_READ, on_request, client);
    if (!client->request)
        return true;
    event_add(client->request, &timeout);
    LIST_INSERT_HEAD(&supervisor->control.clients, client, link);
    on_request(fd_steal(&fd), 0, STEAL(client)); /* it may be here already */
    return true;
}

static void on_connection(UNUSED evutil_socket_t listener, UNUSED short events, void *context)
{
    accept_client(context);
}

void control_catch_up(struct supervisor *supervisor)
{
    for (int i = 0; i <= BACKLOG && accept_client(supervisor); i++)
        continue;
}

bool control_name(struct control *control, const char *id, struct error *error)
{
    AUTO_FREE char *folder = folder_runtime(error);
    char name[SANDBOX_ID_LENGTH + sizeof(CONTROL_FACTS_SUFFIX)];

    if (!folder)
        return false;
    snprintf(name, sizeof(name), "%s" CONTROL_SUFFIX, id);
    control->path = folder_join(folder, name);
    snprintf(name, sizeof(name), "%s" CONTROL_FACTS_SUFFIX, id);
    control->facts_path = folder_join(folder, name);
    return (control->path && control->facts_path) || error_no_memory(error);
}

void control_keep_facts(const struct supervisor *supervisor)
{
    AUTO_BUFFER struct buffer facts = buffer_make(AUDIT_RECORD_MAX);
    const char *path = supervisor->control.facts_path;
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);

    records_describe_live(supervisor, false, &facts);
    if (fd < 0 || facts.failed || !fd_write_all(fd, buffer_view(&facts)))
        unlink(path);
}

/* It gets its name only once it listens, since a socket that refuses connections is swept away. */
bool control_open(struct supervisor *supervisor, struct error *error)
{
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    AUTO_FREE char *path = folder_runtime(error);
    AUTO_CLOSE int folder = path ? open(path, O_PATH | O_DIRECTORY | O_CLOEXEC) : -1;
    struct control *control = &supervisor->control;
    char name[sizeof(supervisor->id) + sizeof(CONTROL_SUFFIX)];

    if (!path || (!control->path && !control_name(control, supervisor->id, error)))
        return false;
    snprintf(name, sizeof(name), "%s" CONTROL_SUFFIX, supervisor->id);
    if (fd < 0 || folder < 0 || !channel_attach(fd, folder, supervisor->id, bind) ||
        fchmodat(folder, supervisor->id, 0600, 0) < 0 || listen(fd, BACKLOG) < 0 ||
        renameat(folder, supervisor->id, folder, name) < 0)
        return error_errno(error, "cannot make a control socket in %s", path);
    control_keep_facts(supervisor);
    control->listener =
        event_new(supervisor->base, fd, EV_READ | EV_PERSIST, on_connection, supervisor);
    if (control->listener)
        fd_steal(&fd);
    return (control->listener && event_add(control->listener, NULL) == 0) || error_no_memory(error);
}

void control_close(struct control *control)
{
    if (control->facts_path)
        unlink(control->facts_path);
    if (control->path)
        unlink(control->path);
    free(STEAL(control->facts_path));
    free(STEAL(control->path));
    if (control->listener)
        free_with_descriptor(STEAL(control->listener));
    while (!LIST_EMPTY(&control->clients))
        client_free(LIST_FIRST(&control->clients));
}
