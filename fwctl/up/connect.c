/*
 * `fwctl up --connect`: the inside half. It is no part of the boundary, which is that the namespace
 * has no way out. It keeps no listener, so connections are refused while no gate has them.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/privilege.h"
#include "fwctl/firewall/links.h"
#include "fwctl/say.h"
#include "fwctl/split_protocol.h"
#include "fwctl/supervisor/detach.h"
#include "fwctl/up/split.h"
#include "policies/load/load.h"

enum {
    TURN_PATIENCE_MS = 15000, /* for the sandbox before ours to end */
    PORT_PATIENCE_MS = 5000,
    DIAL_PATIENCE_MS = 1000,
    CHECK_MS = 1000,
    RETRY_MS = 250,
    REFUSED_RETRY_MS = 1000,
};

struct half {
    const char *socket;
    struct fence fence;
    struct policy *rules; /* the last that came; or NULL */
    int connection, dialer;
    bool has_heard, is_ready;
    char sandbox[SANDBOX_ID_LENGTH + 1];
};

/* An abstract name belongs to the network namespace, and is free again when its holder dies. */
static bool claim_namespace(struct error *error)
{
    struct sockaddr_un name = {AF_UNIX, "\0fwctl-connect"};
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0); /* open until the exit */

    if (fd >= 0 && bind(fd, (struct sockaddr *)&name, sizeof(name)) == 0)
        return true;
    if (errno == EADDRINUSE)
        return error_set(error,
                         "`fwctl up --connect` is running in this network namespace already");
    return error_errno(error, "cannot make a socket");
}

static bool check_island(const struct fence *fence, struct error *error)
{
    CLEANUP(links_free) struct links links = {0};

    if (!links_list(fence->rtnl_fd, &links, error))
        return false;
    for (const struct link *link = links.items; link < links.items + links.count; link++)
        if (link_may_lead_out(link))
            return error_set(error,
                             "this container has the interface %s, by which its root could leave; "
                             "start it with --network none",
                             link->name);
    return privilege_has(CAP_NET_ADMIN) ||
           error_set(error, "`up --connect` needs NET_ADMIN: run it as root, and give the "
                            "container --cap-add NET_ADMIN");
}

static bool dial_outside(struct half *half, struct error *error)
{
    struct timeval patience = clock_interval(TURN_PATIENCE_MS);
    const char *name = path_name(half->socket);
    AUTO_FREE char *path = strndup(half->socket, (size_t)(name - half->socket));
    AUTO_CLOSE int folder = path ? open(path[0] ? path : ".", O_PATH | O_CLOEXEC) : -1;

    half->connection = folder < 0 ? -1 : socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (half->connection >= 0 &&
        setsockopt(half->connection, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) == 0 &&
        channel_attach(half->connection, folder, name, connect))
        return true;
    error_errno(error, "cannot reach the gate at %s", half->socket);
    return error_advise(error, "on the host, run `fwctl up --devcontainer` in the project's "
                               "folder, or `fwctl up --accept`");
}

/* A sandbox that is just ending still has the port. */
static bool listen_for_proxy(struct fence *fence, struct error *error)
{
    uint64_t deadline = clock_now() + PORT_PATIENCE_MS;

    while (!sockets_listen(&fence->descriptors, DESCRIPTOR_EXPLICIT, "", &fence->ruleset.proxy_port,
                           error)) {
        if (error->code != EADDRINUSE || clock_now() > deadline)
            return error_wrap(error, "the explicit proxy");
        poll(NULL, 0, RETRY_MS);
    }
    return true;
}

/* A refusal may have come already, so a failure to send is left for the reader to find. */
static bool hand_over(struct half *half, struct error *error)
{
    struct fence *fence = &half->fence;
    struct descriptors *descriptors = &fence->descriptors;
    int ends[2];

    fence->ruleset = (struct ruleset){.kind = RULESET_ISLAND, .proxy_port = SPLIT_PROXY_PORT};
    if (!links_wire_loopback(fence->rtnl_fd, false, error) || !fence_listen(fence, error) ||
        !fence_load(fence, half->rules, error) || !listen_for_proxy(fence, error))
        return false;
    if (!channel_open(ends))
        return error_errno(error, "cannot make a socket pair");
    half->dialer = ends[0];
    descriptors->fds[descriptors->count] = ends[1];
    channel_send(half->connection, SPLIT_HELLO, cursor_make(descriptors->kinds, descriptors->count),
                 descriptors->fds, descriptors->count + 1);
    close(ends[1]);
    descriptors_close(descriptors);
    return true;
}

static bool load_rules(struct half *half, int file, struct error *error)
{
    AUTO_BUFFER struct buffer text = buffer_make(POLICY_TEXT_MAX);
    AUTO_FREE struct policy_flag *flags = NULL;
    struct policy *rules;
    size_t count = 0;

    if (!fd_read_all(file, &text))
        return error_errno(error, "cannot read the rules");
    for (char *rest = (char *)buffer_string(&text), *line; (line = strtok_r(rest, "\n", &rest));) {
        struct policy_flag *flag = ARRAY_PUSH(flags, count);

        if (!flag)
            return error_no_memory(error);
        *flag = (struct policy_flag){"allow", line};
    }
    rules = policy_load(NULL, flags, count, error);
    if (!rules || !fence_load(&half->fence, rules, error)) {
        policy_free(rules);
        return false;
    }
    policy_free(half->rules);
    half->rules = rules;
    return true;
}

static bool hear_outside(struct half *half, struct error *error)
{
    CLEANUP(message_close) struct message message = {0};

    /* A peer that went with messages unread gives ECONNRESET once, ahead of what it had sent. */
    if (!channel_receive(half->connection, &message))
        return errno == ECONNRESET ||
               error_set(error, "the gate has gone; `fwctl status` on the host shows what is left");
    half->has_heard = true;
    if (message.type == SPLIT_REFUSED)
        return error_set(error, "the host refused this container: %s", (char *)message.data);
    if (message.type == SPLIT_READY)
        half->is_ready = cursor_to_string(cursor_make(message.data, message.length), half->sandbox,
                                          sizeof(half->sandbox));
    if (message.type != SPLIT_RULES || message.fd_count != 2)
        return true;
    if (load_rules(half, message.fds[0], error))
        return eventfd_write(message.fds[1], 1) == 0 || error_errno(error, "cannot answer");
    if (half->is_ready)
        say("%s", error->message);
    return half->is_ready;
}

/* The server may listen on either family. */
static int dial_loopback(uint16_t port)
{
    static const struct address loopbacks[] = {ADDRESS_LOOPBACK_V4, ADDRESS_LOOPBACK_V6};
    struct timeval patience = clock_interval(DIAL_PATIENCE_MS);

    for (size_t i = 0; i < ARRAY_SIZE(loopbacks); i++) {
        union socket_address server;
        socklen_t size = endpoint_to_socket(&(struct endpoint){loopbacks[i], port}, &server);
        AUTO_CLOSE int fd = socket(server.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);

        if (setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) == 0 &&
            connect(fd, &server.any, size) == 0)
            return fd_steal(&fd);
    }
    return -1;
}

static void hear_forwarder(struct half *half)
{
    CLEANUP(message_close) struct message request = {0};
    AUTO_CLOSE int fd = -1;

    if (!channel_receive(half->dialer, &request)) {
        fd_close(&half->dialer);
        return;
    }
    fd = dial_loopback((uint16_t)request.type);
    channel_send(half->dialer, request.type, cursor_make(NULL, 0), &fd, fd >= 0);
}

/* One wait. False once the connection is over. */
static bool step(struct half *half, struct error *error)
{
    struct pollfd waits[] = {{.fd = half->connection, .events = POLLIN},
                             {.fd = half->dialer, .events = POLLIN}};
    int count = poll(waits, ARRAY_SIZE(waits), half->has_heard ? CHECK_MS : TURN_PATIENCE_MS);

    if (count == 0 && !half->has_heard)
        return error_set(error,
                         "the gate at %s serves another container, and takes one at a time; "
                         "stop that one",
                         half->socket);
    if (count == 0 && !fence_is_intact(&half->fence))
        fence_load(&half->fence, half->rules, error);
    if (waits[1].revents)
        hear_forwarder(half);
    return !waits[0].revents || hear_outside(half, error);
}

static bool attach(struct half *half, struct error *error)
{
    half->has_heard = half->is_ready = false;
    if (!dial_outside(half, error) || !hand_over(half, error))
        return false;
    while (!half->is_ready)
        if (!step(half, error))
            return false;
    return true;
}

static void hang_up(struct half *half)
{
    descriptors_close(&half->fence.descriptors);
    fd_close(&half->connection);
    fd_close(&half->dialer);
}

/* A listener that is new, or that its user has started again, takes this namespace back. */
static _Noreturn void stay(struct half *half)
{
    struct error error;

    for (;;) {
        while (step(half, &error))
            continue;
        say("%s; the network is closed until `fwctl up` is run there again", error.message);
        do {
            hang_up(half);
            poll(NULL, 0, half->has_heard && !half->is_ready ? REFUSED_RETRY_MS : RETRY_MS);
        } while (!attach(half, &error));
        say("%s is up", half->sandbox);
    }
}

/* As a container's pid 1, we get no signal that has no handler. */
static void on_signal(UNUSED int number)
{
    _exit(EXIT_SUCCESS);
}

static void warn_of_exits(void)
{
    CLEANUP(strings_free) struct strings lines = {0};

    hazards_find_exits(&(struct hazard_scope){.is_island = true}, &lines);
    for (size_t i = 0; i < lines.count; i++)
        say("warning: %s", lines.items[i]);
}

int split_connect(const struct options *options)
{
    struct half half = {options->connect, fence_make(), .connection = -1, .dialer = -1};
    int ready = -1, status;
    struct error error;

    if (!options->foreground && (ready = detach_begin(&status)) < 0)
        return status;
    half.fence.wants_owner = true;
    signal(SIGPIPE, SIG_IGN);
    if (fence_open(&half.fence, &error) && check_island(&half.fence, &error) &&
        claim_namespace(&error) && attach(&half, &error)) {
        signal(SIGTERM, on_signal);
        signal(SIGINT, on_signal);
        warn_of_exits();
        if (!options->quiet)
            say("%s is up: this container is fenced, and its gate, policy and log are on the host",
                half.sandbox);
        if (ready >= 0)
            detach_finish(ready);
        stay(&half);
    }
    say("%s", error.message);
    hang_up(&half);
    fence_close(&half.fence);
    policy_free(half.rules);
    return EXIT_FAILURE;
}
