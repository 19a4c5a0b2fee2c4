#include "fwctl/supervisor/sealing.h"

#include "base/clock.h"
#include "base/folders.h"
#include "fwctl/say.h"

enum {
    INTERVAL_MS = 10000
};

/*
 * How long the gate waits for the signature, which takes well under a millisecond, at each try. A
 * seal that another record overtakes is tried again at the next call. The last wait is long, so
 * that a workload cannot keep its log unsealed by keeping the machine busy.
 */
static const uint8_t waits_ms[] = {3, 3, 3, 3, 3, 3, 3, 3, 200};

/* A container with a read-only root has nowhere lasting to keep a key. */
static bool choose_folder(struct supervisor *supervisor, struct error *error)
{
    AUTO_FREE char *state = folder_state(error);
    AUTO_FREE char *runtime = state || folder_may_recover(error) ? NULL : folder_runtime(error);

    if (!state && !runtime)
        return false;
    supervisor->key_folder = folder_join(state ?: runtime, "keys");
    if (!supervisor->key_folder)
        return error_no_memory(error);
    if (runtime && !supervisor->config.quiet)
        say("there is no writable state folder, so the log's key is %s/" SEAL_PUBLIC_FILE
            ", which may not last; copy it, or set XDG_STATE_HOME",
            supervisor->key_folder);
    return true;
}

bool sealing_open(struct supervisor *supervisor, struct error *error)
{
    const char *given = supervisor->config.key_folder;

    if (given && !(supervisor->key_folder = strdup(given)))
        return error_no_memory(error);
    supervisor->sealed_at = clock_now();
    return (given || choose_folder(supervisor, error)) &&
           seal_key_ensure(supervisor->key_folder, &supervisor->key, error);
}

static bool has_landed(const struct supervisor *supervisor)
{
    return supervisor->shared->seals != supervisor->seals;
}

/* The gate may be waiting from its answer until the seal comes, so a rehearsal first takes the slow
 * start of OpenSSL, the cold caches and any fault of the key's. */
static bool try_seal(struct supervisor *supervisor, uint8_t wait_ms, struct error *error)
{
    struct gate_process *gate = &supervisor->gate;
    struct seal seal = {0};

    if (!seal_make(supervisor->key_folder, &seal.prev, &seal, error))
        return false;
    /* A gate that is behind takes the last try's seal only just before it answers. */
    if (!gate_process_pause(gate, wait_ms) || has_landed(supervisor))
        return true;
    if (!seal_make(supervisor->key_folder, &gate->head.prev, &seal, error))
        return false;
    supervisor->sealed_seq = gate->head.seq + 1;
    gate_process_send(gate, GATE_SEAL, cursor_make(&seal, sizeof(seal)), NULL, 0);
    return true;
}

bool sealing_catch_up(struct supervisor *supervisor, struct error *error)
{
    const struct shared_state *shared = supervisor->shared;

    if (!supervisor->gate.pid)
        return true;
    if (has_landed(supervisor) || supervisor->seal_tries == ARRAY_SIZE(waits_ms))
        supervisor->seal_tries = 0;
    if (supervisor->seal_tries == 0) {
        if (clock_now() - supervisor->sealed_at < INTERVAL_MS ||
            (has_landed(supervisor) && shared->chain.seq == supervisor->sealed_seq))
            return true;
        supervisor->sealed_at = clock_now();
        supervisor->seals = shared->seals;
    }
    if (try_seal(supervisor, waits_ms[supervisor->seal_tries++], error))
        return true;
    supervisor->seal_tries = 0;
    return false;
}
