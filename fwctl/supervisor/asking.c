#include "fwctl/supervisor/asking.h"

#include "policies/ceiling.h"

/* It comes from another process, so it is made anew from its bytes. */
static bool copy_approval(const struct approval *from, struct approval *to)
{
    struct approval raw;
    uint8_t is_address;

    memcpy(&raw, from, sizeof(raw));
    memcpy(&is_address, &raw.host.is_address, sizeof(is_address));
    *to = (struct approval){.state = raw.state, .port = raw.port};
    if (!is_address)
        return hostname_parse(
            cursor_make(raw.host.name.text, strnlen(raw.host.name.text, HOSTNAME_MAX)),
            &to->host.name);
    to->host = host_from_address(&raw.host.address);
    return true;
}

void asking_list(const struct supervisor *supervisor, struct buffer *text)
{
    const struct approvals *approvals = &supervisor->shared->approvals;
    struct approval question;

    for (size_t i = 0; i < APPROVALS_MAX && i < approvals->count; i++)
        if (copy_approval(&approvals->items[i], &question) && question.state == APPROVAL_ASKED)
            buffer_printf(text, "%s\n", host_format(&question.host, question.port).text);
}

/* Why an answer would have no effect, or NULL. It counts only where the policy leaves a question.
 */
static const char *find_obstacle(const struct policy *policy, const struct approval *answer)
{
    struct decision decision = policy_decide(policy, &answer->host, answer->port ?: 443);

    if (answer->state == APPROVAL_NO)
        return decision.reason ? NULL : "a rule allows it; use `fwctl deny`";
    if (decision.reason == REASON_DENY_RULE)
        return "a deny rule covers it";
    if (decision.reason && policy_needs_rule(policy, NULL, &answer->host, answer->port))
        return "it is not public, which takes a rule; use `fwctl allow`";
    return NULL;
}

enum control_reply asking_answer(struct supervisor *supervisor, struct cursor data, uid_t by,
                                 struct buffer *outcome)
{
    static const char *const words[] = {
        [APPROVAL_YES] = "yes", [APPROVAL_NO] = "no", [APPROVAL_ONCE] = "once"};
    AUTO_BUFFER struct buffer members = buffer_make(MESSAGE_DATA_MAX);
    AUTO_BUFFER struct buffer order = buffer_make(2 * MESSAGE_DATA_MAX);
    struct approval answer;
    struct error error;
    const struct ceiling *ceiling;
    const char *obstacle;
    char who[64];

    if (data.length != sizeof(answer) || !copy_approval((const void *)data.data, &answer) ||
        answer.state >= ARRAY_SIZE(words) || !words[answer.state]) {
        buffer_append_string(
            outcome,
            "that answer is malformed; was the sandbox started by another version of fwctl?");
        return CONTROL_INVALID;
    }
    ceiling = ceilings_refuse(&supervisor->policy->ceilings, &answer.host, answer.port);
    if (ceiling && answer.state != APPROVAL_NO) {
        buffer_printf(outcome, "no answer changes the verdict on %s: it is past the ceiling %s",
                      host_format(&answer.host, answer.port).text, ceiling->path);
        return CONTROL_FAILED;
    }
    obstacle = find_obstacle(supervisor->policy, &answer);
    if (obstacle) {
        buffer_printf(outcome, "no answer changes the verdict on %s: %s",
                      host_format(&answer.host, answer.port).text, obstacle);
        return CONTROL_FAILED;
    }
    snprintf(who, sizeof(who), "fwctl approve, uid %u", by);
    json_add_string(&members, "by", who);
    json_add_string(&members, "policy_hash", supervisor->policy_hash.text);
    json_add_string(&members, "answer", words[answer.state]);
    json_add_string(&members, "host", host_format(&answer.host, 0).text);
    if (answer.port)
        json_add_number(&members, "port", answer.port);
    buffer_append(&order, &answer, sizeof(answer));
    buffer_append_cursor(&order, buffer_view(&members));
    gate_process_send_file(&supervisor->gate, GATE_ANSWER, "", buffer_view(&order));
    if (!gate_process_await(&supervisor->gate, GATE_DONE, &error)) {
        buffer_printf(outcome, "%s; answer again", error.message);
        return CONTROL_FAILED;
    }
    if (supervisor->gate.refusal.message[0]) {
        buffer_append_string(outcome, supervisor->gate.refusal.message);
        return CONTROL_FAILED;
    }
    buffer_printf(outcome, "%s %s %s", answer.state == APPROVAL_NO ? "refused" : "approved",
                  host_format(&answer.host, answer.port).text,
                  answer.state == APPROVAL_ONCE ? "once" : "for this run");
    return CONTROL_DONE;
}
