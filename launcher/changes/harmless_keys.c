#include "launcher/changes/harmless_keys.h"

static bool is_alphanumeric(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte);
}

static bool is_name_byte(uint8_t byte)
{
    return is_alphanumeric(byte) || byte == '-' || byte == '_' || byte == '.';
}

/* None of these means anything to a shell, or to git's own splitting of words. */
static bool is_plain_byte(uint8_t byte)
{
    return is_name_byte(byte) || (byte != '\0' && strchr("/:@+=%~,", byte));
}

static bool is_line_byte(uint8_t byte)
{
    return byte >= ' ' && byte != 0x7f;
}

static bool is_text_byte(uint8_t byte)
{
    return is_line_byte(byte) || byte == '\n' || byte == '\t';
}

static bool is_ref_byte(uint8_t byte)
{
    return is_line_byte(byte) && !strchr(" ~^:?[\\", byte);
}

static bool has(struct cursor text, const char *part)
{
    return text.length > 0 && memmem(text.data, text.length, part, strlen(part));
}

static bool is_line(struct cursor value)
{
    return cursor_all(value, is_line_byte);
}

static bool is_text(struct cursor value)
{
    return cursor_all(value, is_text_byte);
}

/* It can be taken for neither an option nor a path. */
static bool is_name(struct cursor name)
{
    return name.length > 0 && (is_alphanumeric(name.data[0]) || name.data[0] == '_') &&
           cursor_all(name, is_name_byte) && !has(name, "..");
}

bool harmless_is_one_of(struct cursor word, const char *choices)
{
    struct cursor rest = cursor_from_string(choices), choice;

    while (cursor_take_word(&rest, &choice)) {
        struct cursor value = word;
        bool is_open = cursor_skip_suffix(&choice, "*");

        if (cursor_same(cursor_take_up_to(&value, choice.length), choice) &&
            (is_open ? cursor_all(value, is_plain_byte) : cursor_at_end(&value)))
            return true;
    }
    return false;
}

static bool is_boolean(struct cursor value)
{
    return harmless_is_one_of(value, "true false yes no on off 1 0");
}

static bool is_true(struct cursor value)
{
    return harmless_is_one_of(value, "true yes on 1");
}

static bool is_number(struct cursor value)
{
    return cursor_to_number(value, 10, INT_MAX, &(uint64_t){0});
}

static bool is_version(struct cursor value)
{
    return harmless_is_one_of(value, "0 1");
}

static bool is_rebase_mode(struct cursor value)
{
    return is_boolean(value) || harmless_is_one_of(value, "merges m interactive i");
}

/* Not "!command"; and not "none", which is a safeguard that must not be removed. */
static bool is_update_mode(struct cursor value)
{
    return harmless_is_one_of(value, "checkout rebase merge");
}

static bool is_modern_tls(struct cursor value)
{
    return harmless_is_one_of(value, "tlsv1.2 tlsv1.3");
}

static bool is_tag_option(struct cursor value)
{
    return harmless_is_one_of(value, "--tags --no-tags");
}

/* Not sparse:oid, which names an object that the workload chose. */
static bool is_filter(struct cursor value)
{
    return harmless_is_one_of(value, "blob:* tree:* object:* combine:*") && !has(value, "sparse");
}

static bool is_ref(struct cursor ref)
{
    return ref.length > 0 && ref.data[0] != '-' && cursor_all(ref, is_ref_byte) && !has(ref, "..");
}

static bool is_refspec(struct cursor refspec)
{
    struct cursor source;

    if (cursor_skip_prefix(&refspec, "^"))
        return is_ref(refspec);
    cursor_skip_prefix(&refspec, "+");
    return cursor_take_until(&refspec, ':', &source) && is_ref(source) && is_ref(refspec) &&
           cursor_skip_prefix(&refspec, "refs/");
}

bool harmless_is_tracking_refspec(struct cursor refspec, struct cursor remote)
{
    struct cursor part;

    return cursor_skip_prefix(&refspec, "^") ||
           (cursor_take_until(&refspec, ':', &part) &&
            cursor_skip_prefix(&refspec, "refs/remotes/") &&
            cursor_take_until(&refspec, '/', &part) && cursor_same(part, remote));
}

bool harmless_is_inner_path(struct cursor path)
{
    struct cursor part;

    if (path.length == 0 || !is_line(path))
        return false;
    while (cursor_take_field(&path, '/', &part))
        if (part.length == 0 || cursor_equals(part, ".") || cursor_equals(part, "..") ||
            cursor_equals_caseless(part, ".git"))
            return false;
    return true;
}

/* [USER[:PASSWORD]@]HOST[:PORT]. Git passes the user and the host to ssh as an argument. */
static bool is_authority(struct cursor authority)
{
    struct cursor user, name;

    if (cursor_take_until(&authority, '@', &user) &&
        !(cursor_take_field(&user, ':', &name) && is_name(name) && cursor_all(user, is_name_byte)))
        return false;
    return cursor_take_field(&authority, ':', &name) && is_name(name) &&
           cursor_all(authority, byte_is_digit);
}

/* The user's url.*.insteadOf may turn the start of a URL into a folder, so ".." could leave it. */
static bool is_url_path(struct cursor path)
{
    struct cursor before;

    if (!cursor_all(path, is_plain_byte) || has(path, "..") || cursor_skip_prefix(&path, "-"))
        return false;
    while (cursor_take_until(&path, '%', &before))
        if (!cursor_skip_prefix(&path, "20"))
            return false;
    return true;
}

static bool is_url_of(struct cursor url, const char *schemes)
{
    struct cursor start, authority;

    if (!cursor_take_until(&url, ':', &start) || cursor_skip_prefix(&url, ":"))
        return false;
    if (!cursor_skip_prefix(&url, "//"))
        return is_authority(start) && is_url_path(url); /* scp's form */
    return harmless_is_one_of(start, schemes) && cursor_take_field(&url, '/', &authority) &&
           is_authority(authority) && is_url_path(url);
}

bool harmless_is_secure_url(struct cursor url)
{
    return is_url_of(url, "https ssh");
}

/*
 * Any transport that is built into git, and so no remote helper. A push to a local path runs that
 * repository's hooks, but it is either the user's or has been made harmless too.
 */
static bool is_url(struct cursor url)
{
    if (cursor_skip_prefix(&url, "file://") || cursor_skip_prefix(&url, "/"))
        return is_line(url);
    if (cursor_contains(url, ':'))
        return is_url_of(url, "https ssh http git");
    return url.length > 0 && url.data[0] != '-' && is_line(url);
}

/* For any other name, git runs git-merge-NAME. */
bool harmless_is_strategy(struct cursor name)
{
    return harmless_is_one_of(name, "ort recursive resolve octopus ours subtree");
}

/* The resolve strategy hands its options to `git read-tree`, which has --index-output. */
bool harmless_is_strategy_option(struct cursor option)
{
    return harmless_is_one_of(
        option, "ours theirs patience histogram diff-algorithm=* ignore-space-change "
                "ignore-all-space ignore-space-at-eol ignore-cr-at-eol renormalize no-renormalize "
                "no-renames find-renames find-renames=* rename-threshold=* subtree subtree=*");
}

/* The default key, a key's id or an address; not a file. */
bool harmless_is_signing_key(struct cursor key)
{
    struct cursor part;

    while (cursor_take_field(&key, '@', &part))
        if (!is_name(part))
            return false;
    return true;
}

enum {
    ANY = KEY_NEW | KEY_USER
};

static const struct harmless_key keys[] = {
    {"branch.*.remote", is_url, ANY | KEY_REMOTE},
    {"branch.*.pushremote", is_url, ANY | KEY_REMOTE},
    {"branch.*.merge", is_ref, ANY},
    {"branch.*.rebase", is_rebase_mode, ANY},
    {"branch.*.description", is_text, ANY},
    {"branch.*.gh-merge-base", is_ref, ANY},
    {"branch.*.vscode-merge-base", is_ref, ANY},

    {"remote.*.url", is_url, ANY | KEY_URL | KEY_FIXED},
    {"remote.*.pushurl", is_url, ANY | KEY_URL | KEY_FIXED},
    {"remote.*.fetch", is_refspec, ANY | KEY_REFSPEC},
    {"remote.*.tagopt", is_tag_option, ANY},
    {"remote.*.promisor", is_boolean, ANY | KEY_LAZY},
    {"remote.*.partialclonefilter", is_filter, ANY | KEY_LAZY},
    {"remote.*.mirror", is_boolean, KEY_NEW},

    {"submodule.*.url", is_url, ANY | KEY_URL | KEY_FIXED},
    {"submodule.*.active", is_boolean, ANY},
    {"submodule.*.update", is_update_mode, ANY},
    {"submodule.active", is_line, KEY_NEW},
    {"core.worktree", is_line, KEY_SUBMODULE},

    /* A config.worktree is judged even while this is off, so turning it on wakes nothing new. */
    {"extensions.worktreeconfig", is_true, ANY | KEY_STAYS},
    {"core.repositoryformatversion", is_version, ANY | KEY_STAYS | KEY_UPGRADE},
    {"core.sparsecheckout", is_boolean, ANY | KEY_WORKTREE},
    {"core.sparsecheckoutcone", is_boolean, ANY | KEY_WORKTREE},
    {"index.sparse", is_boolean, ANY | KEY_WORKTREE},

    {"lfs.repositoryformatversion", is_version, ANY},
    {"lfs.*.access", is_name, ANY},
    {"lfs.*.locksverify", is_boolean, ANY | KEY_FIXED | KEY_STAYS},

    {"core.bare", is_boolean, KEY_NEW},
    {"core.filemode", is_boolean, KEY_NEW},
    {"core.ignorecase", is_boolean, KEY_NEW},
    {"core.logallrefupdates", is_boolean, KEY_NEW},
    {"core.precomposeunicode", is_boolean, KEY_NEW},
    {"core.sharedrepository", is_version, KEY_NEW}, /* 1 is the group */
    {"core.symlinks", is_boolean, KEY_NEW},
    {"extensions.objectformat", is_name, KEY_NEW},
    {"extensions.refstorage", is_name, KEY_NEW},
    {"extensions.relativeworktrees", is_boolean, KEY_NEW},
    {"receive.denynonfastforwards", is_true, KEY_NEW},
    {"advice.detachedhead", is_boolean, KEY_NEW}, /* CMake's clones set these three */
    {"http.sslverify", is_true, KEY_NEW},
    {"http.sslversion", is_modern_tls, KEY_NEW},
    {"user.name", is_line, KEY_NEW},
    {"user.email", is_line, KEY_NEW},

    {"options.strategy", harmless_is_strategy, KEY_SEQUENCER},
    {"options.strategy-option", harmless_is_strategy_option, KEY_SEQUENCER},
    {"options.gpg-sign", harmless_is_signing_key, KEY_SEQUENCER},
    {"options.mainline", is_number, KEY_SEQUENCER},
    {"options.default-msg-cleanup", is_name, KEY_SEQUENCER},
    {"options.allow-empty", is_boolean, KEY_SEQUENCER},
    {"options.allow-empty-message", is_boolean, KEY_SEQUENCER},
    {"options.allow-ff", is_boolean, KEY_SEQUENCER},
    {"options.allow-rerere-auto", is_boolean, KEY_SEQUENCER},
    {"options.drop-redundant-commits", is_boolean, KEY_SEQUENCER},
    {"options.edit", is_boolean, KEY_SEQUENCER},
    {"options.keep-redundant-commits", is_boolean, KEY_SEQUENCER},
    {"options.no-commit", is_boolean, KEY_SEQUENCER},
    {"options.record-origin", is_boolean, KEY_SEQUENCER},
    {"options.signoff", is_boolean, KEY_SEQUENCER},
};

/* A remote's name becomes an argument of `git fetch`, and a submodule's a path in .git/modules. */
static bool has_harmless_subsection(const struct gitconfig *config)
{
    if (cursor_equals(config->section, "remote"))
        return is_name(config->subsection);
    if (cursor_equals(config->section, "submodule") && !gitconfig_is(config, "submodule.active"))
        return harmless_is_inner_path(config->subsection);
    return is_line(config->subsection);
}

const struct harmless_key *harmless_key_find(const struct gitconfig *config)
{
    if (config->is_cut || config->is_ambiguous || cursor_contains(config->text, '\0') ||
        memchr(config->name, '\0', config->header_length) || !has_harmless_subsection(config))
        return NULL;
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        if (gitconfig_is(config, keys[i].name))
            return keys[i].check(cursor_from_string(config->value)) ? &keys[i] : NULL;
    return NULL;
}
