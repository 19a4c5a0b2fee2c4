/*
 * Random policies, flags, roles, modes, approvals and ceilings, packed as the gate gets them and
 * put to the real verdict. The oracle is the same function, with the ceiling as the only policy.
 */
#include "policies/load/ceilings.h"

#include <event2/event.h>
#include <stdio.h>
#include <sys/mman.h>

#include "base/fd.h"
#include "enforce/enforcer.h"
#include "enforce/push.h"
#include "policies/pack.h"
#include "tests/unit/support/policy.h"

enum {
    WORLDS = 400,
    ATTEMPTS = 400,
    TEXT_MAX = 1 << 16
};

#define PICK(items) (items)[below(ARRAY_SIZE(items))]

static const char hosts_file[] = "203.0.113.1 a.example x.a.example _s._tcp.a.example\n"
                                 "203.0.113.2 b.example y.x.a.example\n"
                                 "10.0.0.1 b.example in.example\n"
                                 "127.0.0.1 loop.example\n";
static const char *const targets[] = {"a.example",   "x.a.example",  "y.x.a.example", "b.example",
                                      "in.example",  "loop.example", "localhost",     "203.0.113.1",
                                      "203.0.113.9", "10.0.0.1"};
static const char *const names[] = {"a.example", "*.a.example", "**.a.example", "**.example",
                                    "**",        "b.example",   "in.example",   "loop.example"};
static const char *const others[] = {"203.0.113.0/24", "203.0.113.1:22", "10.0.0.0/8",
                                     "localhost:443", "0.0.0.0/0"};
static const uint16_t ports[] = {443, 443, 80, 22};
static const char *const settings[] = {"",
                                       "",
                                       ", ports: [22, 443]",
                                       ", protocol: tcp",
                                       ", protocol: http",
                                       ", ports: [22], protocol: tls",
                                       ", private: true",
                                       ", records: [TXT]",
                                       ", methods: [GET]",
                                       ", paths: [/a/**]",
                                       ", inspect: true",
                                       ", upload: 100",
                                       ", git: {repos: [a/r], push: [main]}",
                                       ", git: {repos: ['**'], push: ['**']}"};

static uint64_t seed = 1;

static size_t below(size_t bound)
{
    seed = seed * 6364136223846793005U + 1442695040888963407U; /* Knuth's MMIX */
    return (seed >> 33) % bound;
}

static void write_rules(struct buffer *text, bool allows)
{
    buffer_append_string(text, allows ? "allow: [" : "deny: [");
    for (size_t count = allows ? 2 + below(7) : below(4) / 3; count > 0; count--)
        if (below(4) == 0)
            buffer_printf(text, "'%s', ", PICK(others));
        else
            buffer_printf(text, "{host: '%s'%s}, ", PICK(names), allows ? PICK(settings) : "");
    buffer_append_string(text, "], ");
}

static void write_network(struct buffer *text, bool has_allow)
{
    buffer_append_string(text, "network: {");
    if (has_allow)
        write_rules(text, true);
    write_rules(text, false);
    buffer_printf(text, "wildcard_budget: {names: %d}, treat_as_public: [%s]}\n",
                  below(4) ? 1000 : 0, below(4) ? "" : "10.0.0.0/8");
}

struct file {
    int fd;
    char path[32];
};

static struct file make_file(const struct buffer *text)
{
    struct file file = {fd_from_bytes("test", buffer_view(text)), ""};

    snprintf(file.path, sizeof(file.path), "/proc/self/fd/%d", file.fd);
    return file;
}

static struct policy *load_policy(void)
{
    AUTO_BUFFER struct buffer text = buffer_make(TEXT_MAX);
    struct policy_flag flags[] = {{"mode", mode_name((enum mode)below(3))},
                                  {"allow", below(3) ? PICK(names) : PICK(others)}};
    struct policy *policy;
    struct error error;
    struct file file;

    write_network(&text, true);
    buffer_append_string(&text, "roles: {ci: {");
    write_rules(&text, true);
    buffer_printf(&text, "}}\nsecrets: [%s]", below(4) ? "" : "{env: KEY, hosts: [a.example]}");
    file = make_file(&text);
    policy = policy_load(&(struct strings){(char *[]){file.path}, 1}, flags, 2, &error);
    fd_close(&file.fd);
    if (!policy)
        fail_msg("%s", error.message);
    return policy;
}

static struct policy *as_in_gate(const struct policy *policy)
{
    AUTO_BUFFER struct buffer packed = buffer_make(TEXT_MAX);
    struct error error;

    policy_pack(policy, &packed);
    return policy_unpack(buffer_view(&packed), &error);
}

struct world {
    struct policy *policy, *bounded; /* without the ceilings, and with them */
    struct policy *alone[2];         /* each ceiling as a policy, unless it lists no hosts */
    size_t count;
};

/* The settings are left unchecked, as after a reload that only a ceiling got through. */
static struct world make_world(void)
{
    struct world world = {load_policy(), .count = 1 + below(2)};
    struct file files[2];
    struct error error;

    for (size_t i = 0; i < world.count; i++) {
        AUTO_BUFFER struct buffer text = buffer_make(TEXT_MAX);
        bool has_allow = below(6) > 0;

        write_network(&text, has_allow);
        world.alone[i] = parse(buffer_string(&text));
        /* What a mode lets through is what no list of hosts bounds. */
        world.alone[i]->mode = has_allow ? MODE_ENFORCE : MODE_OBSERVE;
        buffer_append_string(&text, below(4) ? "" : "mode: enforce\n");
        files[i] = make_file(&text);
        if (!ceilings_add(&world.policy->ceilings, files[i].path, &error))
            fail_msg("%s", error.message);
    }
    for (size_t i = 0; i < world.count; i++)
        fd_close(&files[i].fd);
    world.bounded = as_in_gate(world.policy);
    assert_non_null(world.bounded);
    ceilings_free(&world.policy->ceilings);
    return world;
}

static void read_request(void *context, UNUSED const struct decision *decision,
                         UNUSED bool has_secret, struct request_facts *facts)
{
    *facts = *(const struct request_facts *)context;
}

static struct attempt make_attempt(struct host *host, struct request_facts *request)
{
    static const struct host service = {.name = {.text = "a.example", .length = 9}};
    static const struct client client = {"agent", "ci", 7, INT64_MAX};
    static const char *const methods[] = {"GET", "POST"};
    static const char *const paths[] = {"/a/b", "/c", "/a/r/git-receive-pack",
                                        "/b/r/git-upload-pack"};
    static const char *const refs[] = {"refs/heads/main\n", "refs/heads/other\n"};
    static struct push_facts push;
    struct attempt attempt = {.host = host, .client = below(2) ? &client : NULL};

    assert_true(host_parse(cursor_from_string(PICK(targets)), host));
    if (!host->is_address && below(4) == 0) {
        attempt.kind = ATTEMPT_QUERY;
        attempt.wants_addresses = below(2);
        attempt.record_type = attempt.wants_addresses ? 0 : DNS_TYPE_TXT;
        if (attempt.record_type && below(3) == 0) {
            host_parse(cursor_from_string("_s._tcp.a.example"), host);
            attempt.service_host = &service;
        }
        return attempt;
    }
    attempt.kind = ATTEMPT_CONNECTION + below(3);
    attempt.port = PICK(ports);
    attempt.has_spoken = true;
    attempt.is_approved = below(4) == 0;
    attempt.protocol = below(3) ? protocol_default(attempt.port) : (enum protocol)below(3);
    attempt.is_decrypted = attempt.protocol == PROTOCOL_TLS && below(3);
    if (attempt.is_decrypted || attempt.protocol == PROTOCOL_HTTP) {
        push.refs = cursor_from_string(PICK(refs));
        *request = (struct request_facts){.method = cursor_from_string(PICK(methods)),
                                          .path = cursor_from_string(PICK(paths)),
                                          .push = below(3) ? &push : NULL};
        attempt.read_request = read_request;
        attempt.context = request;
        attempt.upload_length = below(2) * 1000;
    }
    return attempt;
}

struct outcome {
    struct verdict verdict;
    struct findings found;
    bool leaves; /* something would be sent: the traffic, or a query for its name */
};

static void decide(struct enforcer *enforcer, const struct policy *policy, struct attempt attempt,
                   struct outcome *outcome)
{
    struct waiter waiter = {0};

    enforcer->policy = policy;
    attempt.waiter = &waiter;
    outcome->found.answer.count = 0;
    outcome->verdict = enforcer_decide(enforcer, &attempt, &outcome->found);
    outcome->leaves =
        outcome->verdict.action == ACTION_ALLOW ||
        (outcome->verdict.action == ACTION_WAIT && host_equal(&outcome->found.other, attempt.host));
    waiter_cancel(&waiter);
}

static void assert_within(const struct outcome *bounded, const struct outcome *wider)
{
    const struct answer *answer = &bounded->found.answer, *most = &wider->found.answer;

    assert_true(wider->leaves);
    for (size_t i = 0; !bounded->verdict.host->is_address && i < answer->count; i++) {
        bool is_there = false;

        for (size_t j = 0; j < most->count; j++)
            is_there |= address_equal(&answer->addresses[i], &most->addresses[j]);
        assert_true(is_there);
    }
}

/* A name that one policy has paid for is free to the next, so each has its own state. */
static void forget_budgets(struct enforcer *enforcer, uint64_t approvals_seed)
{
    uint64_t kept = seed;
    struct host host;

    if (enforcer->shared)
        munmap(enforcer->shared, sizeof(*enforcer->shared));
    enforcer->shared = mmap(NULL, sizeof(*enforcer->shared), PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    seed = approvals_seed;
    for (size_t i = 0; i < 4; i++) {
        struct approvals *approvals = &enforcer->shared->approvals;

        host_parse(cursor_from_string(PICK(targets)), &host);
        approvals->items[approvals->count++] =
            (struct approval){.host = host, .state = APPROVAL_YES};
    }
    seed = kept;
}

static void nothing_passes_that_a_ceiling_or_the_policy_would_refuse(UNUSED void **state)
{
    struct event_base *base = event_base_new();
    struct error error;
    struct resolver *resolver = resolver_new(base, &(struct resolver_setup){0}, &error);
    struct enforcer enforcers[4] = {0};
    size_t passed = 0, causes[REASON_COUNT] = {0};

    /* It has these hosts and no server, so no packet is sent. */
    assert_true(hosts_load(resolver_hosts(resolver), cursor_from_string(hosts_file)));
    for (size_t round = 0; round < WORLDS; round++) {
        struct world world = make_world();

        for (size_t i = 0; i < ARRAY_SIZE(enforcers); i++) {
            enforcers[i].resolver = resolver;
            forget_budgets(&enforcers[i], round);
        }
        for (size_t tries = 0; tries < ATTEMPTS; tries++) {
            struct request_facts request;
            struct host host;
            struct attempt attempt = make_attempt(&host, &request);
            struct outcome bounded, wider;

            decide(&enforcers[0], world.bounded, attempt, &bounded);
            causes[bounded.verdict.ceiling_reason]++;
            for (size_t i = 0; i < world.count; i++) {
                decide(&enforcers[1 + i], world.alone[i], attempt, &wider);
                if (bounded.leaves && world.alone[i]->mode == MODE_ENFORCE)
                    assert_within(&bounded, &wider);
                if (wider.verdict.decision.reason == REASON_DENY_RULE && !wider.verdict.address)
                    assert_int_equal(bounded.verdict.decision.reason, REASON_CEILING);
                if (wider.verdict.decision.reason == REASON_NOT_ALLOWED &&
                    world.alone[i]->mode == MODE_ENFORCE) /* nobody is asked, or advised */
                    assert_int_equal(bounded.verdict.decision.reason, REASON_CEILING);
            }
            decide(&enforcers[3], world.policy, attempt, &wider);
            if (bounded.leaves)
                assert_within(&bounded, &wider);
            passed += bounded.leaves;
        }
        policy_free(world.policy);
        policy_free(world.bounded);
        for (size_t i = 0; i < world.count; i++)
            policy_free(world.alone[i]);
    }
    /* The worlds must be varied enough for that to mean something. */
    assert_true(passed > WORLDS * ATTEMPTS / 20);
    for (const enum reason *reason =
             (enum reason[]){REASON_NOT_ALLOWED, REASON_DENY_RULE, REASON_PORT, REASON_NO_NAME,
                             REASON_PRIVATE_ADDRESS, REASON_PROTOCOL, REASON_WILDCARD_BUDGET,
                             REASON_UPLOAD_BUDGET, REASON_METHOD, REASON_PATH, REASON_RECORDS,
                             REASON_GIT_REF, REASON_NONE};
         *reason; reason++)
        if (causes[*reason] == 0)
            fail_msg("no ceiling denied anything for %s", reason_name(*reason));
    for (size_t i = 0; i < ARRAY_SIZE(enforcers); i++)
        munmap(enforcers[i].shared, sizeof(struct shared_state));
    resolver_free(resolver);
    event_base_free(base);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_passes_that_a_ceiling_or_the_policy_would_refuse),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
