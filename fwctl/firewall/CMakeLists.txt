folder_library(fwctl_firewall
    SOURCES docker.c fence.c fence_transfer.c interface.c links.c netlink.c nft.c nft_rule.c
        readback.c ruleset.c sockets.c
    LINKS base policies dns gate_protocol Library::mnl Library::nftnl)
