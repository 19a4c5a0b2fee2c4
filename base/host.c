#include "base/host.h"

#include <stdio.h>

struct host host_from_address(const struct address *address)
{
    return (struct host){.is_address = true, .address = *address};
}

struct host host_from_name(const struct hostname *name)
{
    return (struct host){.name = *name};
}

bool host_parse(struct cursor text, struct host *host)
{
    host->is_address = !hostname_parse(text, &host->name);
    return !host->is_address || address_parse(text, &host->address);
}

bool host_equal(const struct host *a, const struct host *b)
{
    if (a->is_address != b->is_address)
        return false;
    return a->is_address ? address_equal(&a->address, &b->address)
                         : hostname_equal(&a->name, &b->name);
}

struct host_text host_format(const struct host *host, uint16_t port)
{
    struct host_text result;

    if (host->is_address) {
        struct endpoint endpoint = {host->address, port};
        struct address_text address =
            port ? endpoint_format(&endpoint) : address_format(&host->address);

        memcpy(result.text, address.text, sizeof(address.text));
    } else if (port) {
        snprintf(result.text, sizeof(result.text), "%s:%u", host->name.text, port);
    } else {
        memcpy(result.text, host->name.text, host->name.length + 1U);
    }
    return result;
}
