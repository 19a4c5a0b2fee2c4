#include "enforce/budget.h"

#include "base/hash.h"

/* NULL if every slot that it could take is in use this hour: forgetting one would refill it. */
static struct budget_account *find_account(struct budgets *budgets, const struct rule *rule,
                                           uint64_t client, uint64_t now)
{
    uint64_t pattern = hash_bytes(cursor_from_string(rule->name), rule->kind + client) | 1;
    struct budget_account *set = budgets->accounts[(pattern >> 1) % BUDGET_ACCOUNT_SETS];
    struct budget_account *spare = NULL;

    for (struct budget_account *account = set; account < set + BUDGET_WAYS; account++) {
        if (account->pattern == 0 || now - account->window_start >= BUDGET_WINDOW_MS)
            spare = account;
        else if (account->pattern == pattern)
            return account;
    }
    if (spare)
        *spare = (struct budget_account){.pattern = pattern, .window_start = now};
    return spare;
}

static bool pay(struct budgets *budgets, const struct policy *policy, const struct rule *rule,
                const struct hostname *name, uint64_t client, uint64_t now)
{
    struct budget_account *account = find_account(budgets, rule, client, now);
    size_t chosen = name->length - strlen(rule->name) - strlen(".");

    if (!account || account->names >= policy->network.budget_names ||
        account->bytes + chosen > policy->network.budget_bytes)
        return false;
    account->names++;
    account->bytes += chosen;
    return true;
}

bool budgets_charge(struct budgets *budgets, const struct policy *policy, const struct rule *rule,
                    const struct hostname *name, uint64_t client, uint64_t now)
{
    uint64_t hash, *known;
    size_t way = 0;

    if (!rule->name || strcmp(rule->name, name->text) == 0)
        return true;
    hash = hash_bytes(hostname_view(name), client) | 1;
    known = budgets->known[(hash >> 1) % BUDGET_NAME_SETS];
    while (way < BUDGET_WAYS - 1 && known[way] != hash)
        way++;
    if (known[way] != hash && !pay(budgets, policy, rule, name, client, now))
        return false;
    memmove(known + 1, known, way * sizeof(*known));
    known[0] = hash;
    return true;
}

bool budgets_have_names(struct budgets *budgets, const struct policy *policy,
                        const struct rule *rule, uint64_t client, uint64_t now)
{
    const struct budget_account *account = find_account(budgets, rule, client, now);

    return account && account->names < policy->network.budget_names;
}
