/* What the supervisor asks of a sandbox that runs: commands, signals, ports and its end. */
#include <errno.h>
#include <fcntl.h>

#include "base/channel.h"
#include "base/fd.h"
#include "launcher/private.h"

static bool give_order(struct launcher *launcher, enum init_order_type type,
                       struct init_order order, const int *fds)
{
    return channel_send(launcher->fds[INIT_FD_ORDERS], type, cursor_make(&order, sizeof(order)),
                        fds, fds ? EXEC_FDS : 0);
}

bool launcher_exec(struct launcher *launcher, uint64_t exec, const struct exec_setup *setup,
                   const int *fds)
{
    return give_order(launcher, ORDER_EXEC, (struct init_order){exec, .setup = *setup}, fds);
}

void launcher_signal_exec(struct launcher *launcher, uint64_t exec, int number, bool is_for_tree)
{
    give_order(launcher, is_for_tree ? ORDER_SIGNAL_TREE : ORDER_SIGNAL,
               (struct init_order){exec, .signal_number = number}, NULL);
}

void launcher_forward_ports(struct launcher *launcher, const struct policy *policy, uint16_t proxy)
{
    AUTO_BUFFER struct buffer ports = buffer_make(MESSAGE_DATA_MAX);
    const struct network_policy *network = &policy->network;

    if (!launcher->launch.guest)
        return;
    buffer_append_u16(&ports, proxy);
    for (const struct rule *rule = network->allow; rule < network->allow + network->allow_count;
         rule++)
        for (size_t i = 0; rule->kind == RULE_LOCALHOST && i < rule->port_count; i++)
            buffer_append_u16(&ports, rule->ports[i]);
    if (!channel_send(launcher->fds[INIT_FD_ORDERS], ORDER_PORTS, buffer_view(&ports), NULL, 0) ||
        ports.failed)
        notice_printf(&launcher->launch,
                      "some ports of `localhost` rules stay closed to the guest");
}

bool launcher_publish(struct launcher *launcher, uint16_t port, struct error *error)
{
    union socket_address address;
    socklen_t size = endpoint_to_socket(&(struct endpoint){ADDRESS_LOOPBACK_V4, port}, &address);
    AUTO_CLOSE int fd = -1;

    if (!launcher || !launcher->launch.guest)
        return true;
    fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (bind(fd, &address.any, size) < 0 && errno == EADDRINUSE) /* it is published already */
        return true;
    return (socket_port(fd) == port && listen(fd, SOMAXCONN) == 0 &&
            channel_send(launcher->fds[INIT_FD_ORDERS], ORDER_LISTEN, cursor_make(NULL, 0), &fd,
                         1)) ||
           error_errno(error, "cannot carry port %u to the guest", port);
}

int launcher_open_terminal(const struct launcher *launcher)
{
    return openat(launcher->fds[INIT_FD_ROOT], "dev/pts/ptmx", TERMINAL_MASTER_FLAGS);
}

/* Init may have been stopped from outside. */
void launcher_end(struct launcher *launcher)
{
    bool is_told = give_order(launcher, ORDER_END, (struct init_order){0}, NULL);

    launcher_signal(launcher, is_told ? SIGCONT : SIGKILL);
}
