#include "fwctl/supervisor/inside.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/netlink.h>
#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/json.h"
#include "base/privilege.h"
#include "fwctl/firewall/links.h"
#include "fwctl/split_protocol.h"

#ifndef SO_NETNS_COOKIE
#define SO_NETNS_COOKIE 71
#endif

enum {
    RULES_PATIENCE_MS = 10000,
    LISTENERS_MAX = 16,
    DEVICES_SIZE_MAX = 1 << 20,
    NAMED_INTERFACES_MAX = 16,
};

static int get_option(int fd, int name)
{
    socklen_t size = sizeof(int);
    int value;

    return getsockopt(fd, SOL_SOCKET, name, &value, &size) == 0 ? value : -1;
}

/* No two namespaces ever have the same, and none has 0. */
static uint64_t get_cookie(int fd)
{
    socklen_t size = sizeof(uint64_t);
    uint64_t cookie;

    return getsockopt(fd, SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &size) == 0 ? cookie : 0;
}

static bool is_of_kind(int fd, uint8_t kind)
{
    int domain = get_option(fd, SO_DOMAIN), type = get_option(fd, SO_TYPE);
    int protocol = get_option(fd, SO_PROTOCOL);
    bool is_ip = domain == AF_INET || domain == AF_INET6;

    switch (kind) {
    case DESCRIPTOR_DNS_UDP:
        return is_ip && type == SOCK_DGRAM && protocol == IPPROTO_UDP;
    case DESCRIPTOR_DNS_TCP:
    case DESCRIPTOR_TRANSPARENT:
    case DESCRIPTOR_EXPLICIT:
        return is_ip && protocol == IPPROTO_TCP && get_option(fd, SO_ACCEPTCONN) == 1;
    case DESCRIPTOR_NFLOG:
        return domain == AF_NETLINK && protocol == NETLINK_NETFILTER;
    default:
        return false;
    }
}

bool inside_check_listeners(const struct inside *inside, const struct descriptors *descriptors,
                            struct error *error)
{
    for (size_t i = 0; i < descriptors->count; i++) {
        uint8_t kind = descriptors->kinds[i];
        int fd = descriptors->fds[i];

        if (!is_of_kind(fd, kind) || get_cookie(fd) != inside->cookie)
            return error_set(error, "descriptor %zu is not a listener of the container's", i);
        /* The first member of a struct linger says whether it is on. */
        if (get_option(fd, SO_LINGER) != 0 ||
            (kind != DESCRIPTOR_NFLOG && !(fcntl(fd, F_GETFL) & O_NONBLOCK)))
            return error_set(error, "descriptor %zu could block the gate", i);
    }
    return true;
}

/* The file keeps to the namespace that the process was in when it was opened. */
static int open_devices(struct inside *inside)
{
    struct ucred peer;
    socklen_t size = sizeof(peer);
    char path[64];

    if (getsockopt(inside->connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
        return -1;
    inside->pid = peer.pid;
    snprintf(path, sizeof(path), "/proc/%d/net/dev", peer.pid);
    return open(path, O_RDONLY | O_CLOEXEC);
}

bool inside_receive(struct inside *inside, struct fence *fence, struct error *error)
{
    AUTO_CLOSE int own = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    struct descriptors *descriptors = &fence->descriptors;
    struct message message;

    /* The accepted end of a Unix connection belongs to the client's namespace. */
    inside->cookie = get_cookie(inside->connection);
    if (!inside->cookie || !get_cookie(own))
        return error_errno(error, "cannot tell network namespaces apart, which takes Linux 5.14");
    if (inside->cookie == get_cookie(own))
        return error_set(error, "it shares the gate's network; start it with --network none");
    /* The container names its interfaces. Asked of one that has just gone, the kernel would load
     * the module of that name for a caller with either of these. */
    if (!privilege_forgo(CAP_NET_ADMIN) || !privilege_forgo(CAP_SYS_MODULE))
        return error_errno(error, "cannot give up the right to load modules");
    inside->devices = open_devices(inside);
    if (!channel_receive(inside->connection, &message) || !fd_set_nonblocking(inside->connection))
        return error_errno(error, "cannot receive its listeners");
    if (message.type != SPLIT_HELLO)
        return error_set(error, "it is not this version of `fwctl up --connect`; restart it");
    if (message.length == 0 || message.length > LISTENERS_MAX ||
        message.fd_count != message.length + 1)
        return error_set(error, "its message is malformed");
    descriptors->count = message.length;
    memcpy(descriptors->kinds, message.data, descriptors->count);
    memcpy(descriptors->fds, message.fds, descriptors->count * sizeof(int));
    inside->probe = -1;
    for (size_t i = 0; i < descriptors->count; i++)
        if (get_option(descriptors->fds[i], SO_DOMAIN) == AF_INET)
            inside->probe = descriptors->fds[i];
    fence->ruleset.proxy_port = fence->ruleset.transparent_port = SPLIT_PROXY_PORT;
    inside->dialer = message.fds[descriptors->count];
    if (get_option(inside->dialer, SO_DOMAIN) != AF_UNIX ||
        get_option(inside->dialer, SO_TYPE) != SOCK_SEQPACKET ||
        get_cookie(inside->dialer) != inside->cookie || !fd_set_nonblocking(inside->dialer))
        return error_set(error, "its last descriptor is not a channel of the container's");
    return inside_check_listeners(inside, descriptors, error);
}

/* All of a policy that shows in the kernel's rules: its localhost ports, and which of those a name
 * has too. The names themselves stay here. */
static void write_rules(const struct network_policy *network, struct buffer *text)
{
    uint8_t local[(UINT16_MAX + 1) / NBBY] = {0}, named[sizeof(local)] = {0};

    for (size_t i = 0; i < network->allow_count; i++) {
        const struct rule *rule = &network->allow[i];
        struct port_list ports = rule_ports(rule);

        for (size_t j = 0; j < ports.count; j++) {
            if (rule->kind == RULE_LOCALHOST)
                setbit(local, ports.items[j]);
            else if (rule_is_for_names(rule))
                setbit(named, ports.items[j]);
        }
    }
    for (unsigned port = 1; port <= UINT16_MAX; port++) {
        if (isset(local, port))
            buffer_printf(text, "localhost:%u\n", port);
        if (isset(local, port) && isset(named, port))
            buffer_printf(text, "name.example:%u\n", port);
    }
}

/* The eventfd is only polled, since a read could be made to block. */
bool inside_send_rules(struct inside *inside, const struct policy *policy, struct error *error)
{
    AUTO_BUFFER struct buffer text = buffer_make(GATE_FILE_MAX);
    AUTO_CLOSE int file = -1, done = -1;
    struct pollfd waits[2];
    struct digest rules;

    write_rules(&policy->network, &text);
    rules = digest_bytes(buffer_view(&text));
    if (text.failed)
        return error_no_memory(error);
    if (strcmp(rules.text, inside->rules.text) == 0)
        return true;
    inside->rules = (struct digest){0};
    if ((file = fd_from_bytes("fwctl-rules", buffer_view(&text))) < 0 ||
        (done = eventfd(0, EFD_CLOEXEC)) < 0 ||
        !channel_send(inside->connection, SPLIT_RULES, cursor_make(NULL, 0), (int[]){file, done},
                      2))
        return error_errno(error, "cannot send the container its rules");
    waits[0] = (struct pollfd){.fd = done, .events = POLLIN};
    waits[1] = (struct pollfd){.fd = inside->connection, .events = POLLIN};
    TEMP_FAILURE_RETRY(poll(waits, ARRAY_SIZE(waits), RULES_PATIENCE_MS));
    if (!(waits[0].revents & POLLIN))
        return error_set(error, "the container did not load its rules");
    inside->rules = rules;
    return true;
}

/* A tunnel's module puts one of these in every namespace. It needs another interface to send by. */
static bool is_fallback_tunnel(struct cursor name)
{
    static const char *const names[] = {"erspan0", "gre0",    "gretap0", "ip6_vti0", "ip6gre0",
                                        "ip6tnl0", "ip_vti0", "sit0",    "tunl0"};

    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (cursor_equals(name, names[i]))
            return true;
    return false;
}

/* The file has two lines of headings, and then "NAME: COUNTS". No name has a colon. */
static bool take_name(struct cursor *lines, struct cursor *name)
{
    for (struct cursor line; cursor_take_field(lines, '\n', &line);)
        if (cursor_take_until(&line, ':', name) && !is_fallback_tunnel(*name = cursor_trim(*name)))
            return true;
    return false;
}

/*
 * An engine in the container makes bridges, and a veth for each container of its own. Those are
 * left out, unless some link leads here. An engine outside names its end eth0, or the like.
 */
static bool list_interfaces(const struct inside *inside, struct strings *names, bool *is_linked)
{
    AUTO_BUFFER struct buffer text = buffer_make(DEVICES_SIZE_MAX);
    struct cursor lines, name;
    bool has_engine = false;

    if (lseek(inside->devices, 0, SEEK_SET) < 0 || !fd_read_all(inside->devices, &text))
        return false;
    for (lines = buffer_view(&text); !has_engine && take_name(&lines, &name);)
        has_engine = links_ask_role(inside->probe, name) == LINK_BRIDGE;
    *is_linked = has_engine && links_may_reach(inside->pid, inside->is_linked);
    for (lines = buffer_view(&text);
         names->count < NAMED_INTERFACES_MAX && take_name(&lines, &name);)
        if ((!has_engine || *is_linked || links_ask_role(inside->probe, name) == LINK_OTHER) &&
            !strings_add_text(names, name))
            return false;
    return true;
}

bool inside_check_interfaces(struct inside *inside, struct error *error)
{
    CLEANUP(strings_free) struct strings names = {0};

    if (inside->devices >= 0 && !list_interfaces(inside, &names, &inside->is_linked))
        return error_errno(error, "cannot list the container's interfaces");
    return names.count <= 1 ||
           error_set(error, "the container has an interface besides lo; unless it made that "
                            "itself, its root can leave by it, so disconnect that network");
}

void inside_describe(const struct inside *inside, struct buffer *json)
{
    CLEANUP(strings_free) struct strings names = {0};

    if (!list_interfaces(inside, &names, &(bool){false}))
        return;
    json_open_object(json, "network");
    json_add_strings(json, "interfaces", &names);
    json_close_object(json);
}
