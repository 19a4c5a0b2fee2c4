#include "policies/load/loader.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folders.h"
#include "base/quote.h"
#include "policies/load/keys.h"
#include "policies/load/list_file.h"
#include "policies/load/set.h"

enum {
    PIPE_PATIENCE_SECONDS = 10,
    BAD_LINES_MAX = 1000,
};

enum file_role {
    FILE_LAYER,
    FILE_USED,
    FILE_OF_ALLOWS,
    FILE_OF_DENIES,
    FILE_OF_ROOTS,
};

struct file {
    enum file_role role;
    const char *path;
    const struct node *named_by; /* NULL for a layer */
    struct stat status;
    char *absolute; /* NULL unless it is a regular file */
};

bool loader_blame(struct loader *loader, struct position position)
{
    const struct origin *origin = loader->origin;

    if (origin->is_flag)
        return error_wrap(loader->error, "%s", origin->name);
    return error_wrap(loader->error, "%s:%u:%u", printable(cursor_from_string(origin->name)).text,
                      position.line, position.column);
}

bool loader_fail(struct loader *loader, const struct node *node, const char *format, ...)
{
    AUTO_BUFFER struct buffer message = buffer_make(4 * sizeof(loader->error->message));
    va_list arguments;

    va_start(arguments, format);
    buffer_vprintf(&message, format, arguments);
    va_end(arguments);
    if (message.failed)
        return error_no_memory(loader->error);
    error_set(loader->error, "%s", buffer_string(&message));
    return loader_blame(loader, node->position);
}

static bool decode(struct loader *loader, struct cursor bytes, struct buffer *text)
{
    *text = buffer_make(2 * bytes.length);
    return source_decode(bytes, text, loader->error) ||
           loader_blame(loader, source_position(buffer_view(text)));
}

bool loader_read_document(struct loader *loader, struct cursor bytes)
{
    AUTO_BUFFER struct buffer text = {0};
    AUTO_NODE struct node root = {0};
    struct position fault;

    if (!decode(loader, bytes, &text))
        return false;
    if (!node_parse(buffer_view(&text), &root, &fault, loader->error))
        return loader_blame(loader, fault);
    return key_read(loader, &policy_root, &root, loader->policy);
}

static void (*report_bad_line)(const char *format, ...);
static struct strings warned; /* what that has heard */

void policy_report_bad_lines(void (*report)(const char *format, ...))
{
    report_bad_line = report;
    strings_free(&warned);
}

/* One command may load a file several times. */
static void warn_once(const struct error *warning)
{
    if (!report_bad_line || strings_contain(&warned, warning->message))
        return;
    report_bad_line("warning: %s", warning->message);
    strings_add(&warned, warning->message);
}

static bool is_heading(struct cursor entry)
{
    static const char *const words[] = {"domain",    "domains",   "host",      "hosts",
                                        "hostname",  "hostnames", "url",       "urls",
                                        "allowlist", "whitelist", "blocklist", "blacklist",
                                        "allowed",   "blocked",   "endpoints", "fqdn"};

    for (size_t i = 0; i < ARRAY_SIZE(words); i++)
        if (cursor_equals_caseless(entry, words[i]))
            return true;
    return false;
}

/* A spreadsheet's heading, or a remark in its second column, would pass for a name of one label. */
static bool read_rule_line(struct loader *loader, enum rule_list list, struct cursor text,
                           unsigned number, bool *is_first)
{
    struct cursor indented = text, entry;
    struct position position = {number, cursor_take_while(&indented, byte_is_blank).length + 1};
    struct list_line line;

    if (!list_line_open(text, list, &line, loader->error))
        return loader_blame(loader, position);
    while (list_line_take(&line, &entry)) {
        bool is_doubtful = line.has_several || (*is_first && is_heading(entry));

        *is_first = false;
        position.column = (unsigned)(entry.data - text.data) + 1;
        if (is_doubtful && list_entry_is_word(entry)) {
            error_set(loader->error,
                      "%s looks like a heading or a remark; put # before it, or if it is a host, "
                      "end it with a dot",
                      quote(entry).text);
            loader_blame(loader, position);
            /* Alone on its line, it has always been a valid rule of an allow file. */
            if (line.has_several || list != RULE_ALLOWS)
                return false;
            warn_once(loader->error);
        }
        if (!rules_add_entry(loader, list, entry, position))
            return false;
    }
    return true;
}

/* The error is that of the last bad line. Those before it are reported on the way. */
static bool read_rule_lines(struct loader *loader, enum rule_list list, struct cursor bytes)
{
    AUTO_BUFFER struct buffer text = {0}, numbers = buffer_make(sizeof(loader->error->message) / 3);
    struct cursor rest, line;
    struct error last;
    bool is_first = true;
    unsigned bad = 0;

    if (!decode(loader, bytes, &text))
        return false;
    rest = buffer_view(&text);
    for (unsigned number = 1; bad < BAD_LINES_MAX && cursor_take_field(&rest, '\n', &line);
         number++) {
        if (read_rule_line(loader, list, line, number, &is_first))
            continue;
        if (bad > 0 && report_bad_line)
            report_bad_line("%s", last.message);
        if (loader->error->code == ENOMEM || loader->rule_count > POLICY_RULES_MAX)
            return false;
        last = *loader->error;
        buffer_printf(&numbers, "%s%u", bad++ > 0 ? ", " : "", number);
    }
    if (bad > 1)
        error_set(loader->error, "%s (%u%s bad lines: %.*s%s)", last.message, bad,
                  cursor_at_end(&rest) ? "" : " or more", CURSOR_PRINT(buffer_view(&numbers)),
                  numbers.failed ? ", ..." : "");
    /* An empty allow file fails closed, and each denial tells of it. */
    if (is_first && bad == 0 && list == RULE_DENIES) {
        error_set(&last,
                  "the deny file %s has no entries, so it denies nothing; if it was downloaded, "
                  "fetch it again",
                  quote(cursor_from_string(loader->origin->name)).text);
        warn_once(&last);
    }
    return bad == 0;
}

static bool read_allows(struct loader *loader, struct cursor bytes)
{
    return read_rule_lines(loader, RULE_ALLOWS, bytes);
}

static bool read_denies(struct loader *loader, struct cursor bytes)
{
    return read_rule_lines(loader, RULE_DENIES, bytes);
}

/* Explains errno. */
static bool fail_to_read(struct loader *loader, const struct file *file)
{
    int code = errno;
    struct shown path = quote(cursor_from_string(file->path));

    errno = code;
    if (code == EFBIG)
        error_set(loader->error, "%s takes the policy past the limit of %d MiB; shorten it",
                  path.text, POLICY_BYTES_MAX >> 20);
    else if (code == ETIMEDOUT)
        error_set(loader->error, "%s did not end within %d seconds; save it to a file first",
                  path.text, PIPE_PATIENCE_SECONDS);
    else
        error_errno(loader->error, "cannot read %s", path.text);
    loader->error->code = code;
    return file->named_by && loader_blame(loader, file->named_by->position);
}

static struct file_id file_id(const struct stat *status)
{
    return (struct file_id){status->st_dev, status->st_ino};
}

static bool check_inclusion(struct loader *loader, const struct file *file)
{
    struct file_id id = file_id(&file->status);

    for (const struct origin *origin = loader->origin; origin; origin = origin->parent)
        if (!origin->is_flag && origin->id.device == id.device && origin->id.inode == id.inode)
            return loader_fail(loader, file->named_by,
                               "%s leads back to this file; remove one use from the cycle",
                               quote(node_text(file->named_by)).text);
    if (loader->origin && loader->origin->depth == POLICY_INCLUSION_MAX)
        return loader_fail(loader, file->named_by,
                           "%s passes the limit of %d levels of inclusion; use it from higher up",
                           quote(node_text(file->named_by)).text, POLICY_INCLUSION_MAX);
    return true;
}

/* Where `path` leads if it is written in the file `from`. The result is malloc'd, or NULL. */
static char *path_beside(const char *from, const char *path)
{
    const char *slash = path[0] == '/' ? NULL : strrchr(from, '/');
    AUTO_FREE char *folder = NULL;

    if (!slash)
        return strdup(path);
    while (path[0] == '.' && path[1] == '/' && path[2] != '/')
        path += 2;
    folder = strndup(from, (size_t)(slash - from));
    return folder ? folder_join(folder, path) : NULL;
}

static char *make_absolute(const char *path, struct error *error)
{
    AUTO_FREE char *here = NULL, *anchor = NULL;
    char *absolute;

    if (path[0] != '/' && !(here = getcwd(NULL, 0))) {
        error_errno(error, "cannot find the working directory");
        return NULL;
    }
    anchor = folder_join(here ? here : "/", ".");
    absolute = anchor ? path_beside(anchor, path) : NULL;
    if (!absolute)
        error_no_memory(error);
    return absolute;
}

char *loader_locate(struct loader *loader, const struct node *node)
{
    bool is_at_home = node->text[0] == '~';
    AUTO_FREE char *home = is_at_home && node->text[1] == '/' ? folder_home() : NULL;
    AUTO_FREE char *path = NULL, *absolute = NULL;

    if (is_at_home && !home) {
        loader_fail(loader, node, "%s names no file in a known home folder; write the full path",
                    quote(node_text(node)).text);
        return NULL;
    }
    path = home ? folder_join(home, node->text + strlen("~/"))
                : path_beside(loader->origin->name, node->text);
    if (!path) {
        error_no_memory(loader->error);
        return NULL;
    }
    absolute = make_absolute(path, loader->error);
    if (!absolute || !key_check_utf8(loader, &(struct node){NODE_SCALAR, .position = node->position,
                                                            .text = absolute}))
        return NULL;
    return STEAL(absolute);
}

/* A pipe is not an input: nothing can change what it gave, and it cannot be read again. */
static bool record_input(struct loader *loader, struct file *file)
{
    const char *path;
    bool is_new;

    if (!S_ISREG(file->status.st_mode)) {
        loader->policy->has_pipe |= S_ISFIFO(file->status.st_mode);
        return true;
    }
    path = file->absolute = make_absolute(file->path, loader->error);
    if (!path)
        return false;
    if (!set_add(&loader->inputs_seen, cursor_from_string(path), &is_new) ||
        (is_new && !strings_add(&loader->policy->inputs, path)))
        return error_no_memory(loader->error);
    return true;
}

/* Links can put one file in two folders, and its relative paths then mean different things. */
static bool record_visit(struct loader *loader, const struct file *file, bool *is_new)
{
    struct file_id key[2] = {file_id(&file->status)};

    if (file->role != FILE_LAYER && file->role != FILE_USED) {
        key[1].inode = file->role;
    } else {
        AUTO_FREE char *folder = path_beside(file->path, ".");
        struct stat status;

        if (!folder || stat(folder, &status) < 0)
            return fail_to_read(loader, file);
        key[1] = file_id(&status);
    }
    return set_add(&loader->files_seen, cursor_make(key, sizeof(key)), is_new) ||
           error_no_memory(loader->error);
}

static bool read_as(struct loader *loader, struct origin origin, const char *name,
                    bool (*read)(struct loader *, struct cursor), struct cursor bytes)
{
    struct strings *sources = &loader->policy->sources;
    bool is_read;

    if (!strings_add(sources, name))
        return error_no_memory(loader->error);
    origin.name = sources->items[sources->count - 1];
    origin.parent = loader->origin;
    origin.depth = origin.parent ? origin.parent->depth + 1 : 0;
    loader->origin = &origin;
    is_read = read(loader, bytes);
    loader->origin = origin.parent;
    return is_read;
}

static bool holds(struct cursor bytes, const char *text)
{
    return bytes.length > 0 && memmem(bytes.data, bytes.length, text, strlen(text));
}

/* RFC 7468 §5.1. */
static bool read_roots(struct loader *loader, const struct file *file, struct cursor bytes)
{
    if (!holds(bytes, "-----BEGIN CERTIFICATE-----") ||
        !holds(bytes, "-----END CERTIFICATE-----") || cursor_contains(bytes, 0))
        return loader_fail(loader, file->named_by,
                           "%s holds no PEM certificate; `openssl x509 -in FILE` prints one as PEM",
                           quote(node_text(file->named_by)).text);
    return strings_add_text(&loader->policy->network.roots, bytes) ||
           error_no_memory(loader->error);
}

static bool read_content(struct loader *loader, const struct file *file, struct cursor bytes)
{
    const char *top = loader->origin && loader->origin->top ? loader->origin->top : file->absolute;

    if (top) {
        struct policy_reading *reading =
            ARRAY_PUSH(loader->policy->readings, loader->policy->reading_count);

        if (reading)
            *reading = (struct policy_reading){strdup(file->absolute ?: file->path), strdup(top),
                                               digest_bytes(bytes)};
        if (!reading || !reading->path || !reading->top)
            return error_no_memory(loader->error);
    }
    if (file->role == FILE_OF_ROOTS)
        return read_roots(loader, file, bytes);
    return read_as(loader, (struct origin){.id = file_id(&file->status), .top = top}, file->path,
                   file->role == FILE_OF_ALLOWS   ? read_allows
                   : file->role == FILE_OF_DENIES ? read_denies
                                                  : loader_read_document,
                   bytes);
}

static void free_absolute(struct file **file)
{
    free((*file)->absolute);
}

static bool read_file(struct loader *loader, struct file *file)
{
    AUTO_BUFFER struct buffer content = buffer_make(POLICY_BYTES_MAX - loader->bytes_read);
    AUTO_CLOSE int fd = source_open(file->path);
    CLEANUP(free_absolute) UNUSED struct file *owned = file;
    bool is_new = true;

    if (fd < 0 || fstat(fd, &file->status) < 0)
        return fail_to_read(loader, file);
    if ((file->role == FILE_USED && !check_inclusion(loader, file)) ||
        !record_input(loader, file) || !record_visit(loader, file, &is_new))
        return false;
    /* A layer's settings win over those before it, even if one of them has used it. */
    if (!is_new && file->role != FILE_LAYER)
        return true;
    if (!source_read(fd, PIPE_PATIENCE_SECONDS * 1000, &content))
        return fail_to_read(loader, file);
    loader->bytes_read += buffer_length(&content);
    return read_content(loader, file, buffer_view(&content));
}

static bool read_named_file(struct loader *loader, const struct node *node, enum file_role role)
{
    AUTO_FREE char *path = NULL;

    if (!loader->may_open_files)
        return loader_fail(loader, node, "an effective policy names no files; load it as a file");
    path = path_beside(loader->origin->is_flag ? "" : loader->origin->name, node->text);
    if (!path)
        return error_no_memory(loader->error);
    return read_file(loader, &(struct file){.role = role, .path = path, .named_by = node});
}

bool loader_read_layer(struct loader *loader, const char *path)
{
    return read_file(loader, &(struct file){.role = FILE_LAYER, .path = path});
}

bool loader_use_file(struct loader *loader, const struct node *node)
{
    return read_named_file(loader, node, FILE_USED);
}

bool loader_read_list_file(struct loader *loader, enum rule_list list, const struct node *node)
{
    return read_named_file(loader, node, list == RULE_ALLOWS ? FILE_OF_ALLOWS : FILE_OF_DENIES);
}

bool loader_read_ca_file(struct loader *loader, const struct node *node)
{
    AUTO_FREE char *path = loader_locate(loader, node);

    if (!path)
        return false;
    if (!strings_add(&loader->policy->network.ca_files, path))
        return error_no_memory(loader->error);
    return !loader->may_open_files ||
           read_file(loader, &(struct file){.role = FILE_OF_ROOTS, .path = path, .named_by = node});
}

bool loader_use_preset(struct loader *loader, const struct preset *preset)
{
    char name[64];
    bool is_new;

    snprintf(name, sizeof(name), "preset %s", preset->name);
    if (!set_add(&loader->files_seen, cursor_from_string(name), &is_new))
        return error_no_memory(loader->error);
    return !is_new || read_as(loader, (struct origin){0}, name, loader_read_document,
                              cursor_from_string(preset->text));
}
