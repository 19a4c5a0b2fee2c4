#include "launcher/vm/initramfs.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folders.h"
#include "base/path.h"
#include "launcher/vm/kernel.h"
#include "launcher/vm/modules.h"
#include "launcher/vm/monitor.h"
#include "launcher/vm/protocol.h"
#include "launcher/workload/command.h"

#define OWN_FILE     "/proc/self/exe"
#define ROOT_MODULES "crc32c ext4 overlay"

enum {
    ARCHIVE_MAX = 512 << 20,
    OBJECTS_MAX = 64,
};

/* The files that this process was loaded from. What follows `size` is only for debuggers. */
struct objects {
    struct object {
        const char *path;
        size_t size;
    } items[OBJECTS_MAX];
    size_t count;
};

static int note_object(struct dl_phdr_info *info, UNUSED size_t info_size, void *context)
{
    struct objects *objects = context;
    struct object object = {info->dlpi_name[0] ? info->dlpi_name : OWN_FILE, 0};

    for (const ElfW(Phdr) *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum;
         part++)
        object.size = MAX(object.size, part->p_offset + part->p_filesz);
    if (strchr(object.path, '/') && objects->count < OBJECTS_MAX) /* the vDSO has no file */
        objects->items[objects->count++] = object;
    return 0;
}

static void pad(struct buffer *archive)
{
    buffer_append(archive, "\0\0\0", -buffer_length(archive) % 4);
}

/* Documentation/driver-api/early-userspace/buffer-format.rst */
static void add_entry(struct buffer *archive, struct cursor name, mode_t mode, struct cursor data)
{
    buffer_printf(archive, "070701%08x%08x%016x%08x%08x%08zx%032x%08zx%08x%.*s%c", 0, mode, 0, 1, 0,
                  data.length, 0, name.length + 1, 0, CURSOR_PRINT(name), '\0');
    pad(archive);
    buffer_append_cursor(archive, data);
    pad(archive);
}

static void add_file(struct buffer *archive, const char *path, struct cursor data)
{
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));)
        add_entry(archive, cursor_make(path, (size_t)(slash - path)), S_IFDIR | 0755,
                  cursor_make(NULL, 0));
    add_entry(archive, cursor_from_string(path), S_IFREG | 0755, data);
}

static bool add_objects(struct buffer *archive, const struct objects *objects, struct error *error)
{
    char loader[PATH_MAX] = "", path[PATH_MAX];

    command_find_loader(OWN_FILE, loader);
    for (const struct object *object = objects->items; object < objects->items + objects->count;
         object++) {
        AUTO_BUFFER struct buffer content = buffer_make(ARCHIVE_MAX);
        struct cursor bytes;

        if (!file_read(AT_FDCWD, object->path, &content, error))
            return false;
        bytes = buffer_view(&content);
        path_join(VM_LIBRARIES, path_name(object->path), path);
        add_file(archive,
                 object == objects->items            ? VM_INIT_PATH
                 : strcmp(object->path, loader) == 0 ? loader
                                                     : path,
                 cursor_take_up_to(&bytes, object->size));
    }
    return true;
}

static bool resolve_all(const struct vm *vm, struct cursor index, struct strings *paths,
                        struct error *error)
{
    AUTO_BUFFER struct buffer names = buffer_make(sizeof(error->message));
    AUTO_BUFFER struct buffer missing = buffer_make(sizeof(error->message));
    struct cursor rest, name;

    buffer_append_string(&names, monitor.modules);
    if (vm->virtiofsd)
        buffer_append_string(&names, " virtiofs");
    if (vm->policy->process.root)
        buffer_printf(&names, " %s " ROOT_MODULES, monitor.disk_modules);
    for (rest = buffer_view(&names); cursor_take_word(&rest, &name);)
        if (!modules_resolve(index, name, paths))
            buffer_printf(&missing, " %.*s", CURSOR_PRINT(name));
    if (names.failed || missing.failed)
        return error_no_memory(error);
    return buffer_length(&missing) == 0 ||
           error_set(error, "the guest needs modules that are not whole in %s:%s; " KERNEL_REMEDY,
                     vm->modules, buffer_string(&missing));
}

static bool add_modules(struct buffer *archive, const struct vm *vm, struct error *error)
{
    AUTO_BUFFER struct buffer index = buffer_make(MODULES_INDEX_MAX);
    AUTO_BUFFER struct buffer content = buffer_make(ARCHIVE_MAX);
    CLEANUP(strings_free) struct strings paths = {0};
    char path[PATH_MAX];

    if (!modules_read_index(vm->modules, &index, error) ||
        !resolve_all(vm, buffer_view(&index), &paths, error))
        return false;
    if (vm->policy->process.root) {
        buffer_printf(&content, "%s%c%s", vm->modules, '\0', buffer_string(&index));
        add_file(archive, VM_MODULE_INDEX, buffer_view(&content));
    }
    for (size_t i = 0; i < paths.count; i++) {
        buffer_truncate(&content, 0);
        if (!modules_read_file(vm->modules, paths.items[i], &content, error))
            return error_advise(
                error, "the guest needs that module, so run `sudo apt reinstall linux-image-%s`",
                vm->release);
        snprintf(path, sizeof(path), VM_MODULES "/%03zu-%s", i, path_name(paths.items[i]));
        add_file(archive, path, buffer_view(&content));
    }
    return true;
}

static void stamp_file(struct buffer *stamp, const char *path)
{
    struct stat status = {0};

    stat(path, &status);
    buffer_printf(stamp, "%s %ju %jd %jd.%ld\n", path, (uintmax_t)status.st_ino,
                  (intmax_t)status.st_size, (intmax_t)status.st_ctim.tv_sec,
                  status.st_ctim.tv_nsec);
}

/* Changes if the archive is damaged, or if what it was made from changes. */
static struct digest stamp_of(const struct vm *vm, const struct objects *objects,
                              struct cursor archive)
{
    AUTO_BUFFER struct buffer stamp = buffer_make(2 * OBJECTS_MAX * PATH_MAX);

    buffer_printf(&stamp, "%s %s\n", digest_bytes(archive).text, vm->kernel_hash.text);
    stamp_file(&stamp, vm->modules);
    for (size_t i = 0; i < objects->count; i++)
        stamp_file(&stamp, objects->items[i].path);
    return digest_bytes(buffer_view(&stamp));
}

/* The cache has one archive for each release and kind of guest, with its stamp after it. */
bool initramfs_open(struct vm *vm, bool may_cache, struct error *error)
{
    AUTO_BUFFER struct buffer file = buffer_make(ARCHIVE_MAX);
    AUTO_FREE char *folder = folder_in_state("initramfs", error);
    struct cursor stamp, archive;
    struct objects objects = {0};
    struct error ignored; /* the cache only saves time */
    char path[PATH_MAX];

    if (!folder)
        return false;
    dl_iterate_phdr(note_object, &objects);
    snprintf(path, sizeof(path), "%s/%s%s%s", folder, vm->release,
             vm->policy->process.root ? "-root" : "", vm->virtiofsd ? "-virtiofs" : "");
    path_read(path, &file, &ignored);
    stamp = buffer_view(&file);
    if (!cursor_take(&stamp, stamp.length - DIGEST_LENGTH, &archive) ||
        !cursor_equals(stamp, stamp_of(vm, &objects, archive).text)) {
        buffer_free(&file);
        file = buffer_make(ARCHIVE_MAX);
        if (!add_objects(&file, &objects, error) || !add_modules(&file, vm, error))
            return false;
        add_entry(&file, cursor_from_string("TRAILER!!!"), 0, cursor_make(NULL, 0));
        buffer_append_string(&file, stamp_of(vm, &objects, buffer_view(&file)).text);
        if (file.failed)
            return error_no_memory(error);
        if (may_cache && file_make_folders(folder, 0700, &ignored))
            file_replace(path, buffer_view(&file), 0600, &ignored);
    }
    buffer_truncate(&file, buffer_length(&file) - DIGEST_LENGTH);
    vm->guest.fds[VM_FD_INITRAMFS] = fd_from_bytes("fwctl-initramfs", buffer_view(&file));
    return vm->guest.fds[VM_FD_INITRAMFS] >= 0 || error_errno(error, "cannot copy the initramfs");
}
