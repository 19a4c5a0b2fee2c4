#include "fwctl/supervisor/browser.h"

#include <stddef.h>

void *browser_start(UNUSED struct supervisor *supervisor, UNUSED int listener, struct error *error)
{
    error_set(error, "cannot apply the key browser");
    return NULL;
}

void browser_stop(UNUSED void *state)
{
}
