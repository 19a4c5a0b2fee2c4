/* One walk over the fields both packs and unpacks, so that the two cannot disagree. */
#include "policies/pack.h"

#include <assert.h>

#include "base/yield.h"
#include "policies/rule.h"

struct codec {
    struct buffer *out; /* NULL when unpacking; the policy is written to only then */
    struct cursor in;
    bool failed; /* from then on, every number that is taken is 0 */
};

/* Seven bits a byte, the lowest first; a set top bit says that more follow. */
static void put_number(struct codec *codec, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        buffer_append_u8(codec->out, (uint8_t)(value | 0x80));
    buffer_append_u8(codec->out, (uint8_t)value);
}

static uint64_t take_number(struct codec *codec, uint64_t most)
{
    uint64_t value = 0;
    uint8_t byte = 0x80;

    for (int shift = 0; shift < 64 && (byte & 0x80) && cursor_take_u8(&codec->in, &byte);
         shift += 7)
        value |= (uint64_t)(byte & 0x7f) << shift;
    codec->failed |= (byte & 0x80) || value > most;
    return codec->failed ? 0 : value;
}

#define CODE_NUMBER(codec, field, most)                                                            \
    ((codec)->out ? put_number(codec, field)                                                       \
                  : (void)((field) = (__typeof__(field))take_number(codec, most)))

/* Each item takes a byte at least, which bounds the count. */
static void *take_array(struct codec *codec, size_t *count, size_t size)
{
    size_t wanted = take_number(codec, codec->in.length);
    void *items = wanted ? calloc(wanted + 1, size) : NULL;

    codec->failed |= wanted && !items;
    *count = items ? wanted : 0;
    return items;
}

#define CODE_ARRAY(codec, items, count, code_item)                                                 \
    do {                                                                                           \
        if ((codec)->out)                                                                          \
            put_number(codec, count);                                                              \
        else                                                                                       \
            (items) = take_array(codec, &(count), sizeof(*(items)));                               \
        for (size_t i = 0; i < (count) && !(codec)->failed; i++)                                   \
            code_item(codec, &(items)[i]);                                                         \
    } while (0)

static void code_string(struct codec *codec, char **string)
{
    struct cursor text;

    assert(!codec->out || *string);
    if (codec->out)
        buffer_append(codec->out, *string, strlen(*string) + 1);
    else if (!cursor_take_until(&codec->in, 0, &text) ||
             !(*string = strndup((const char *)text.data, text.length)))
        codec->failed = true;
}

static void code_port(struct codec *codec, uint16_t *port)
{
    CODE_NUMBER(codec, *port, UINT16_MAX);
    codec->failed |= *port == 0;
}

static void code_address(struct codec *codec, struct address *address)
{
    for (size_t i = 0; i < sizeof(address->bytes); i++)
        CODE_NUMBER(codec, address->bytes[i], UINT8_MAX);
}

static void code_resolver(struct codec *codec, struct endpoint *resolver)
{
    code_address(codec, &resolver->address);
    code_port(codec, &resolver->port);
}

static void code_range(struct codec *codec, struct prefix *range)
{
    code_address(codec, &range->address);
    CODE_NUMBER(codec, range->length, 128);
}

static void code_rule(struct codec *codec, struct rule *rule)
{
    struct error ignored;

    yield_step();
    code_string(codec, &rule->text);
    /* The text gives the kind, name and prefix. Read as a deny rule, it implies no setting. */
    if (!codec->out && !codec->failed) {
        codec->failed = !rule_parse(cursor_from_string(rule->text), RULE_DENIES, rule, &ignored);
        free(STEAL(rule->ports));
        rule->source = "";
    }
    CODE_ARRAY(codec, rule->ports, rule->port_count, code_port);
    CODE_NUMBER(codec, rule->has_protocol, true);
    CODE_NUMBER(codec, rule->protocol, PROTOCOL_HTTP);
    CODE_NUMBER(codec, rule->is_private, true);
    CODE_NUMBER(codec, rule->records, (1 << RECORD_KINDS) - 1);
    CODE_NUMBER(codec, rule->inspect, true);
    CODE_ARRAY(codec, rule->methods.items, rule->methods.count, code_string);
    CODE_ARRAY(codec, rule->paths.items, rule->paths.count, code_string);
    CODE_ARRAY(codec, rule->git_repos.items, rule->git_repos.count, code_string);
    CODE_ARRAY(codec, rule->git_push.items, rule->git_push.count, code_string);
    CODE_NUMBER(codec, rule->is_fallback, true);
    CODE_NUMBER(codec, rule->has_upload, true);
    CODE_NUMBER(codec, rule->upload, INT64_MAX);
}

static void code_rules(struct codec *codec, struct network_policy *network)
{
    CODE_ARRAY(codec, network->allow, network->allow_count, code_rule);
    CODE_ARRAY(codec, network->deny, network->deny_count, code_rule);
}

static void code_secret(struct codec *codec, struct secret *secret)
{
    bool has_file = secret->file != NULL;

    code_string(codec, &secret->env);
    CODE_NUMBER(codec, has_file, true);
    if (has_file) /* the keyring names the value by it */
        code_string(codec, &secret->file);
    CODE_ARRAY(codec, secret->command.items, secret->command.count, code_string);
    CODE_NUMBER(codec, secret->refresh_ms, INT64_MAX);
    code_string(codec, &secret->header);
    code_string(codec, &secret->placeholder);
    CODE_ARRAY(codec, secret->hosts, secret->host_count, code_rule);
    CODE_NUMBER(codec, secret->is_registry, true);
    CODE_ARRAY(codec, secret->ids.items, secret->ids.count, code_string);
}

static void code_role(struct codec *codec, struct role *role)
{
    code_string(codec, &role->name);
    code_rules(codec, &role->own);
}

static void code_policy(struct codec *codec, struct policy *policy)
{
    struct network_policy *network = &policy->network;

    CODE_NUMBER(codec, policy->mode, MODE_OBSERVE);
    code_rules(codec, network);
    CODE_ARRAY(codec, network->quiet, network->quiet_count, code_rule);
    CODE_ARRAY(codec, network->resolvers, network->resolver_count, code_resolver);
    CODE_ARRAY(codec, network->treat_as_public, network->treat_as_public_count, code_range);
    CODE_NUMBER(codec, network->budget_names, UINT32_MAX);
    CODE_NUMBER(codec, network->budget_bytes, INT64_MAX);
    CODE_ARRAY(codec, policy->secrets.items, policy->secrets.count, code_secret);
    CODE_ARRAY(codec, policy->roles, policy->role_count, code_role);
    CODE_ARRAY(codec, policy->revoked.items, policy->revoked.count, code_string);
    CODE_NUMBER(codec, policy->limits.connections, INT64_MAX);
    CODE_NUMBER(codec, policy->limits.log, INT64_MAX);
    CODE_NUMBER(codec, policy->limits.is_log_bound, true);
}

static void code_ceiling(struct codec *codec, struct ceiling *ceiling)
{
    struct error ignored;

    if (!codec->out && !(ceiling->policy = calloc(1, sizeof(*ceiling->policy)))) {
        codec->failed = true;
        return;
    }
    code_string(codec, &ceiling->path);
    CODE_NUMBER(codec, ceiling->bounds_hosts, true);
    code_policy(codec, ceiling->policy);
    if (!codec->out && !codec->failed) {
        ceiling->policy->is_ceiling = true;
        codec->failed = !policy_index(ceiling->policy, &ignored);
    }
}

static void code_whole(struct codec *codec, struct policy *policy)
{
    code_policy(codec, policy);
    CODE_ARRAY(codec, policy->ceilings.items, policy->ceilings.count, code_ceiling);
}

void policy_pack(const struct policy *policy, struct buffer *out)
{
    struct codec codec = {.out = out};

    code_whole(&codec, (struct policy *)policy);
    out->failed |= codec.failed;
}

struct policy *policy_unpack(struct cursor bytes, struct error *error)
{
    struct policy *policy = calloc(1, sizeof(*policy));
    struct codec codec = {.in = bytes};

    if (policy)
        code_whole(&codec, policy);
    if (!policy || codec.failed || !cursor_at_end(&codec.in))
        error_set(error, "the packed policy is malformed, or there is no memory for it");
    else if (policy_index(policy, error))
        return policy;
    policy_free(policy);
    return NULL;
}
