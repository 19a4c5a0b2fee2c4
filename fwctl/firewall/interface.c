#include "fwctl/firewall/interface.h"

#include "fwctl/firewall/links.h"

static const struct link *find(const struct links *links, const char *name, unsigned index)
{
    for (const struct link *link = links->items; link < links->items + links->count; link++)
        if (name ? strcmp(link->name, name) == 0 : link->index == index)
            return link;
    return NULL;
}

static bool leads_to_guests(const struct link *link)
{
    return strcmp(link->kind, "tun") == 0 || strcmp(link->kind, "veth") == 0;
}

/* Our rules see only what this machine routes. What a bridge or a macvlan switches passes them by.
 */
static bool check_link(const struct links *links, const struct link *link, struct error *error)
{
    const struct link *master = find(links, NULL, link->master);

    if (master)
        return error_set(error,
                         "%s is a port of %s, where its packets are not routed; use --interface %s",
                         link->name, master->name, master->name);
    if (strcmp(link->kind, "bridge") != 0)
        return leads_to_guests(link) ||
               error_set(error,
                         "%s is not a tap, a veth or a bridge; to fence this machine's own "
                         "traffic, leave --interface out",
                         link->name);
    for (const struct link *port = links->items; port < links->items + links->count; port++)
        if (port->master == link->index && !leads_to_guests(port) &&
            strcmp(port->kind, "dummy") != 0)
            return error_set(error,
                             "guests on %s can leave through its port %s without being routed; "
                             "give them a bridge of their own",
                             link->name, port->name);
    return true;
}

bool interface_examine(int rtnl_fd, struct ruleset *ruleset, struct error *error)
{
    AUTO_BUFFER struct buffer addresses = buffer_make(1 << 20);
    CLEANUP(links_free) struct links links = {0};
    const struct link *link;
    struct cursor first;
    bool is_uplink;

    if (!links_list(rtnl_fd, &links, error))
        return false;
    link = find(&links, ruleset->interface, 0);
    if (!link)
        return error_set(error, "there is no interface %s; make it first", ruleset->interface);
    if (!check_link(&links, link, error) ||
        !links_has_default_route(rtnl_fd, link->index, &is_uplink, error) ||
        !links_list_addresses(rtnl_fd, link->index, &addresses, error))
        return false;
    if (is_uplink)
        return error_set(error,
                         "%s carries this machine's default route; to fence this machine's own "
                         "traffic, leave --interface out",
                         link->name);
    first = buffer_view(&addresses);
    if (cursor_at_end(&first))
        return error_set(error,
                         "%s has no address; give it the one that guests use as their gateway",
                         link->name);
    ruleset->interface_index = link->index;

    first = cursor_take_up_to(&first, sizeof(ruleset->proxy_addresses));
    memcpy(ruleset->proxy_addresses, first.data, first.length);
    ruleset->proxy_address_count = first.length / sizeof(struct address);
    return true;
}

bool interface_follow(struct fence *fence, struct error *error)
{
    const struct descriptors *descriptors = &fence->descriptors;
    struct ruleset now = fence->ruleset;

    if (!interface_examine(fence->rtnl_fd, &now, error))
        return false;
    if (now.interface_index == fence->ruleset.interface_index)
        return true;
    for (size_t i = 0; i < descriptors->count; i++)
        if (descriptors->kinds[i] != DESCRIPTOR_NFLOG &&
            setsockopt(descriptors->fds[i], SOL_SOCKET, SO_BINDTOIFINDEX, &now.interface_index,
                       sizeof(int)) < 0)
            return error_set(error, "%s was made anew; run `fwctl up` again", now.interface);
    fence->ruleset.interface_index = now.interface_index;
    return true;
}
