/* The values of secrets that come from a command. Each has one item: a KEY_SECRET or a KEY_FAULT.
 */
#include "base/json.h"
#include "fwctl/vault/private.h"

struct digest vault_identify_command(const struct secret *secret)
{
    AUTO_BUFFER struct buffer words = buffer_make(SIZE_MAX / 2);

    buffer_append(&words, secret->env, strlen(secret->env) + 1);
    for (size_t i = 0; i < secret->command.count; i++)
        buffer_append(&words, secret->command.items[i], strlen(secret->command.items[i]) + 1);
    return words.failed ? (struct digest){0} : digest_bytes(buffer_view(&words));
}

const struct secret *vault_find_command(const struct policy *policy, const struct digest *command)
{
    for (size_t i = 0; command->text[0] && i < policy->secrets.count; i++)
        if (strcmp(vault_identify_command(&policy->secrets.items[i]).text, command->text) == 0)
            return &policy->secrets.items[i];
    return NULL;
}

static bool find_item(const struct vault *vault, const char *env, struct key_item *item)
{
    struct cursor items = secure_buffer_view(&vault->buffers[VAULT_CURRENT]);

    item->kind = keyring_find(items, KEY_SECRET, env, &item->value) ? KEY_SECRET : KEY_FAULT;
    return item->kind == KEY_SECRET || keyring_find(items, KEY_FAULT, env, &item->value);
}

bool vault_stage_command(struct vault *vault, const struct secret *secret, const struct policy *old,
                         struct error *error)
{
    struct digest command = vault_identify_command(secret);
    struct key_item item;

    if (!old || !vault_find_command(old, &command) || !find_item(vault, secret->env, &item))
        item = (struct key_item){KEY_FAULT,
                                 .value = cursor_from_string("its command has not finished yet")};
    return secure_buffer_add(&vault->buffers[VAULT_STAGED], item.kind, secret->env, item.value) ||
           error_errno(error, "cannot add to the keyring");
}

/* The new item, which is `value` or else `fault`, takes the old one's place, so that a reload does
 * not see the order as a change. */
static bool stage_replacement(struct vault *vault, const char *env, int value, const char *fault)
{
    struct cursor rest = secure_buffer_view(&vault->buffers[VAULT_CURRENT]), before, old;
    struct secure_buffer *staged = &vault->buffers[VAULT_STAGED];
    size_t head = SECURE_BUFFER_HEAD_SIZE + strlen(env);
    struct key_item item;

    return find_item(vault, env, &item) &&
           cursor_take(&rest, (size_t)(item.value.data - rest.data) - head, &before) &&
           cursor_take(&rest, head + item.value.length, &old) &&
           secure_buffer_append(staged, before) &&
           (fault ? secure_buffer_add(staged, KEY_FAULT, env, cursor_from_string(fault))
                  : secure_buffer_read(staged, KEY_SECRET, env, value, false)) &&
           secure_buffer_append(staged, rest);
}

bool vault_set_value(struct vault *vault, const char *env, int value, bool *is_new,
                     struct error *error)
{
    if (!stage_replacement(vault, env, value, NULL)) {
        error_errno(error, "its value cannot be kept");
        vault_discard(vault);
        return false;
    }
    *is_new = vault_stage_differs(vault);
    vault_commit(vault);
    return true;
}

/* An empty reason fits wherever the old item did. */
void vault_set_fault(struct vault *vault, const char *env, const char *fault)
{
    if (!stage_replacement(vault, env, -1, fault)) {
        vault_discard(vault);
        stage_replacement(vault, env, -1, "");
    }
    vault_commit(vault);
}

void vault_describe_faults(const struct vault *vault, struct buffer *json)
{
    struct cursor items = secure_buffer_view(&vault->buffers[VAULT_CURRENT]);
    struct key_item item;
    struct error line;

    if (!keyring_take(&items, KEY_FAULT, &item))
        return;
    json_open_array(json, "secret_faults");
    do {
        error_set(&line, "the secret %.*s has no value: %.*s", CURSOR_PRINT(item.name),
                  CURSOR_PRINT(item.value));
        json_add_string(json, NULL, line.message);
    } while (keyring_take(&items, KEY_FAULT, &item));
    json_close_array(json);
}

bool vault_restore_variables(const struct vault *vault)
{
    struct cursor items = secure_buffer_view(&vault->buffers[VAULT_KEPT]);
    struct key_item item;

    while (keyring_take(&items, KEY_SECRET, &item)) {
        AUTO_FREE char *name = strndup((const char *)item.name.data, item.name.length);
        AUTO_FREE char *value = strndup((const char *)item.value.data, item.value.length);

        if (!name || !value || setenv(name, value, true) < 0)
            return false;
    }
    return true;
}
