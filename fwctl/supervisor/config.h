/* What a supervisor is asked to do. It is all borrowed, and what was not given is zero. */
#pragma once

#include "fwctl/layers.h"
#include "fwctl/vault/config.h"

struct supervisor_config {
    struct layers layers;
    struct vault_config keys;
    const char *name;
    const char *log;
    uint64_t log_max_size;
    uint64_t log_keep;
    const char *key_folder;
    const char *metrics;   /* ADDR:PORT */
    const char *ca_export; /* where to write the authority's certificate */
    bool watch;
    bool quiet;
};
