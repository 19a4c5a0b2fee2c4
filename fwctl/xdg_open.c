#include "fwctl/xdg_open.h"

#include <stdio.h>
#include <sys/un.h>

#include "base/channel.h"
#include "base/fd.h"
#include "fwctl/say.h"
#include "launcher/workload/launch.h"

static int hand_over(const char *address)
{
    const struct sockaddr_un place = {.sun_family = AF_UNIX, .sun_path = LAUNCHER_BROWSER_PATH};
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    struct message reply;

    if (strlen(address) > MESSAGE_DATA_MAX) {
        say("the address is longer than the limit of %d bytes", MESSAGE_DATA_MAX);
        return XDG_OPEN_REFUSED;
    }
    if (fd < 0 || connect(fd, (const struct sockaddr *)&place, sizeof(place)) < 0 ||
        !channel_send_text(fd, 0, address) || !channel_receive(fd, &reply)) {
        say("cannot reach the host's browser through %s: %m", LAUNCHER_BROWSER_PATH);
        return XDG_OPEN_REFUSED;
    }
    if (reply.length > 0)
        say("%s", (const char *)reply.data);
    /* say would cut a long one. The supervisor has found it to be printable. */
    if (reply.length > 0 && reply.type != XDG_OPEN_REFUSED)
        fprintf(stderr, "fwctl: open this address yourself: %s\n", address);
    return (int)reply.type;
}

int xdg_open_main(int argc, char **argv)
{
    static const char usage[] = "Usage: xdg-open https://HOST/...\n\n"
                                "Opens a page on the host, if the sandbox's policy lists HOST "
                                "under browser.\n";

    if (argc == 2 && argv[1][0] != '-')
        return hand_over(argv[1]);
    if (argc == 2 && strcmp(argv[1], "--version") == 0)
        return puts("xdg-open (fwctl " FWCTL_VERSION ")") < 0;
    if (argc == 2 && strcmp(argv[1], "--help") == 0)
        return fputs(usage, stdout) < 0;
    fputs(usage, stderr);
    return XDG_OPEN_USAGE;
}
