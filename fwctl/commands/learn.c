/* `fwctl learn`: turns a log's queries and connections into observations for the learner. */
#include "policies/tools/learn.h"

#include <inttypes.h>
#include <unistd.h>

#include "base/fd.h"
#include "fwctl/commands/commands.h"
#include "fwctl/logs/sandbox_log.h"
#include "fwctl/say.h"
#include "policies/address_class.h"
#include "policies/decide.h"

static bool has(const struct record *record, const char *key, const char *value)
{
    return strcmp(record_text(record, key), value) == 0;
}

static bool has_reason(const struct record *record, enum reason reason)
{
    return has(record, "reason", reason_name(reason));
}

/* A tunnel that is refused for its protocol is logged with its rule's, not with what was spoken. */
static void read_protocol(const struct record *record, struct observation *seen)
{
    for (enum protocol protocol = PROTOCOL_TCP; protocol <= PROTOCOL_HTTP; protocol++) {
        if (has(record, "protocol", protocol_name(protocol))) {
            seen->has_protocol = true;
            seen->protocol = protocol;
        }
    }
    if (has_reason(record, REASON_PROTOCOL) &&
        (!seen->has_protocol || !has(record, "via", "transparent"))) {
        seen->has_protocol = true;
        seen->protocol = PROTOCOL_TCP;
    }
}

/* A name reaches a link-local address only if a rule for that address admits it too. */
static bool read_answers(struct learner *learner, const struct record *record,
                         struct observation *seen)
{
    const json_t *answers = record_member(record, "answers");

    for (size_t i = 0; i < json_array_size(answers); i++) {
        const char *text = json_string_value(json_array_get(answers, i));
        struct observation answer = {.port = seen->port, .outcome = seen->outcome};
        enum address_class class;

        if (!text || !host_parse(cursor_from_string(text), &answer.host) || !answer.host.is_address)
            continue;
        class = address_classify(&answer.host.address);
        seen->is_private |= class == ADDRESS_PRIVATE || class == ADDRESS_GUARDED;
        if (class == ADDRESS_GUARDED && !learn_add(learner, &answer))
            return false;
    }
    return true;
}

/* A public address that failed is this machine's own. */
static bool private_would_pass(const struct record *record)
{
    struct address address;

    return address_parse(cursor_from_string(record_text(record, "address")), &address) &&
           (address_classify(&address) == ADDRESS_PRIVATE ||
            address_classify(&address) == ADDRESS_PUBLIC);
}

/* False if the denial is no matter for a policy. */
static bool read_denial(const struct record *record, struct observation *seen)
{
    if (has_reason(record, REASON_CEILING)) {
        seen->refusal = "it is past the ceiling, in whole or in part";
        return true;
    }
    if (has_reason(record, REASON_DENY_RULE)) {
        seen->refusal = "a deny rule covers it";
        return true;
    }
    if (has_reason(record, REASON_PRIVATE_ADDRESS)) {
        seen->is_private = true;
        if (!private_would_pass(record))
            seen->refusal = "`private` would not admit its address";
        return true;
    }
    if (has_reason(record, REASON_NO_NAME))
        return seen->host.is_address;
    if (has_reason(record, REASON_PROTOCOL))
        return !*record_text(record, "detail");
    return has_reason(record, REASON_NOT_ALLOWED) || has_reason(record, REASON_PORT) ||
           has_reason(record, REASON_WILDCARD_BUDGET);
}

static bool read_record(struct learner *learner, const struct record *record)
{
    bool is_connection = record_is(record, "connect");
    uint64_t port = is_connection ? record_number(record, "port") : 0;
    struct observation seen = {.port = (uint16_t)port};
    bool is_usable = (is_connection ? port > 0 && port <= UINT16_MAX : record_is(record, "dns")) &&
                     host_parse(cursor_from_string(record_text(record, "host")), &seen.host);

    if (json_is_true(record_member(record, "quiet")))
        return true;
    if (has(record, "ceiling_reason", reason_name(REASON_RECORDS)))
        return true;
    if (has_reason(record, REASON_RECORDS)) {
        learner->records += record_count(record);
        return true;
    }
    if (has_reason(record, REASON_METHOD) || has_reason(record, REASON_PATH) ||
        has_reason(record, REASON_UPLOAD_BUDGET) || has_reason(record, REASON_FOREIGN_CREDENTIAL) ||
        has_reason(record, REASON_GIT_REF)) {
        learner->restricted += record_count(record);
        if (has(record, "verdict", "deny"))
            return true;
    }
    if (has(record, "verdict", "deny")) {
        seen.outcome = OUTCOME_DENIED;
        is_usable = is_usable && read_denial(record, &seen);
        if (!is_usable && !record_is(record, "request"))
            learner->skipped += record_count(record);
    } else if (has(record, "verdict", "observe")) {
        seen.outcome = OUTCOME_OBSERVED;
    } else if (!has(record, "verdict", "allow")) {
        return true;
    }
    if (!is_usable)
        return true;
    seen.is_inspected = json_is_true(record_member(record, "inspected"));
    if (is_connection)
        read_protocol(record, &seen);
    return read_answers(learner, record, &seen) && learn_add(learner, &seen);
}

struct learning {
    struct learner *learner;
    bool has_roles, has_start, met_ceiling;
    uint64_t bad_lines;
};

static bool visit(void *context, const struct record *record, struct error *error)
{
    struct learning *learning = context;

    learning->has_roles |= record_text(record, "role")[0] != '\0';
    learning->met_ceiling |= has_reason(record, REASON_CEILING);
    learning->has_start |= record_is(record, "start");
    return read_record(learning->learner, record) || error_no_memory(error);
}

int command_learn(const struct options *options)
{
    CLEANUP(sandbox_log_free) struct sandbox_log log = {0};
    CLEANUP(learn_free) struct learner learner = {0};
    AUTO_BUFFER struct buffer yaml = buffer_make(16 << 20);
    struct learning learning = {.learner = &learner};
    struct error error;

    if (!sandbox_log_find(options->operands[0], &log, &error) ||
        !sandbox_log_read(&log, visit, &learning, &learning.bad_lines, &error) ||
        !learn_format(&learner, &yaml, &error) ||
        !(fd_write_all(STDOUT_FILENO, buffer_view(&yaml)) ||
          error_errno(&error, "cannot write the policy")))
        return command_fail(EXIT_FAILURE, &error);
    if (learning.met_ceiling)
        say("some of what was asked for is past the ceiling, so no policy can allow it");
    if (learning.has_roles)
        say("some clients had roles, but this policy allows every client all that any asked for; "
            "move a role's own hosts under `roles`");
    if (learner.unlisted)
        say("the policy is incomplete: past %d hosts and ports, %" PRIu64
            " queries and connections got no rule",
            LEARN_NEEDS_MAX, learner.unlisted);
    if (learning.bad_lines)
        say("the policy may be incomplete: %" PRIu64 " of the lines in %s are not records",
            learning.bad_lines, log.path);
    else if (!learning.has_start)
        say("the policy covers only what is left in %s, which has no `start` record", log.path);
    return learning.bad_lines ? EXIT_FAILURE : EXIT_SUCCESS;
}
