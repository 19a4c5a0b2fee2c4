#include "launcher/vm/kernel.h"

#include <stdio.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"

/* Documentation/arch/x86/boot.rst */
enum {
    SECTOR = 512,
    PARAGRAPH = 16,
    SETUP_SECTORS_AT = 0x1f1,
    PARAGRAPHS_AT = 0x1f4,
    MAGIC_AT = 0x202,
    VERSION_POINTER_AT = 0x20e,
    IMAGE_MAX = 256 << 20,
};

static bool is_release_byte(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) || (byte && strchr(".-_+~", byte));
}

/* Little-endian. What lies past the end counts as 0. */
static uint64_t field_at(struct cursor image, size_t offset, unsigned size)
{
    uint64_t value = 0;
    uint8_t byte;

    cursor_take_up_to(&image, offset);
    for (unsigned i = 0; i < size && cursor_take_u8(&image, &byte); i++)
        value |= (uint64_t)byte << 8 * i;
    return value;
}

enum parse kernel_parse(struct cursor image, struct cursor *release)
{
    uint64_t size = (1 + field_at(image, SETUP_SECTORS_AT, 1)) * SECTOR +
                    field_at(image, PARAGRAPHS_AT, 4) * PARAGRAPH;
    struct cursor magic = image;

    if (!cursor_skip(&magic, MAGIC_AT) || !cursor_skip_prefix(&magic, "HdrS"))
        return PARSE_INVALID;
    if (image.length + PARAGRAPH <= size) /* the last paragraph may be partial */
        return PARSE_MORE;
    cursor_take_up_to(&image, SECTOR + field_at(image, VERSION_POINTER_AT, 2));
    *release = cursor_take_while(&image, is_release_byte);
    return release->length > 0 && release->length < NAME_MAX && byte_is_digit(release->data[0])
               ? PARSE_DONE
               : PARSE_INVALID;
}

/* Debian keeps it in /boot; Fedora and Arch, with its modules. */
static bool find_running(char path[PATH_MAX], struct error *error)
{
    struct utsname system;

    uname(&system);
    snprintf(path, PATH_MAX, "/lib/modules/%s/vmlinuz", system.release);
    if (access(path, F_OK) < 0)
        snprintf(path, PATH_MAX, "/boot/vmlinuz-%s", system.release);
    return access(path, F_OK) == 0 ||
           error_set(error,
                     "the guest needs a kernel, and the running one is not at %s; " KERNEL_REMEDY,
                     path);
}

/* The guest gets to read this folder, so a link to one of another name is not followed. */
static bool find_modules(struct vm *vm, struct error *error)
{
    static const char *const places[] = {"../lib/modules", "../usr/lib/modules", ".."};
    char folder[PATH_MAX], path[2 * PATH_MAX];

    path_parent(vm->kernel, folder);
    for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
        AUTO_FREE char *real = NULL;

        snprintf(path, sizeof(path), "%s/%s/%s", folder, places[i], vm->release);
        real = realpath(path, NULL);
        if (real && strcmp(path_name(real), vm->release) == 0) {
            vm->modules = STEAL(real);
            return true;
        }
    }
    return error_set(
        error,
        "the modules of the kernel %s are not in %s/%s/%s; install or unpack its whole "
        "package, as with `sudo apt install linux-image-%s`",
        vm->kernel, folder, places[0], vm->release, vm->release);
}

bool kernel_open(struct vm *vm, const char *path, struct error *error)
{
    AUTO_BUFFER struct buffer image = buffer_make(IMAGE_MAX);
    char running[PATH_MAX];
    struct cursor release;
    enum parse parse;

    if (!path && !find_running(running, error))
        return false;
    path = path ?: running;
    vm->kernel = realpath(path, NULL);
    if (!path_read(vm->kernel ?: path, &image, error)) {
        error_wrap(error, "cannot read the kernel %s", path);
        return access(path, F_OK) == 0 && access(path, R_OK) < 0
                   ? error_advise(error, "run `sudo chmod a+r %s`", path)
                   : error_advise(error, KERNEL_REMEDY);
    }
    parse = kernel_parse(buffer_view(&image), &release);
    if (parse == PARSE_MORE)
        return error_set(error, "the kernel %s is cut short; install or copy it again", path);
    if (parse == PARSE_INVALID)
        return error_set(error,
                         "%s is not a Linux kernel for x86 (a bzImage); give --kernel a file such "
                         "as /boot/vmlinuz-VERSION",
                         path);
    vm->release = strndup((const char *)release.data, release.length);
    vm->kernel_hash = digest_bytes(buffer_view(&image));
    vm->guest.fds[VM_FD_KERNEL] = fd_from_bytes("fwctl-kernel", buffer_view(&image));
    if (!vm->kernel || !vm->release || vm->guest.fds[VM_FD_KERNEL] < 0)
        return error_errno(error, "cannot copy the kernel");
    return find_modules(vm, error);
}
