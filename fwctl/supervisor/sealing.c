#include "fwctl/supervisor/sealing.h"

#include "base/clock.h"
#include "base/folders.h"
#include "fwctl/say.h"

enum {
    INTERVAL_MS = 10000
};

/* A container with a read-only root has nowhere lasting to keep a key. */
bool sealing_open(struct supervisor *supervisor, struct error *error)
{
    AUTO_FREE char *state = folder_state(error);
    AUTO_FREE char *runtime = state || folder_may_recover(error) ? NULL : folder_runtime(error);

    if (!state && !runtime)
        return false;
    supervisor->sealed_at = clock_now();
    supervisor->key_folder = folder_join(state ?: runtime, "keys");
    if (!supervisor->key_folder)
        return error_no_memory(error);
    if (runtime && !supervisor->config.quiet)
        say("there is no writable state folder, so the log's key is %s/" SEAL_PUBLIC_FILE
            ", which may not last; copy it, or set XDG_STATE_HOME",
            supervisor->key_folder);
    return seal_key_ensure(supervisor->key_folder, &supervisor->key, error);
}

/* The gate stands still from its answer until the seal comes, so the first, slow use of OpenSSL is
 * made before. */
bool sealing_catch_up(struct supervisor *supervisor, struct error *error)
{
    struct gate_process *gate = &supervisor->gate;
    struct seal seal = {0};

    if (!gate->pid || clock_now() - supervisor->sealed_at < INTERVAL_MS ||
        supervisor->shared->chain.seq == supervisor->sealed_seq)
        return true;
    supervisor->sealed_at = clock_now();
    if (supervisor->sealed_seq == 0 && !seal_make(supervisor->key_folder, &seal.prev, &seal, error))
        return false;
    if (!gate_process_pause(gate))
        return true;
    if (!seal_make(supervisor->key_folder, &gate->head.prev, &seal, error))
        return false;
    supervisor->sealed_seq = gate->head.seq + 1;
    gate_process_send(gate, GATE_SEAL, cursor_make(&seal, sizeof(seal)), NULL, 0);
    return true;
}
