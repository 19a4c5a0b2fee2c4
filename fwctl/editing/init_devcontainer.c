#include "fwctl/editing/init_devcontainer.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <jansson.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "fwctl/editing/edit_file.h"
#include "fwctl/editing/registries.h"
#include "fwctl/say.h"

#define FOLDER        ".devcontainer"
#define CONFIGURATION "devcontainer.json"

enum {
    PROGRAM_MAX = 256 << 20
};

/* What the Feature needs of devcontainer.json. */
static const struct need {
    const char *key;
    const char *entry; /* a member, an item or the value */
    const char *advice;
} needs[] = {
    {"features", "./fwctl", "in \"features\":     \"./fwctl\": {}"},
    {"securityOpt", "no-new-privileges", "in \"securityOpt\":  \"no-new-privileges\""},
    {"runArgs", "--cap-drop=NET_RAW", "in \"runArgs\":      \"--cap-drop=NET_RAW\""},
    {"containerUser", "root", "\"containerUser\": \"root\""},
};

/* A cloned project could have a link there, to any folder of the user's. */
static bool make_folder(const char *path, struct error *error)
{
    struct stat status;

    if ((mkdir(path, 0777) < 0 && errno != EEXIST) || lstat(path, &status) < 0)
        return error_errno(error, "cannot make the folder %s", path);
    return S_ISDIR(status.st_mode) || error_set(error, "%s is not a folder; move it away", path);
}

static bool put(const char *name, struct cursor bytes, bool force, struct error *error)
{
    AUTO_EDIT_FILE struct edit_file file = {0};
    bool is_program = cursor_equals(cursor_from_string(name), "fwctl/fwctl") || strstr(name, ".sh");
    char path[PATH_MAX];
    struct stat status;

    snprintf(path, sizeof(path), FOLDER "/%s", name);
    if (lstat(path, &status) < 0) {
        if (errno != ENOENT)
            return error_errno(error, "cannot look at %s", path);
    } else if (!force) {
        say("kept %s; --force replaces it", path);
        return true;
    } else if (!is_program && S_ISLNK(status.st_mode) && unlink(path) < 0) {
        return error_errno(error, "cannot remove the link %s", path);
    }
    /* In one step with its mode, or a later `init` would keep a program that cannot be run. */
    if (is_program)
        return file_replace(path, bytes, 0755, error);
    return edit_file_open(&file, path, false, error) && edit_file_replace(&file, bytes, error);
}

/* Leaves out comments and trailing commas, which devcontainer.json may have. */
static void write_plain_json(struct cursor text, struct buffer *json)
{
    bool is_in_string = false, owes_comma = false;
    struct cursor comment;
    uint8_t byte;

    cursor_skip_prefix(&text, "\xef\xbb\xbf");
    while (!cursor_at_end(&text)) {
        if (!is_in_string && cursor_skip_prefix(&text, "//")) {
            cursor_take_field(&text, '\n', &comment);
        } else if (!is_in_string && cursor_skip_prefix(&text, "/*")) {
            while (!cursor_skip_prefix(&text, "*/") && cursor_skip(&text, 1))
                continue;
        } else if (cursor_take_u8(&text, &byte) && (is_in_string || !byte_is_blank(byte))) {
            if (owes_comma && byte != ']' && byte != '}')
                buffer_append_u8(json, ',');
            owes_comma = !is_in_string && byte == ',';
            if (!owes_comma)
                buffer_append_u8(json, byte);
            if (byte == '\\')
                buffer_append_cursor(json, cursor_take_up_to(&text, 1));
            is_in_string ^= byte == '"';
        }
    }
}

static bool holds(const json_t *value, const char *entry)
{
    for (size_t i = 0; i < json_array_size(value); i++)
        if (holds(json_array_get(value, i), entry))
            return true;
    return json_object_get(value, entry) ||
           (json_is_string(value) && strcmp(json_string_value(value), entry) == 0);
}

/* Which user a container runs as is its owner's choice, so this is advice and not an edit. */
static bool advise(const char *path, struct error *error)
{
    AUTO_BUFFER struct buffer content = {0}, plain = buffer_make(1 << 20);
    const char *missing[ARRAY_SIZE(needs) + 1];
    size_t count = 0;
    json_t *root, *user;

    if (!registries_read_file(path, &content))
        return error_set(error, "cannot read %s, so it is not known to fence the container", path);
    write_plain_json(buffer_view(&content), &plain);
    root = json_loads(buffer_string(&plain), 0, NULL);
    user = json_object_get(root, "remoteUser");
    for (size_t i = 0; i < ARRAY_SIZE(needs); i++)
        if (!holds(json_object_get(root, needs[i].key), needs[i].entry))
            missing[count++] = needs[i].advice;
    if (!user || holds(user, "root"))
        missing[count++] = "\"remoteUser\": a user of the image other than root";
    if (json_object_get(root, "dockerComposeFile"))
        say("%s uses Compose, where the Feature does not hold; use fwctl's Compose sidecar", path);
    else if (strcmp(path, FOLDER "/" CONFIGURATION) != 0)
        say("the Feature needs %s to be at " FOLDER "/" CONFIGURATION "; move it there", path);
    if (count > 0)
        say("%s is unchanged, and the container is not fenced until you add:", path);
    else
        say("%s has all that the Feature needs", path);
    for (size_t i = 0; i < count; i++)
        say("    %s", missing[i]);
    json_decref(root);
    return true;
}

static int is_glob_fault(UNUSED const char *path, int code)
{
    return !path_is_absent(code);
}

/* With a bracket in the name, glob lists each folder, and so reports one that it cannot. */
static bool configure(const char *example, struct error *error)
{
    CLEANUP(globfree) glob_t paths = {0};
    int result =
        glob("{" FOLDER "/,.," FOLDER "/*/}devcontainer.jso[n]", GLOB_BRACE, is_glob_fault, &paths);

    if (result == 0)
        return advise(paths.gl_pathv[0], error);
    if (result != GLOB_NOMATCH)
        return error_errno(error, "cannot look for a " CONFIGURATION " in " FOLDER);
    if (!put(CONFIGURATION, cursor_from_string(example), false, error))
        return false;
    say("wrote " FOLDER "/" CONFIGURATION "; next, reopen the project in its container");
    return true;
}

bool init_devcontainer(struct cursor policy, bool force, struct error *error)
{
    AUTO_BUFFER struct buffer program = buffer_make(PROGRAM_MAX);
    const struct init_file *example = init_feature_files;

    if (!example->name)
        return error_set(error, "this build lacks the Feature; copy it from deploy/devcontainer");
    if (!make_folder(FOLDER, error) || !make_folder(FOLDER "/fwctl", error) ||
        !file_read(AT_FDCWD, "/proc/self/exe", &program, error) ||
        !put("fwctl/fwctl", buffer_view(&program), force, error) ||
        !put("fwctl.yaml", policy, force, error))
        return false;
    for (const struct init_file *file = example + 1; file->name; file++)
        if (!put(file->name, cursor_from_string(file->text), force, error))
            return false;
    say("the Feature is in " FOLDER "/fwctl, with a copy of this program for the image");
    say("the container's policy is " INIT_CONTAINER_POLICY);
    return configure(example->text, error);
}
