#include "fwctl/logs/verify.h"

#include <errno.h>

#include "base/folders.h"
#include "fwctl/logs/progress.h"

/* A user who has never run a sandbox has no key, and that is no error. */
static bool load_key(const char *path, struct logs_check *check, struct error *error)
{
    AUTO_FREE char *own = path ? NULL : folder_in_state("keys/" SEAL_PUBLIC_FILE, error);

    if (!path && !own)
        return !folder_may_recover(error);
    check->has_key = seal_key_read(path ?: own, &check->key, error);
    return check->has_key || (!path && error->code == ENOENT);
}

bool logs_verify(const struct sandbox_log *log, const char *key_path, struct logs_check *check,
                 bool (*visit)(void *context, const struct record *, struct error *), void *context,
                 struct error *error)
{
    CLEANUP(progress_end) struct progress progress = progress_begin();
    CLEANUP(reader_close) struct reader *reader = NULL;
    struct verifier *verifier = &check->verifier;
    enum reading reading = READING_FAILED;
    struct record record;

    if (!load_key(key_path, check, error))
        return false;
    verifier_init(verifier, check->has_key ? &check->key : NULL, log->id);
    reader = reader_open(log->path, error);
    while (reader && (reading = reader_next(reader, &record, error)) == READING_RECORD) {
        progress_step(&progress, reader);
        if (!verifier_add(verifier, &record, error) ||
            (visit && logs_owns(log, &record) && !visit(context, &record, error)))
            return false;
        if (!visit && verifier->outcome == VERIFY_BROKEN)
            break;
    }
    if (reading == READING_FAILED)
        return false;
    if (reader_fragment(reader, &record))
        verifier_add_fragment(verifier, &record);
    return verifier_finish(verifier, error);
}

void logs_check_free(struct logs_check *check)
{
    verifier_free(&check->verifier);
}
