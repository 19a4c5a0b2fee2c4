#include "fwctl/firewall/docker.h"

#include <linux/netfilter/nfnetlink_log.h>
#include <poll.h>
#include <stdio.h>
#include <sys/fsuid.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/packet.h"
#include "dns/wire.h"
#include "fwctl/firewall/netlink.h"

/* Some versions never answer when every server fails, so silence after a observation ends it too.
 */
enum {
    FIRST_NOTICE_MS = 2000,
    NEXT_NOTICE_MS = 100,
    LABEL_LENGTH = 16
};

static const struct endpoint docker = {DOCKER_RESOLVER, 53};

struct probe {
    char label[LABEL_LENGTH + 1];
    struct resolver_setup *setup;
    uint64_t deadline;
};

/* Docker 26 and later list their servers, and mark those that they ask from outside the container.
 */
static bool forwards_only_from_host(struct cursor text)
{
    struct cursor line, server;

    while (cursor_take_field(&text, '\n', &line)) {
        if (!cursor_skip_prefix(&line, "# ExtServers: ["))
            continue;
        while (cursor_take_word(&line, &server))
            if (!cursor_skip_prefix(&server, "host("))
                return false;
        return true;
    }
    return false;
}

/* The rules go by the uid that opened a socket. */
static int open_as(uid_t uid)
{
    uid_t own = (uid_t)setfsuid(uid);
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    setfsuid(own);
    return fd;
}

static bool send_probe(int fd, struct probe *probe)
{
    static const uint8_t header[12] = {[2] = 1 /* recursion desired */, [5] = 1 /* one question */};
    AUTO_BUFFER struct buffer query = buffer_make(DNS_UDP_MAX);
    union socket_address destination;
    socklen_t size = endpoint_to_socket(&docker, &destination);
    unsigned long long secret;

    if (getrandom(&secret, sizeof(secret), 0) != sizeof(secret))
        return false;
    snprintf(probe->label, sizeof(probe->label), "%016llx", secret);
    buffer_append(&query, header, sizeof(header));
    buffer_printf(&query, "%c%s%cinvalid", LABEL_LENGTH, probe->label, (int)strlen("invalid"));
    buffer_append_u8(&query, 0);
    buffer_append_u16(&query, DNS_TYPE_A);
    buffer_append_u16(&query, 1 /* the Internet class */);
    return connect(fd, &destination.any, size) == 0 && fd_write_all(fd, buffer_view(&query));
}

/* The workload may be sending queries too, but cannot know the name. */
static int on_notice(const struct nlmsghdr *header, void *context)
{
    struct cursor bytes = netlink_attribute(header, sizeof(struct nfgenmsg), NFULA_PAYLOAD);
    struct probe *probe = context;
    struct resolver_setup *setup = probe->setup;
    struct packet packet;

    if (!packet_parse(bytes, &packet) ||
        !memmem(bytes.data, bytes.length, probe->label, LABEL_LENGTH) ||
        setup->docker_server_count == ARRAY_SIZE(setup->docker_servers))
        return MNL_CB_OK;
    setup->docker_servers[setup->docker_server_count++] = packet.destination;
    probe->deadline = clock_now() + NEXT_NOTICE_MS;
    return MNL_CB_OK;
}

static void watch(struct probe *probe, int notices, int answer)
{
    struct pollfd fds[] = {{.fd = notices, .events = POLLIN}, {.fd = answer, .events = POLLIN}};
    _Alignas(struct nlmsghdr) char block[8192];

    probe->deadline = clock_now() + FIRST_NOTICE_MS;
    for (uint64_t now; (now = clock_now()) < probe->deadline;) {
        ssize_t count = recv(notices, block, sizeof(block), MSG_DONTWAIT);

        if (count > 0)
            mnl_cb_run(block, (size_t)count, 0, 0, on_notice, probe);
        else if (fds[1].revents)
            return;
        else
            poll(fds, ARRAY_SIZE(fds), (int)(probe->deadline - now));
    }
}

bool docker_find_servers(struct fence *fence, struct cursor resolv_conf,
                         struct resolver_setup *setup, struct error *error)
{
    CLEANUP(descriptors_close) struct descriptors notices = {0};
    struct probe probe = {.setup = setup};
    struct fence rejecting = *fence;
    struct resolv_conf conf;
    AUTO_CLOSE int fd = -1;

    resolv_conf_parse(resolv_conf, &conf);
    if (!endpoint_equal(&conf.servers[0], &docker) || forwards_only_from_host(resolv_conf))
        return true;
    rejecting.ruleset.dns_udp_port = 0;
    if (!sockets_open_nflog(&notices, DESCRIPTOR_NFLOG, &rejecting.ruleset.log_group, error) ||
        !fence_load(&rejecting, NULL, error))
        return false;
    fd = open_as(fence->ruleset.gate_uid);
    if (fd < 0 || !send_probe(fd, &probe))
        return error_errno(error, "cannot ask Docker's resolver");
    watch(&probe, notices.fds[0], fd);
    return true;
}
