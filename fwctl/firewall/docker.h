/* Finds out where Docker's embedded resolver forwards to. dns/resolver.h says why we must know. */
#pragma once

#include "fwctl/firewall/fence.h"

/*
 * Does nothing unless `resolv_conf` names that resolver. Otherwise it asks it for a random name
 * while the fence rejects all DNS, and notes where dockerd tried to send that name. It leaves those
 * rules loaded, so load the real ones afterwards.
 */
bool docker_find_servers(struct fence *fence, struct cursor resolv_conf,
                         struct resolver_setup *setup, struct error *error);
