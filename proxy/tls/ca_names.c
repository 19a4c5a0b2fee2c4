#include "proxy/tls/ca_names.h"

#include <openssl/x509v3.h>
#include <stdio.h>


/* Zeroed is at the start. */
struct walk {
    size_t list; /* 0 for the shared rules, then one for each role's */
    size_t rule, secret, host;
};

static bool is_inspecting(const struct rule *rule)
{
    return (rule->name || rule->kind == RULE_ANY_HOST) &&
           (rule->inspect || rule->methods.count > 0 || rule->paths.count > 0);
}

static const struct rule *next_inspected(const struct policy *policy, struct walk *walk)
{
    for (; walk->list <= policy->role_count; walk->list++, walk->rule = 0) {
        const struct network_policy *network =
            walk->list == 0 ? &policy->network : &policy->roles[walk->list - 1].own;

        while (walk->rule < network->allow_count) {
            const struct rule *rule = &network->allow[walk->rule++];

            if (is_inspecting(rule))
                return rule;
        }
    }
    for (; walk->secret < policy->secrets.count; walk->secret++, walk->host = 0)
        if (walk->host < policy->secrets.items[walk->secret].host_count)
            return &policy->secrets.items[walk->secret].hosts[walk->host++];
    return NULL;
}

static bool add_subtree(STACK_OF(GENERAL_SUBTREE) * *subtrees, int type, struct cursor base)
{
    GENERAL_SUBTREE *subtree = GENERAL_SUBTREE_new();
    ASN1_STRING *value =
        ASN1_STRING_type_new(type == GEN_DNS ? V_ASN1_IA5STRING : V_ASN1_OCTET_STRING);

    if (!*subtrees)
        *subtrees = sk_GENERAL_SUBTREE_new_null();
    if (*subtrees && subtree && value && ASN1_STRING_set(value, base.data, (int)base.length) &&
        sk_GENERAL_SUBTREE_push(*subtrees, subtree) > 0) {
        GENERAL_NAME_set0_value(subtree->base, type, value);
        return true;
    }
    ASN1_STRING_free(value);
    GENERAL_SUBTREE_free(subtree);
    return false;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* An empty list would permit every name, so that is kept for "**". */
static bool permit_names(NAME_CONSTRAINTS *constraints, const struct policy *policy)
{
    CLEANUP(strings_free) struct strings names = {0};
    struct walk walk = {0};

    for (const struct rule *rule; (rule = next_inspected(policy, &walk));) {
        if (rule->kind == RULE_ANY_HOST)
            return true;
        if (!strings_add(&names, rule->name))
            return false;
    }
    if (names.count == 0 && !strings_add(&names, "invalid"))
        return false;
    qsort(names.items, names.count, sizeof(*names.items), compare_names);
    for (size_t i = 0; i < names.count; i++)
        if ((i == 0 || strcmp(names.items[i - 1], names.items[i]) != 0) &&
            !add_subtree(&constraints->permittedSubtrees, GEN_DNS,
                         cursor_from_string(names.items[i])))
            return false;
    return true;
}

bool ca_names_constrain(X509 *certificate, const struct policy *policy)
{
    static const uint8_t every_v4[2 * 4], every_v6[2 * 16]; /* an address and a mask */
    NAME_CONSTRAINTS *constraints = NAME_CONSTRAINTS_new();
    bool ok = constraints && permit_names(constraints, policy) &&
              add_subtree(&constraints->excludedSubtrees, GEN_IPADD,
                          cursor_make(every_v4, sizeof(every_v4))) &&
              add_subtree(&constraints->excludedSubtrees, GEN_IPADD,
                          cursor_make(every_v6, sizeof(every_v6))) &&
              X509_add1_ext_i2d(certificate, NID_name_constraints, constraints, true,
                                X509V3_ADD_DEFAULT) == 1;

    NAME_CONSTRAINTS_free(constraints);
    return ok;
}

/* A base with a leading dot is for the names under it alone. */
static bool is_within(const char *name, const ASN1_STRING *base)
{
    const char *suffix = (const char *)ASN1_STRING_get0_data(base);
    size_t length = (size_t)ASN1_STRING_length(base), start;

    if (length == 0 || length > strlen(name))
        return length == 0;
    start = strlen(name) - length;
    return strncasecmp(name + start, suffix, length) == 0 &&
           (start == 0 || suffix[0] == '.' || name[start - 1] == '.');
}

/* `if_none` is the answer for subtrees that say nothing of host names. */
static bool subtrees_hold(const STACK_OF(GENERAL_SUBTREE) * subtrees, const char *name,
                          bool if_none)
{
    for (int i = 0; i < sk_GENERAL_SUBTREE_num(subtrees); i++) {
        const GENERAL_NAME *base = sk_GENERAL_SUBTREE_value(subtrees, i)->base;

        if (base->type != GEN_DNS)
            continue;
        if (is_within(name, base->d.dNSName))
            return true;
        if_none = false;
    }
    return if_none;
}

static bool admits(const X509 *certificate, const char *name)
{
    int critical;
    NAME_CONSTRAINTS *constraints =
        X509_get_ext_d2i(certificate, NID_name_constraints, &critical, NULL);
    bool ok = constraints ? subtrees_hold(constraints->permittedSubtrees, name, true) &&
                                !subtrees_hold(constraints->excludedSubtrees, name, false)
                          : critical == -1; /* there are none, rather than unreadable ones */

    NAME_CONSTRAINTS_free(constraints);
    return ok;
}

bool ca_names_admit(const STACK_OF(X509) * chain, const char *name)
{
    for (int i = 0; i < sk_X509_num(chain); i++)
        if (!admits(sk_X509_value(chain, i), name))
            return false;
    return sk_X509_num(chain) > 0;
}

const struct rule *ca_names_find_omitted(const STACK_OF(X509) * chain, const struct policy *policy)
{
    char sample[sizeof("*.") + HOSTNAME_MAX];
    struct walk walk = {0};

    for (const struct rule *rule; (rule = next_inspected(policy, &walk));) {
        snprintf(sample, sizeof(sample), "%s%s", rule->kind == RULE_EXACT ? "" : "*.",
                 rule->name ?: "*");
        if (!ca_names_admit(chain, sample))
            return rule;
    }
    return NULL;
}
