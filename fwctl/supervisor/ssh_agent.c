#include "fwctl/supervisor/ssh_agent.h"

#include <stddef.h>

void *ssh_agent_start(UNUSED struct supervisor *supervisor, UNUSED int listener,
                      struct error *error)
{
    error_set(error, "cannot apply the key ssh");
    return NULL;
}

void ssh_agent_stop(UNUSED void *state)
{
}
