#include "policies/tools/json_schema.h"

#include "base/json.h"
#include "policies/load/keys.h"

#define TEXT           "\"type\":\"string\""
#define TEXT_OR_NUMBER "\"type\":[\"string\",\"number\"]"
#define PORT           "\"type\":\"integer\",\"minimum\":1,\"maximum\":65535"
#define TEXTS          "\"type\":\"array\",\"minItems\":1,\"items\":{" TEXT "}"
#define BOOLEAN        "\"type\":\"boolean\""
#define RULE           "\"type\":[\"string\",\"object\"],\"required\":[\"host\"]"
#define CLIENT_NAME    "\"pattern\":\"^[-A-Za-z0-9_.@:/+]{1,63}$\""

/* What a scalar, a map, or one item of a list may be. A type that is not here takes text. */
static const struct {
    const struct key_type *type;
    const char *name; /* of the key, where the type does not tell */
    const char *members;
} values[] = {
    {&type_version, NULL, "\"const\":1"},
    {&type_mode, NULL, "\"enum\":[\"enforce\",\"ask\",\"observe\"]"},
    {&type_isolation, NULL, "\"enum\":[\"namespaces\",\"vm\"]"},
    {&type_profile, NULL, TEXT ",\"pattern\":\"^[-A-Za-z0-9_.+/]{1,255}$\""},
    {&type_workspace, NULL, "\"enum\":[\"write\",\"review\",\"read\",\"overlay\"]"},
    {&type_boolean, NULL, BOOLEAN},
    {&type_number, NULL, "\"type\":\"integer\""},
    {&type_cpus, NULL, "\"type\":\"number\",\"minimum\":0.01"},
    {&type_size, NULL, TEXT_OR_NUMBER},
    {&type_duration, NULL, TEXT_OR_NUMBER},
    {&type_ports, NULL,
     "\"anyOf\":[{" PORT "},{\"type\":\"string\",\"pattern\":\"^[0-9]+:[0-9]+$\"}]"},
    {&type_env_set, NULL,
     "\"type\":[\"object\",\"null\"],"
     "\"additionalProperties\":{\"type\":[\"string\",\"number\",\"boolean\"]}"},
    {&type_files, NULL, "\"type\":[\"object\",\"null\"],\"additionalProperties\":{" TEXT "}"},
    {&type_member, "ports", "\"type\":\"array\",\"minItems\":1,\"items\":{" PORT "}"},
    {&type_member, "protocol", "\"enum\":[\"tls\",\"http\",\"tcp\"]"},
    {&type_member, "private", BOOLEAN},
    {&type_member, "records",
     "\"type\":\"array\",\"minItems\":1,\"items\":{\"enum\":[\"SRV\",\"TXT\",\"MX\"]}"},
    {&type_member, "upload", TEXT_OR_NUMBER},
    {&type_member, "methods", TEXTS},
    {&type_member, "paths", TEXTS},
    {&type_member, "git",
     "\"type\":\"object\",\"required\":[\"repos\"],\"additionalProperties\":false,"
     "\"properties\":{\"repos\":{" TEXTS "},\"push\":{\"type\":\"array\",\"items\":{" TEXT "}}}"},
    {&type_member, "inspect", BOOLEAN},
    {&type_member, "fallback", BOOLEAN},
    {&type_member, "hosts", TEXTS},
    {&type_member, "command", "\"type\":\"array\",\"minItems\":1,\"items\":{" TEXT_OR_NUMBER "}"},
    {&type_member, "refresh", TEXT_OR_NUMBER},
    {&type_allow, NULL, RULE},
    {&type_deny, NULL, RULE},
    {&type_quiet, NULL, RULE},
    {&type_member, "ids", TEXTS},
    {&type_secrets, NULL,
     "\"type\":\"object\","
     "\"anyOf\":[{\"required\":[\"env\",\"hosts\"]},{\"required\":[\"registry\"]}]"},
    {&type_roles, NULL, "\"type\":[\"object\",\"null\"],\"propertyNames\":{" CLIENT_NAME "}"},
    {&type_revoked, NULL, TEXT_OR_NUMBER "," CLIENT_NAME},
    {&type_ca_file, NULL, "\"type\":[\"string\",\"array\"],\"items\":{" TEXT "}"},
};

static void add_key(struct buffer *out, const struct key *key);

static void add_members(struct buffer *out, const char *json)
{
    json_add_members(out, cursor_from_string(json));
}

static void add_properties(struct buffer *out, const struct key *section)
{
    json_add_bool(out, "additionalProperties", false);
    json_open_object(out, "properties");
    for (const struct key *key = section->members; key->name; key++)
        add_key(out, key);
    json_close_object(out);
}

static void add_section(struct buffer *out, const struct key *section)
{
    add_members(out, "\"type\":[\"object\",\"null\"]");
    add_properties(out, section);
}

static void add_preset_or_file(struct buffer *out)
{
    json_open_array(out, "anyOf");
    json_open_object(out, NULL);
    json_open_array(out, "enum");
    for (size_t i = 0; i < preset_count; i++)
        json_add_string(out, NULL, presets[i].name);
    json_close_array(out);
    json_close_object(out);
    json_open_object(out, NULL);
    add_members(out, TEXT);
    json_add_string(out, "pattern", "/|\\.(ya?ml|json)$");
    json_close_object(out);
    json_close_array(out);
}

static void add_value(struct buffer *out, const struct key *key)
{
    const char *members = TEXT;

    for (size_t i = 0; i < ARRAY_SIZE(values); i++)
        if (values[i].type == key->type &&
            (!values[i].name || strcmp(values[i].name, key->name) == 0))
            members = values[i].members;
    if (key->type == &type_use)
        add_preset_or_file(out);
    else
        add_members(out, members);
    if (key->type == &type_roles) {
        json_open_object(out, "additionalProperties");
        add_section(out, key);
        json_close_object(out);
    } else if (key->members) {
        add_properties(out, key);
    }
    if (key->type == &type_number) {
        json_add_number(out, "minimum", key->least);
        json_add_number(out, "maximum", key->most);
    }
}

static void add_description(struct buffer *out, const struct key *key)
{
    AUTO_BUFFER struct buffer text = buffer_make(256);

    buffer_printf(&text, "For example: %s", key->example);
    if (key->flag)
        buffer_printf(&text, " (flag: %s)", key->flag);
    json_add_text(out, "description", buffer_view(&text));
    out->failed |= text.failed;
}

static void add_key(struct buffer *out, const struct key *key)
{
    json_open_object(out, key->name);
    if (key->example)
        add_description(out, key);
    if (key->initial)
        json_add_number(out, "default", key->initial);
    if (!key->type) {
        add_section(out, key);
    } else if (key->type->shape == NODE_LIST) {
        add_members(out, "\"type\":[\"array\",\"null\"]");
        json_open_object(out, "items");
        add_value(out, key);
        json_close_object(out);
    } else {
        add_value(out, key);
    }
    json_close_object(out);
}

void json_schema_format(struct buffer *out)
{
    json_open_object(out, NULL);
    json_add_string(out, "$schema", "http://json-schema.org/draft-07/schema#");
    json_add_string(out, "title", "fwctl policy, version 1");
    add_section(out, &policy_root);
    json_close_object(out);
}
