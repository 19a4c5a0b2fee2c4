/*
 * The policy format as data. A key's row in schema.c gives its name, its flag, its type and its
 * field, and that row drives reading, defaults, suggestions and formatting.
 */
#pragma once

#include "policies/load/loader.h"

struct key;

/* How values of one kind behave. `field` is the key's place in the policy. Only `read` is needed.
 */
struct key_type {
    enum node_kind shape; /* NODE_NULL takes any */
    bool has_map_items;   /* a list whose items `read` checks for itself */

    /* Reads a scalar, a whole map, or one item of a list. */
    bool (*read)(struct loader *loader, const struct key *key, const struct node *node,
                 void *field);

    /* Reads a flag's value, where that is not like a value in a file. */
    bool (*read_flag)(struct loader *loader, const struct key *key, const struct node *node,
                      void *field);

    bool (*finish)(void *field); /* makes it canonical; false if there is no memory */

    /* Writes a scalar, or a line for each entry. A key for which it writes nothing is left out. */
    void (*write)(const struct key *key, const void *field, struct buffer *out);
};

struct key {
    const char *name; /* NULL ends a table */
    const struct key_type *type;
    size_t offset;             /* of the field, from the start of the outermost struct */
    const struct key *members; /* of a section, which has no type; or of a list's or map's items */
    const char *example;       /* a value, for errors */
    const char *flag;          /* with its dashes */
    bool is_early;             /* read before its neighbours, wherever it stands */
    uint64_t initial, least, most; /* of a key whose field is a uint64_t */
};

/* schema.c */
extern const struct key policy_root;

/* values.c */
extern const struct key_type type_version, type_mode, type_use, type_allow_file, type_deny_file;
extern const struct key_type
    type_member; /* of a rule or secret, whose reader gets it by key_member */
extern const struct key_type type_number, type_size; /* uint64_t */
extern const struct key_type type_resolvers, type_public_ranges,
    type_ca_file; /* struct network_policy */

extern const struct key_type type_parent; /* a string */

/* The finish and write of a struct strings that is a set. */
bool strings_finish(void *field);
void strings_write(const struct key *key, const void *field, struct buffer *out);

/* Fails if the scalar `node` is empty. */
bool key_check_path(struct loader *loader, const struct key *key, const struct node *node);

/* paths.c */
extern const struct key_type type_paths;    /* struct strings */
extern const struct key_type type_writable; /* the `write` of a struct filesystem_policy */
extern const struct key_type type_patterns; /* struct patterns */

/* launch_values.c */
extern const struct key_type type_isolation; /* bool */
extern const struct key_type type_profile;   /* char * */
extern const struct key_type type_workspace, type_home, type_boolean, type_ports, type_calls;
extern const struct key_type type_duration, type_cpus; /* uint64_t, in thousandths */

/* environment.c; each field is a struct strings */
extern const struct key_type type_env_pass, type_env_set, type_files;

/* Fails unless `name`, a part of `node`, can name a variable. */
bool environment_check_name(struct loader *loader, const struct node *node, struct cursor name);

/* rules.c; each field is the struct network_policy */
extern const struct key_type type_allow, type_deny, type_quiet;
bool rules_add_entry(struct loader *loader, enum rule_list list, struct cursor text,
                     struct position position);

/* credentials.c; each field is a struct strings */
extern const struct key_type type_ssh_hosts, type_namespaces, type_browser;

/* ceilings.c; fails for a key that has no meaning in a ceiling */
bool ceiling_note_key(struct loader *loader, const struct key *key, const struct node *node);

/* roles.c */
extern const struct key_type type_roles;   /* the struct policy */
extern const struct key_type type_revoked; /* struct strings */

/* secrets.c */
extern const struct key_type type_secrets; /* struct secrets */

/* Fails if process.env.set gives a value to a secret's variable. */
bool secrets_check_environment(const struct policy *policy, struct error *error);

/* keys.c */

/* Reads `node` as the value of `key`, into the struct at `base`. */
bool key_read(struct loader *loader, const struct key *key, const struct node *node, void *base);

/* Reads the map `node`, whose keys are the members of `section`. */
bool key_read_members(struct loader *loader, const struct key *section, const struct node *node,
                      void *base);

/* A key of a rule or a secret, and its value: NULL if the map lacks it. */
struct key_value {
    const struct key *key;
    const struct node *node;
};

struct key_value key_member(const struct key *list, const struct node *map, const char *name);

/* Reads a value, if there is one, as a scalar of `type`. */
bool key_read_scalar(struct loader *loader, struct key_value value, const struct key_type *type,
                     void *field);

typedef bool item_reader(struct loader *loader, const struct node *item, void *target);

/* Reads a value, if there is one, as a list of scalars. An empty list fails with `remedy`. */
bool key_read_items(struct loader *loader, struct key_value value, const char *remedy,
                    item_reader *read, void *target);

/* Fails unless `node`, the value of `key` or an item of it, is of that kind. */
bool key_expect(struct loader *loader, const struct key *key, const struct node *node,
                enum node_kind kind);

/* Fails for an IPv6 address with no quotes, which YAML took for a list or a map. */
bool key_check_ipv6(struct loader *loader, const struct node *node);

/* A flag can hold any bytes, but what is kept must be fit to write as YAML. */
bool key_check_utf8(struct loader *loader, const struct node *node);

const struct key *key_find(const struct key *section, struct cursor name);

static inline bool key_is_section(const struct key *key)
{
    return key->members && !key->type;
}

/* format.c */

/* Writes `text` in double quotes, so that any YAML or JSON reader gets it back exactly. */
void format_string(struct buffer *out, struct cursor text);

/* Writes the members of `section`, from the struct at `base`. */
void format_members(const struct key *section, const void *base, struct buffer *out);

/* Ends a key that has just been written, and indents `lines` beneath it. */
void format_block(struct buffer *out, struct cursor lines);

/* Writes a line for one item of a list. */
void format_item(struct buffer *out, const char *text);
