/*
 * What the relay and the guest say over the link. Both are this program, so there is no version.
 * The guest's frames carry no data: all else that it says travels in streams.
 */
#pragma once

#include <limits.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include "base/channel.h"
#include "launcher/init.h"
#include "launcher/vm/link.h"

enum vm_frame {
    VM_HELLO = LINK_OTHER, /* from the guest: the link is open */
    VM_SETUP,              /* a struct vm_setup, and its lists */
    VM_READY,              /* from the guest: it takes orders */
    VM_ORDER,              /* a struct vm_order */
    VM_PORTS,              /* the data of ORDER_PORTS */
    VM_RESIZE,             /* a struct vm_terminal */
    VM_CLOCK,              /* the host's time, as a struct timespec */
    VM_FINISH,             /* the command has exited, so all else is to be killed */
    VM_FULL,               /* from the guest, at its end: its scratch space is full */
    VM_ENDED,              /* from the guest: no process is left, and all is written out */
};

/* At the end the guest, and then the monitor, have this long to deliver what was sent. */
enum {
    VM_DRAIN_MS = 10000,
    VM_DRAIN_POLL_MS = 10,
};

/* Each string ends with a NUL, and each list with an empty one. */
enum vm_list {
    VM_LIST_ENVIRONMENT,
    VM_LIST_LIVE, /* paths that the guest must not cache */
    VM_LIST_SOCKETS,
    VM_LIST_COMMANDS,
    VM_LIST_DENIED_CALLS,
    VM_LISTS
};

struct vm_setup {
    uid_t uid;
    gid_t gid;
    bool is_root, is_nested, has_virtiofs;
    uint64_t scratch_bytes;
    struct limits_policy limits;
    struct rlimit open_files;
    char hostname[HOST_NAME_MAX + 1];
};

struct vm_terminal {
    uint32_t stream; /* 0 for none */
    struct winsize size;
};

struct vm_order {
    enum init_order_type type;
    struct init_order order;
    uint32_t streams[EXEC_FDS]; /* for ORDER_EXEC; the standard ones may be the same */
    struct vm_terminal terminal;
    struct termios modes;
};

/* A target of the link is a TCP port on loopback, or this plus an index into VM_LIST_SOCKETS. */
#define VM_TARGET_SOCKETS 65536U

static inline int vm_socket_type(const char *path)
{
    return strcmp(path, LAUNCHER_BROWSER_PATH) == 0 ? SOCK_SEQPACKET : SOCK_STREAM;
}

/* What every monitor gives the guest. The subnet is of the IETF's own, which no network uses. */
#define VM_TAG_SYSTEM "system" /* the view, read-only */
#define VM_TAG_LIVE   "live"   /* the view, over 9p or virtiofs */
#define VM_SUBNET_V4  "192.0.0.32/27"
#define VM_NETMASK_V4 "255.255.255.224"
#define VM_ROUTER_V4  "192.0.0.34"
#define VM_GUEST_V4   "192.0.0.47"
#define VM_SUBNET_V6  "fd66:7763:746c:1::/64"
#define VM_ROUTER_V6  "fd66:7763:746c:1::2"
#define VM_GUEST_V6   "fd66:7763:746c:1::15"

/* In the initramfs. */
#define VM_LIBRARIES "/libraries"
#define VM_MODULES   "/modules" /* named so that they sort in the order of loading */
#define VM_MODULE_INDEX                                                                            \
    "/modules.index" /* for a root guest: their folder, a NUL, and the index                       \
                      */
