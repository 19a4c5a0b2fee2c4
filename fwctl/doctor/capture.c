/* Plays both the workload and the gate, to see that the kernel does what the rules say. */
#include <errno.h>
#include <poll.h>

#include "base/fd.h"
#include "fwctl/doctor/doctor.h"
#include "fwctl/firewall/fence.h"

enum {
    PATIENCE_MS = 2000,
    HTTPS_PORT = 443,
    DNS_PORT = 53
};

/* Reserved for documentation by RFC 5737 and RFC 3849. */
#define NOWHERE_V4 ADDRESS_V4(192, 0, 2, 1)
/* clang-format off */
#define NOWHERE_V6 {{0x20, 0x01, 0x0d, 0xb8, [15] = 1}}
/* clang-format on */

struct probe {
    struct endpoint destination;
    int type;
    enum gate_descriptor receiver;
};

static bool confirm_destination(const struct probe *probe, int listener, struct error *error)
{
    AUTO_CLOSE int accepted = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    struct endpoint found;

    if (accepted < 0 ||
        !socket_destination(accepted, address_family(&probe->destination.address), &found))
        return error_errno(error, "cannot learn where the connection was going");
    return endpoint_equal(&found, &probe->destination) ||
           error_set(error, "the kernel gives the wrong destination");
}

static const struct probe probes[CAPTURE_TRIALS] = {
    [CAPTURE_TCP_V4] = {{NOWHERE_V4, HTTPS_PORT}, SOCK_STREAM, DESCRIPTOR_TRANSPARENT},
    [CAPTURE_TCP_V6] = {{NOWHERE_V6, HTTPS_PORT}, SOCK_STREAM, DESCRIPTOR_TRANSPARENT},
    [CAPTURE_DNS] = {{NOWHERE_V4, DNS_PORT}, SOCK_DGRAM, DESCRIPTOR_DNS_UDP},
    [CAPTURE_REJECTION] = {{NOWHERE_V4, HTTPS_PORT}, SOCK_DGRAM, DESCRIPTOR_NFLOG},
};

/* -1 where IPv6 is off. */
static int find_receiver(const struct descriptors *descriptors, const struct probe *probe)
{
    for (size_t i = 0; i < descriptors->count; i++) {
        int family;
        socklen_t size = sizeof(family);

        if (descriptors->kinds[i] == probe->receiver &&
            getsockopt(descriptors->fds[i], SOL_SOCKET, SO_DOMAIN, &family, &size) == 0 &&
            (family == AF_NETLINK || family == address_family(&probe->destination.address)))
            return descriptors->fds[i];
    }
    return -1;
}

static bool send_probe(const struct probe *probe, int receiver, struct error *error)
{
    union socket_address destination;
    socklen_t size = endpoint_to_socket(&probe->destination, &destination);
    AUTO_CLOSE int client =
        socket(destination.any.sa_family, probe->type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    struct pollfd arrival = {.fd = receiver, .events = POLLIN};

    if (client < 0 || (connect(client, &destination.any, size) < 0 && errno != EINPROGRESS))
        return error_errno(error, "cannot connect to %s",
                           endpoint_format(&probe->destination).text);
    if (probe->type == SOCK_DGRAM) {
        /* A packet that the output hook drops fails the call that sent it, with EPERM. */
        bool is_sent = send(client, "?", 1, 0) >= 0;

        if (!is_sent && probe->receiver != DESCRIPTOR_NFLOG)
            return error_errno(error, "cannot send a datagram");
        if (is_sent && probe->receiver == DESCRIPTOR_NFLOG)
            return error_set(error, "the datagram was let through");
    }
    if (poll(&arrival, 1, PATIENCE_MS) != 1)
        return error_set(error, "nothing arrived in %d s", PATIENCE_MS / 1000);
    return probe->type != SOCK_STREAM || confirm_destination(probe, receiver, error);
}

bool doctor_try_capture(const struct policy *policy, struct trial captures[CAPTURE_TRIALS],
                        struct error *error)
{
    CLEANUP(fence_close) struct fence fence = fence_make();

    if (!fence_begin_sandbox(&fence, error) || !fence_finish_sandbox(&fence, policy, error))
        return false;
    for (size_t i = 0; i < CAPTURE_TRIALS; i++) {
        int receiver = find_receiver(&fence.descriptors, &probes[i]);

        captures[i].is_skipped = receiver < 0 && i == CAPTURE_TCP_V6;
        captures[i].has_passed =
            captures[i].is_skipped || send_probe(&probes[i], receiver, &captures[i].error);
    }
    return true;
}
