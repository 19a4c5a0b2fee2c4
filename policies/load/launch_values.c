/* The types of the keys that the launcher enforces. A value that was not set is 0, and not written.
 */
#include <inttypes.h>
#include <seccomp.h>

#include "base/units.h"
#include "policies/load/keys.h"

enum {
    HOME_NAME_MAX = 63,
    PROFILE_NAME_MAX = 255,
};

static bool read_workspace(struct loader *loader, UNUSED const struct key *key,
                           const struct node *node, void *field)
{
    for (size_t i = 0; i < WORKSPACE_MODES; i++) {
        if (cursor_equals_caseless(node_text(node), workspace_mode_names[i])) {
            *(enum workspace_mode *)field = (enum workspace_mode)i;
            loader->policy->filesystem.has_workspace = true;
            return true;
        }
    }
    return loader_fail(loader, node,
                       "%s is not a workspace mode; the modes are write, review, read and overlay",
                       quote(node_text(node)).text);
}

static void write_workspace(UNUSED const struct key *key, const void *field, struct buffer *out)
{
    enum workspace_mode mode = *(const enum workspace_mode *)field;

    if (mode != WORKSPACE_WRITE)
        buffer_append_string(out, workspace_mode_names[mode]);
}

const struct key_type type_workspace = {NODE_SCALAR, .read = read_workspace,
                                        .write = write_workspace};

static bool read_isolation(struct loader *loader, UNUSED const struct key *key,
                           const struct node *node, void *field)
{
    *(bool *)field = cursor_equals_caseless(node_text(node), "vm");
    return *(bool *)field || cursor_equals_caseless(node_text(node), "namespaces") ||
           loader_fail(loader, node, "%s is not a kind of isolation; write namespaces or vm",
                       quote(node_text(node)).text);
}

static void write_isolation(UNUSED const struct key *key, const void *field, struct buffer *out)
{
    if (*(const bool *)field)
        buffer_append_string(out, "vm");
}

const struct key_type type_isolation = {NODE_SCALAR, .read = read_isolation,
                                        .write = write_isolation};

static bool is_name_byte(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) || byte == '-' || byte == '_' || byte == '.';
}

static bool read_home(struct loader *loader, UNUSED const struct key *key, const struct node *node,
                      void *field)
{
    struct cursor name = node_text(node);

    if (cursor_at_end(&name) || name.length > HOME_NAME_MAX || node->text[0] == '.' ||
        !cursor_all(name, is_name_byte))
        return loader_fail(loader, node,
                           "%s is not a home's name; write ephemeral, or up to %d letters, digits, "
                           "'-', '_' and '.'",
                           quote(name).text, HOME_NAME_MAX);
    free(STEAL(*(char **)field));
    return cursor_equals_caseless(name, "ephemeral") || (*(char **)field = strdup(node->text)) ||
           error_no_memory(loader->error);
}

static void write_name(UNUSED const struct key *key, const void *field, struct buffer *out)
{
    if (*(char *const *)field)
        format_string(out, cursor_from_string(*(char *const *)field));
}

const struct key_type type_home = {NODE_SCALAR, .read = read_home, .write = write_name};

static bool is_profile_byte(uint8_t byte)
{
    return is_name_byte(byte) || byte == '/' || byte == '+';
}

/* The kernel would read '&' as a stack of profiles, and ':' as a namespace of them. */
static bool read_profile(struct loader *loader, UNUSED const struct key *key,
                         const struct node *node, void *field)
{
    struct cursor name = node_text(node);

    if (cursor_at_end(&name) || name.length > PROFILE_NAME_MAX ||
        !cursor_all(name, is_profile_byte))
        return loader_fail(loader, node,
                           "%s is not the name of one AppArmor profile; write up to %d letters, "
                           "digits, '-', '_', '.', '+' and '/'",
                           quote(name).text, PROFILE_NAME_MAX);
    free(*(char **)field);
    return (*(char **)field = strdup(node->text)) || error_no_memory(loader->error);
}

const struct key_type type_profile = {NODE_SCALAR, .read = read_profile, .write = write_name};

static bool read_boolean(struct loader *loader, const struct key *key, const struct node *node,
                         void *field)
{
    return boolean_parse(node_text(node), field) ||
           loader_fail(loader, node, "%s cannot be %s; write true or false", key->name,
                       quote(node_text(node)).text);
}

static void write_boolean(UNUSED const struct key *key, const void *field, struct buffer *out)
{
    if (*(const bool *)field)
        buffer_append_string(out, "true");
}

const struct key_type type_boolean = {NODE_SCALAR, .read = read_boolean, .write = write_boolean};

static bool read_duration(struct loader *loader, const struct key *key, const struct node *node,
                          void *field)
{
    return (duration_parse(node_text(node), field) && *(uint64_t *)field > 0) ||
           loader_fail(loader, node, "%s cannot be %s; write a time such as 90, 45s or 1h30m",
                       key->name, quote(node_text(node)).text);
}

static void write_duration(UNUSED const struct key *key, const void *field, struct buffer *out)
{
    if (*(const uint64_t *)field)
        buffer_printf(out, "%" PRIu64 "ms", *(const uint64_t *)field);
}

const struct key_type type_duration = {NODE_SCALAR, .read = read_duration, .write = write_duration};

static bool read_cpus(struct loader *loader, const struct key *key, const struct node *node,
                      void *field)
{
    struct cursor text = node_text(node);

    return (decimal_take(&text, 1000, key->most, field) && cursor_at_end(&text) &&
            *(uint64_t *)field >= key->least) ||
           loader_fail(loader, node,
                       "cpus cannot be %s; write a number from 0.01 up, such as 2 or 0.5",
                       quote(node_text(node)).text);
}

static void write_cpus(UNUSED const struct key *key, const void *field, struct buffer *out)
{
    uint64_t thousandths = *(const uint64_t *)field;

    if (thousandths)
        buffer_printf(out, "%" PRIu64 ".%03" PRIu64, thousandths / 1000, thousandths % 1000);
}

const struct key_type type_cpus = {NODE_SCALAR, .read = read_cpus, .write = write_cpus};

static uint32_t rank(struct port_mapping mapping)
{
    return (uint32_t)mapping.port << 16 | mapping.host_port;
}

static bool read_port(struct loader *loader, UNUSED const struct key *key, const struct node *node,
                      void *field)
{
    struct ports *ports = field;
    size_t place = 0;
    struct port_mapping mapping;
    struct error error;

    if (!port_mapping_parse(node_text(node), &mapping, &error))
        return loader_fail(loader, node, "%s", error.message);
    while (place < ports->count && rank(ports->items[place]) < rank(mapping))
        place++;
    if (place < ports->count && rank(ports->items[place]) == rank(mapping))
        return true;
    if (ports->count == ARRAY_SIZE(ports->items))
        return loader_fail(loader, node, "this passes the limit of %d published ports",
                           PUBLISHED_PORTS_MAX);
    memmove(&ports->items[place + 1], &ports->items[place],
            (ports->count++ - place) * sizeof(mapping));
    ports->items[place] = mapping;
    return true;
}

static void write_ports(UNUSED const struct key *key, const void *field, struct buffer *out)
{
    const struct ports *ports = field;

    for (const struct port_mapping *item = ports->items; item < ports->items + ports->count; item++)
        if (item->host_port == item->port)
            buffer_printf(out, "- %u\n", item->port);
        else
            buffer_printf(out, "- \"%u:%u\"\n", item->host_port, item->port);
}

const struct key_type type_ports = {NODE_LIST, .read = read_port, .write = write_ports};

static bool is_call_byte(uint8_t byte)
{
    return (byte_is_letter(byte) && byte == byte_to_lower(byte)) || byte_is_digit(byte) ||
           byte == '_';
}

static bool read_call(struct loader *loader, UNUSED const struct key *key, const struct node *node,
                      void *field)
{
    if (!node->text[0] || !cursor_all(node_text(node), is_call_byte) ||
        seccomp_syscall_resolve_name(node->text) == __NR_SCMP_ERROR)
        return loader_fail(
            loader, node,
            "%s is not a system call; write its name from syscalls(2), such as ptrace",
            quote(node_text(node)).text);
    return strings_add(field, node->text) || error_no_memory(loader->error);
}

const struct key_type type_calls = {NODE_LIST, .read = read_call, .finish = strings_finish,
                                    .write = strings_write};
