/* Times policy_decide under RULES rules, for NAMES distinct names spread evenly over them. */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "policies/decide.h"
#include "policies/load/load.h"
#include "tests/bench/tool.h"

/* A rule and a name of the same kind share a number. Its width is fixed, and so is the hashing. */
static const struct kind {
    const char *rule;
    const char *name;
    enum reason reason;
} kinds[] = {
    {"www.", "www.", REASON_NONE},          {"*.", "one.", REASON_NONE},
    {"**.", "one.two.", REASON_NONE},       {"api.", "api.", REASON_NONE},
    {"www.", "other.", REASON_NOT_ALLOWED},
};

enum {
    KINDS = sizeof(kinds) / sizeof(kinds[0])
};

static struct policy *make_policy(uint64_t rules)
{
    struct policy *policy;
    struct error error;
    char *text;
    size_t size;
    FILE *stream = open_memstream(&text, &size);

    if (!stream)
        err(1, "open_memstream");
    fputs("network:\n  allow:\n", stream);
    for (uint64_t i = 0; i < rules; i++)
        fprintf(stream, "    - \"%ssite%06" PRIu64 ".example\"\n", kinds[i % KINDS].rule, i);
    if (fclose(stream) != 0)
        err(1, "cannot write the policy");
    policy = policy_parse(cursor_make(text, size), &error);
    if (!policy)
        errx(1, "%s", error.message);
    free(text);
    return policy;
}

static struct host *make_hosts(uint64_t rules, uint64_t names)
{
    struct host *hosts = calloc(names, sizeof(*hosts));

    if (!hosts)
        err(1, "calloc");
    for (uint64_t i = 0; i < names; i++) {
        uint64_t rule = i / KINDS * (rules / names) * KINDS + i % KINDS;
        char text[64];

        snprintf(text, sizeof(text), "%ssite%06" PRIu64 ".example", kinds[i % KINDS].name, rule);
        if (!host_parse(cursor_from_string(text), &hosts[i]))
            errx(1, "%s is not a name", text);
    }
    return hosts;
}

int main(int argc, char **argv)
{
    uint64_t duration, rules, names, start, count = 0;
    struct policy *policy;
    struct host *hosts;
    clock_t cpu;

    if (argc != 4)
        errx(2, "usage: bench-decisions MILLISECONDS RULES NAMES");
    duration = parse_number(argv[1]) * 1000000;
    rules = parse_number(argv[2]);
    names = parse_number(argv[3]);
    if (names == 0 || names > rules || names % KINDS != 0)
        errx(2, "NAMES must be a multiple of %d, and at most RULES", KINDS);
    policy = make_policy(rules);
    hosts = make_hosts(rules, names);

    start = now_ns();
    cpu = clock();
    do {
        for (uint64_t i = 0; i < names; i++) {
            if (policy_decide(policy, &hosts[i], 443).reason != kinds[i % KINDS].reason)
                errx(1, "the verdict on name %" PRIu64 " is wrong", i);
        }
        count += names;
    } while (now_ns() - start < duration);
    printf("{\"operations\": %" PRIu64 ", \"seconds\": %.6f}\n", count,
           (double)(clock() - cpu) / CLOCKS_PER_SEC);
    free(hosts);
    policy_free(policy);
    return 0;
}
