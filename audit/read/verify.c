/*
 * Anybody can compute a chain, so only a seal vouches for the lines before it. Each sandbox must
 * have a last seal of its own: one that continues a log signs whatever it finds there. So
 * does an `apply`, `undo` or `discard`, whose seal therefore counts for that one record alone.
 */
#include "audit/read/verify.h"

#include <inttypes.h>
#include <stdio.h>

void verifier_init(struct verifier *verifier, const struct public_key *key, const char *only)
{
    *verifier = (struct verifier){.key = key, .only = only, .chain = chain_first()};
}

void verifier_free(struct verifier *verifier)
{
    while (verifier->statement_count > 0)
        statement_free(verifier->statements[--verifier->statement_count]);
}

/* Keeps the first reason for the worst outcome. With no `record`, it is about the last one. */
PRINTF(4, 5)
static void fail(struct verifier *verifier, enum verify_outcome outcome,
                 const struct record *record, const char *format, ...)
{
    va_list arguments;

    if (outcome <= verifier->outcome)
        return;
    verifier->outcome = outcome;
    va_start(arguments, format);
    vsnprintf(verifier->problem.message, sizeof(verifier->problem.message), format, arguments);
    va_end(arguments);
    if (record || verifier->records > 0)
        error_wrap(&verifier->problem, "%s:%" PRIu64, record ? record->file : verifier->file,
                   record ? record->line_number : verifier->line_number);
}

static bool has_form(const struct record *record)
{
    return record_has_number(record, "seq") &&
           strlen(record_text(record, "prev")) == DIGEST_LENGTH &&
           record_text(record, "sandbox")[0] && record_text(record, "event")[0];
}

static void check_link(struct verifier *verifier, const struct record *record)
{
    uint64_t seq = record_number(record, "seq"), due = verifier->chain.seq;
    const char *prev = record_text(record, "prev");

    if (!has_form(record)) {
        fail(verifier, VERIFY_BROKEN, record, "this line is not a record");
    } else if (record_number(record, "v") != AUDIT_VERSION) {
        fail(verifier, VERIFY_BROKEN, record, "this is not a version %d record", AUDIT_VERSION);
    } else if (verifier->records == 0 && seq > 0) {
        fail(verifier, VERIFY_INCOMPLETE, record,
             "the log's beginning is missing, so it is not whole: it starts at record %" PRIu64
             ", as it may after --log-keep",
             seq);
        verifier->chain.seq = seq;
        memcpy(verifier->chain.prev.text, prev, DIGEST_LENGTH);
    } else if (seq != due) {
        fail(verifier, VERIFY_BROKEN, record,
             "record %" PRIu64 " stands where record %" PRIu64 " belongs", seq, due);
    } else if (strcmp(prev, verifier->chain.prev.text) != 0) {
        if (verifier->records == 0)
            fail(verifier, VERIFY_BROKEN, record, "the first record's `prev` is not zero");
        else
            fail(verifier, VERIFY_BROKEN, NULL,
                 "this line does not have the hash that %s:%" PRIu64
                 " holds for it; one of the two was changed",
                 record->file, record->line_number);
    }
}

/* The only line that a seal with this key id and signature may be, at this point of the log. */
static void spell_seal(const struct verifier *verifier, const struct record *record,
                       struct buffer *line)
{
    json_open_object(line, NULL);
    json_add_number(line, "v", AUDIT_VERSION);
    json_add_number(line, "seq", verifier->chain.seq);
    json_add_string(line, "time", verifier->records ? verifier->time : record_text(record, "time"));
    json_add_string(line, "sandbox",
                    verifier->records ? verifier->sandbox : record_text(record, "sandbox"));
    json_add_string(line, "event", "seal");
    json_add_string(line, "key_id", record_text(record, "key_id"));
    json_add_string(line, "sig", record_text(record, "sig"));
    json_add_string(line, "prev", verifier->chain.prev.text);
    json_close_object(line);
}

static bool check_seal(struct verifier *verifier, const struct record *record)
{
    AUTO_BUFFER struct buffer line = buffer_make(8 * record->line.length + 4096);
    const char *key_id = record_text(record, "key_id");

    spell_seal(verifier, record, &line);
    if (line.failed)
        return false;
    verifier->seals++;
    if (!cursor_equals(record->line, buffer_string(&line)))
        fail(verifier, VERIFY_BROKEN, record, "this seal was changed");
    else if (!verifier->key)
        fail(verifier, VERIFY_UNTRUSTED, record,
             "sealed with key %.16s, and you have no key; name the signer's with --key", key_id);
    else if (strcmp(key_id, verifier->key->id) != 0)
        fail(verifier, VERIFY_UNTRUSTED, record,
             "sealed with key %.16s, not with the trusted key %s; if the log is somebody else's, "
             "name their key with --key",
             key_id, verifier->key->id);
    else if (!seal_is_valid(verifier->key, &verifier->chain.prev, record_text(record, "sig")))
        fail(verifier, VERIFY_BROKEN, record,
             "the signature does not match: this seal, or a line since the seal before it, was "
             "changed");
    return true;
}

static bool close_statement(struct verifier *verifier)
{
    struct statement *statement = STEAL(verifier->open);

    if (!statement)
        return true;
    if (!statement->ended[0])
        fail(verifier, VERIFY_INCOMPLETE, NULL,
             "sandbox %s has no `end`: it is still running, it was killed, or the log was cut off",
             statement->id);
    else if (!statement->is_sealed)
        fail(verifier, VERIFY_INCOMPLETE, NULL, "sandbox %s has no final seal", statement->id);
    return statement_finish(statement);
}

static bool counts(const struct verifier *verifier, const char *id)
{
    return !verifier->only[0] || strcmp(id, verifier->only) == 0;
}

static bool open_statement(struct verifier *verifier, const struct record *record)
{
    const char *id = record_text(record, "sandbox");

    if (!counts(verifier, id))
        return true;
    if (!record_is(record, "start"))
        fail(verifier, VERIFY_INCOMPLETE, record, "sandbox %.32s has no `start`", id);
    verifier->open = statement_new(id);
    if (!verifier->open)
        return false;
    if (verifier->statement_count == VERIFY_STATEMENTS_MAX) {
        statement_free(verifier->statements[0]);
        verifier->statement_count--;
        for (size_t i = 0; i < verifier->statement_count; i++)
            verifier->statements[i] = verifier->statements[i + 1];
    }
    verifier->statements[verifier->statement_count++] = verifier->open;
    verifier->sandboxes++;
    return true;
}

/* Its sandbox has no statement if that was rotated away, or is not among the latest. */
static bool add_late(struct verifier *verifier, const struct record *record)
{
    const char *id = record_text(record, "sandbox");

    verifier->is_seal_due = counts(verifier, id);
    for (size_t i = verifier->statement_count; i-- > 0;)
        if (strcmp(verifier->statements[i]->id, id) == 0)
            return statement_add_late(verifier->statements[i], record);
    return true;
}

static void check_no_seal_is_due(struct verifier *verifier)
{
    if (verifier->is_seal_due)
        fail(verifier, VERIFY_INCOMPLETE, NULL,
             "this record of what became of the changes of sandbox %s has no seal",
             verifier->sandbox);
}

static bool follow_sandbox(struct verifier *verifier, const struct record *record)
{
    bool is_new = record_is(record, "start") || !verifier->open ||
                  strcmp(record_text(record, "sandbox"), verifier->sandbox) != 0;

    if (verifier->is_seal_due && record_is(record, "seal")) {
        verifier->is_seal_due = false;
        return true;
    }
    check_no_seal_is_due(verifier);
    verifier->is_seal_due = false;
    if (record_is_late(record))
        return close_statement(verifier) && add_late(verifier, record);
    if (is_new && (!close_statement(verifier) || !open_statement(verifier, record)))
        return false;
    return !verifier->open || statement_add(verifier->open, record);
}

/* As snprintf's "%s", which takes longer than the record's hash. */
static void copy_text(char *to, size_t size, const char *text)
{
    *(char *)mempcpy(to, text, strnlen(text, size - 1)) = '\0';
}

static void move_past(struct verifier *verifier, const struct record *record)
{
    if (record->line_number == 1) {
        snprintf(verifier->file, sizeof(verifier->file), "%s", record->file);
        verifier->files++;
    }
    verifier->line_number = record->line_number;
    copy_text(verifier->time, sizeof(verifier->time), record_text(record, "time"));
    copy_text(verifier->sandbox, sizeof(verifier->sandbox), record_text(record, "sandbox"));
    chain_advance(&verifier->chain, record->line);
    verifier->records++;
    verifier->unsealed = record_is(record, "seal") ? 0 : verifier->unsealed + 1;
}

bool verifier_add(struct verifier *verifier, const struct record *record, struct error *error)
{
    if (verifier->outcome != VERIFY_BROKEN)
        check_link(verifier, record);
    if (verifier->outcome == VERIFY_BROKEN)
        return true;
    if ((record_is(record, "seal") && !check_seal(verifier, record)) ||
        !follow_sandbox(verifier, record))
        return error_no_memory(error);
    move_past(verifier, record);
    return true;
}

void verifier_add_fragment(struct verifier *verifier, const struct record *fragment)
{
    if (counts(verifier, verifier->sandbox))
        fail(verifier, VERIFY_INCOMPLETE, fragment, "the log stops in the middle of this line");
}

bool verifier_finish(struct verifier *verifier, struct error *error)
{
    /* A log that was cut off before its first seal is not one that never had any. */
    if (verifier->seals == 0 && verifier->open && verifier->open->ended[0] &&
        !verifier->open->has_key)
        fail(verifier, VERIFY_UNSEALED, NULL,
             "the chain holds, but with no seal the log is incomplete: anybody could have made it");
    if (!close_statement(verifier))
        return error_no_memory(error);
    check_no_seal_is_due(verifier);
    if (verifier->records == 0)
        fail(verifier, VERIFY_INCOMPLETE, NULL, "the log is empty");
    else if (verifier->sandboxes == 0)
        fail(verifier, VERIFY_INCOMPLETE, NULL, "the log ends with no record of sandbox %s",
             verifier->only[0] ? verifier->only : verifier->sandbox);
    return true;
}

const char *verify_outcome_name(enum verify_outcome outcome)
{
    static const char *const names[] = {
        [VERIFY_WHOLE] = "verified",    [VERIFY_INCOMPLETE] = "incomplete",
        [VERIFY_UNSEALED] = "unsealed", [VERIFY_UNTRUSTED] = "untrusted",
        [VERIFY_BROKEN] = "broken",
    };

    return names[outcome];
}
