#include <inttypes.h>

#include "launcher/vm/monitor.h"
#include "launcher/vm/protocol.h"

/* An emulated timer can miss the kernel's test of it on a busy machine, which is then fatal. */
#define COMMAND_LINE                                                                               \
    "console=ttyS0 quiet panic=-1 no_timer_check cryptomgr.notests rdinit=" VM_INIT_PATH           \
    " LD_LIBRARY_PATH=" VM_LIBRARIES

/* Guests of its own would open far more of the host's KVM to the guest. */
#define NO_NESTING ",vmx=off,svm=off"

/* With `none` a file has the modes that it has on the host. `remap` keeps mounts' inodes apart. */
static void share_view(struct buffer *words, const char *tag, int view, const char *options)
{
    buffer_printf(words,
                  " -fsdev local,id=%s,path=/proc/self/fd/%d/,security_model=none,multidevs=remap%s"
                  " -device virtio-9p-pci,fsdev=%s,mount_tag=%s",
                  tag, view, options, tag, tag);
}

static bool add_arguments(const struct vm *vm, int console, int link, int files,
                          struct strings *arguments)
{
    AUTO_BUFFER struct buffer words = buffer_make(4096);
    const int *fds = vm->guest.fds;
    struct cursor rest, word;

    buffer_printf(
        &words,
        " -nodefaults -no-user-config -display none -no-reboot"
        " -sandbox on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"
        " -machine q35,sata=off,smbus=off -accel %s -m %" PRIu64 "M -smp %" PRIu64
        " -kernel /proc/self/fd/%d -initrd /proc/self/fd/%d",
        vm->has_kvm ? "kvm -cpu host" NO_NESTING : "tcg -cpu max,la57=off" NO_NESTING,
        vm->memory >> 20, vm->cpus, fds[VM_FD_KERNEL], fds[VM_FD_INITRAMFS]);
    buffer_printf(&words,
                  " -chardev socket,id=console,fd=%d -serial chardev:console"
                  " -chardev socket,id=link,fd=%d -device virtio-serial-pci,max_ports=2"
                  " -device virtserialport,chardev=link,nr=1",
                  console, link);
    buffer_append_string(&words, " -netdev user,id=net,net=" VM_SUBNET_V4 ",host=" VM_ROUTER_V4
                                 ",ipv6-net=" VM_SUBNET_V6 ",ipv6-host=" VM_ROUTER_V6
                                 " -device virtio-net-pci,netdev=net,romfile=");
    share_view(&words, VM_TAG_SYSTEM, fds[VM_FD_VIEW], ",readonly=on");
    if (files < 0)
        share_view(&words, VM_TAG_LIVE, fds[VM_FD_VIEW], "");
    else /* virtiofsd maps the guest's memory */
        buffer_printf(&words,
                      " -object memory-backend-memfd,id=memory,share=on,size=%" PRIu64 "M"
                      " -machine memory-backend=memory -chardev socket,id=files,fd=%d"
                      " -device vhost-user-fs-pci,chardev=files,tag=" VM_TAG_LIVE,
                      vm->memory >> 20, files);
    if (fds[VM_FD_DISK] >= 0)
        buffer_printf(&words,
                      " -add-fd fd=%d,set=1 -blockdev driver=file,node-name=disk,locking=off,"
                      "filename=/dev/fdset/1,cache.no-flush=on"
                      " -device virtio-blk-pci,drive=disk,werror=report",
                      fds[VM_FD_DISK]);
    for (rest = buffer_view(&words); cursor_take_word(&rest, &word);)
        if (!strings_add_text(arguments, word))
            return false;
    return !words.failed && strings_add(arguments, "-append") &&
           strings_add(arguments, COMMAND_LINE);
}

const struct monitor monitor = {
    .program = "qemu-system-x86_64",
    .package = "qemu-system-x86",
    .modules = "virtio_pci virtio_console virtio_net 9pnet_virtio 9p",
    .disk_modules = "virtio_blk",
    .arguments = add_arguments,
};
