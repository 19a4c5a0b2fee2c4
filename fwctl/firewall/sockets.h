/* The sockets on which the gate meets the workload. They are made in the workload's namespace. */
#pragma once

#include "base/channel.h"
#include "gate/protocol.h"

/* Owned. Zeroed is empty. */
struct descriptors {
    uint8_t kinds[MESSAGE_FDS_MAX]; /* enum gate_descriptor */
    int fds[MESSAGE_FDS_MAX];
    size_t count;
};

/* Takes `fd`, even if it fails. */
bool descriptors_add(struct descriptors *descriptors, enum gate_descriptor kind, int fd,
                     struct error *error);
void descriptors_close(struct descriptors *descriptors);

bool sockets_listen_at(struct descriptors *descriptors, enum gate_descriptor kind,
                       const char *interface, const struct endpoint *endpoint, struct error *error);

/* At one address, where [::] takes IPv4 too. Port 0 is filled in. With `shares_port`, other
 * processes of this uid can listen there as well. */
bool sockets_listen_openly(struct descriptors *descriptors, enum gate_descriptor kind,
                           struct endpoint *endpoint, bool shares_port, struct error *error);

/* For `interface` below: all of them. None can have this name. */
#define SOCKETS_EVERYWHERE "/"

/*
 * Listens on one port in both families, or in IPv4 alone where IPv6 is off: on loopback, or on
 * every address of `interface` unless that is empty. If `*port` is 0, it picks one.
 */
bool sockets_listen(struct descriptors *descriptors, enum gate_descriptor kind,
                    const char *interface, uint16_t *port, struct error *error);

/* The same, but if `*port` is taken, it picks another. */
bool sockets_listen_or_move(struct descriptors *descriptors, enum gate_descriptor kind,
                            const char *interface, uint16_t *port, struct error *error);

/* Lets the listeners take, and answer, what tproxy hands them for other addresses. */
bool sockets_take_any_address(const struct descriptors *descriptors);

/* Subscribes to an NFLOG group that is free, and says which. */
bool sockets_open_nflog(struct descriptors *descriptors, enum gate_descriptor kind, uint16_t *group,
                        struct error *error);

/* Those that listen at SOCKETS_EVERYWHERE take no packet until this, so that nothing from outside
 * is queued for the gate before the rules are there to keep it out. */
void sockets_admit(const struct descriptors *descriptors);
