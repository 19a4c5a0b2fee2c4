/* ssh and browser: what the caller's ssh agent and browser may do for the workload. */
#include "base/quote.h"
#include "policies/load/keys.h"
#include "policies/rule.h"

enum {
    NAMESPACE_MAX = 255
};

/* As in a deny rule, no port is implied. */
static bool parse_host(struct loader *loader, const struct node *node, struct rule *host)
{
    return (rule_parse(node_text(node), RULE_DENIES, host, loader->error) &&
            rule_finish(host, RULE_DENIES, loader->error)) ||
           loader_blame(loader, node->position);
}

static bool read_ssh_host(struct loader *loader, const struct key *key, const struct node *node,
                          void *field)
{
    AUTO_RULE struct rule host = {0};

    if (strstr(node->text, "://"))
        return loader_fail(loader, node, "ssh.hosts takes no URL; write a name such as %s",
                           key->example);
    if (!parse_host(loader, node, &host))
        return false;
    if (host.kind != RULE_EXACT && host.kind != RULE_LOCALHOST)
        return loader_fail(loader, node,
                           "%s is not one host's name; write a name that known_hosts has, such as "
                           "%s or %s:2222",
                           quote(node_text(node)).text, key->example, key->example);
    return strings_add(field, host.text) || error_no_memory(loader->error);
}

const struct key_type type_ssh_hosts = {NODE_LIST, .read = read_ssh_host, .finish = strings_finish,
                                        .write = strings_write};

static bool is_in_namespace(uint8_t byte)
{
    return byte > ' ' && byte < 0x7f && byte != '*' && byte != ',';
}

static bool read_namespace(struct loader *loader, const struct key *key, const struct node *node,
                           void *field)
{
    struct cursor name = node_text(node);

    if (cursor_at_end(&name) || name.length > NAMESPACE_MAX || !cursor_all(name, is_in_namespace))
        return loader_fail(loader, node,
                           "%s is not a signature's namespace; write one word, as for ssh-keygen "
                           "-n, such as %s",
                           quote(name).text, key->example);
    return strings_add(field, node->text) || error_no_memory(loader->error);
}

const struct key_type type_namespaces = {NODE_LIST, .read = read_namespace,
                                         .finish = strings_finish, .write = strings_write};

static bool read_browser_host(struct loader *loader, const struct key *key, const struct node *node,
                              void *field)
{
    AUTO_RULE struct rule host = {0};

    if (strstr(node->text, "://"))
        return loader_fail(loader, node, "browser takes no URL; write a name such as %s",
                           key->example);
    if (!parse_host(loader, node, &host))
        return false;
    if (host.kind == RULE_ANY_HOST)
        return loader_fail(loader, node,
                           "%s would open any page with your logins; name the hosts, such as %s",
                           quote(node_text(node)).text, key->example);
    if (!rule_is_for_names(&host))
        return loader_fail(loader, node,
                           "%s is an address or localhost, which browser does not open; write a "
                           "name such as %s",
                           quote(node_text(node)).text, key->example);
    return strings_add(field, host.text) || error_no_memory(loader->error);
}

const struct key_type type_browser = {NODE_LIST, .read = read_browser_host,
                                      .finish = strings_finish, .write = strings_write};
