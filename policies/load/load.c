/* One load: the defaults, then files, then flags, then the canonical order and the index. */
#include "policies/load/load.h"

#include "base/quote.h"
#include "policies/load/keys.h"
#include "policies/load/set.h"

static void set_defaults(const struct key *section, struct policy *policy)
{
    for (const struct key *key = section->members; key->name; key++) {
        if (key_is_section(key))
            set_defaults(key, policy);
        else if (key->initial)
            *(uint64_t *)((char *)policy + key->offset) = key->initial;
    }
}

static bool finish_fields(const struct key *section, struct policy *policy)
{
    for (const struct key *key = section->members; key->name; key++)
        if (key_is_section(key)
                ? !finish_fields(key, policy)
                : key->type->finish && !key->type->finish((char *)policy + key->offset))
            return false;
    return true;
}

static const struct key *find_flag(const struct key *section, const char *name)
{
    for (const struct key *key = section->members; key->name; key++) {
        const struct key *found = key_is_section(key) ? find_flag(key, name) : NULL;

        if (found)
            return found;
        if (key->flag && strcmp(key->flag + strlen("--"), name) == 0)
            return key;
    }
    return NULL;
}

static bool read_flag(struct loader *loader, const struct key *key, const char *value)
{
    AUTO_NODE struct node node = {.kind = NODE_SCALAR, .text = strdup(value)};
    struct origin origin = {.name = key->flag, .is_flag = true};
    void *field = (char *)loader->policy + key->offset;
    bool read;

    if (!node.text)
        return error_no_memory(loader->error);
    loader->origin = &origin;
    read =
        (key->type->read_flag ? key->type->read_flag : key->type->read)(loader, key, &node, field);
    loader->origin = NULL;
    return read;
}

/* As in a file, what is used comes first, so that the other flags go over it. Resolvers that
 * flags give take the place of those from files. */
static bool read_flags(struct loader *loader, const struct policy_flag *flags, size_t count)
{
    enum {
        EARLY,
        REPLACE,
        LATE
    };

    for (int pass = EARLY; pass <= LATE; pass++) {
        for (size_t i = 0; i < count; i++) {
            const struct key *key = find_flag(&policy_root, flags[i].name);

            if (!key)
                return error_set(loader->error, "--%s is not a policy flag in this build",
                                 printable(cursor_from_string(flags[i].name)).text);
            if (pass == REPLACE && key->type == &type_resolvers)
                loader->policy->network.resolver_count = 0;
            if (pass == (key->is_early ? EARLY : LATE) && !read_flag(loader, key, flags[i].value))
                return false;
        }
    }
    return true;
}

static bool start_loading(struct loader *loader)
{
    loader->policy = calloc(1, sizeof(*loader->policy));
    if (!loader->policy)
        return error_no_memory(loader->error);
    set_defaults(&policy_root, loader->policy);
    return true;
}

static struct policy *finish_loading(struct loader *loader)
{
    if (!finish_fields(&policy_root, loader->policy)) {
        error_no_memory(loader->error);
        return NULL;
    }
    return policy_index(loader->policy, loader->error) ? STEAL(loader->policy) : NULL;
}

static void free_loader(struct loader *loader)
{
    policy_free(loader->policy);
    set_free(&loader->files_seen);
    set_free(&loader->inputs_seen);
}

struct policy *policy_load(const struct strings *files, const struct policy_flag *flags,
                           size_t flag_count, struct error *error)
{
    CLEANUP(free_loader) struct loader loader = {.error = error, .may_open_files = true};

    if (!start_loading(&loader))
        return NULL;
    for (; files && loader.layer < files->count; loader.layer++)
        if (!loader_read_layer(&loader, files->items[loader.layer]))
            return NULL;
    if (!read_flags(&loader, flags, flag_count) || !secrets_check_environment(loader.policy, error))
        return NULL;
    return finish_loading(&loader);
}

struct policy *policy_load_ceiling(const char *path, struct strings *keys, struct error *error)
{
    CLEANUP(free_loader)
    struct loader loader = {.error = error, .may_open_files = true, .ceiling_keys = keys};

    if (!start_loading(&loader) || !loader_read_layer(&loader, path))
        return NULL;
    loader.policy->is_ceiling = true;
    return finish_loading(&loader);
}

struct policy *policy_parse(struct cursor text, struct error *error)
{
    static const struct origin origin = {.name = "policy"};
    CLEANUP(free_loader) struct loader loader = {.error = error, .origin = &origin};

    if (!start_loading(&loader) || !loader_read_document(&loader, text))
        return NULL;
    return finish_loading(&loader);
}
