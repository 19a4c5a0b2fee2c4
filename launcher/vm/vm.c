/* The host's side of a guest, before the monitor starts: checks, sizes and the view. */
#include "launcher/vm/vm.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/folders.h"
#include "base/json.h"
#include "base/syscalls.h"
#include "launcher/fs/view.h"
#include "launcher/vm/initramfs.h"
#include "launcher/vm/kernel.h"
#include "launcher/vm/monitor.h"
#include "launcher/vm/relay.h"
#include "launcher/vm/virtiofs.h"
#include "launcher/workload/command.h"
#include "launcher/workload/environment.h"
#include "policies/ceiling.h"

#define KVM          "/dev/kvm"
#define UNSAFE       "hidden, or a workload can replace it"
#define MEMORY_LEAST (256ULL << 20)
#define MEMORY_USUAL (4ULL << 30)
#define DISK_LEAST   (16ULL << 20)
#define DISK_USUAL   (16ULL << 30)

enum {
    CPUS_USUAL = 8,
    CPUS_MAX = 255
};

/* What the package manager knows of the system. Root in the guest changes it in a layer. */
static const char *const package_state[] = {
    "/var/lib/dpkg", "/var/lib/apt",       "/var/lib/ucf",
    "/var/lib/pam",  "/var/cache/debconf", "/var/lib/systemd/deb-systemd-helper-enabled",
};

/* A layer cannot copy what the monitor cannot read, so root in the guest finds these empty. */
static const char *const closed_state[] = {
    "/var/lib/dpkg/lock",
    "/var/lib/dpkg/lock-frontend",
    "/var/lib/dpkg/triggers/Lock",
    "/var/lib/apt/lists/lock",
    "/var/lib/apt/lists/partial",
    "/var/cache/debconf/passwords.dat",
    "/etc/.pwd.lock",
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
};

/* Through /proc/PID/mem the guest would own the monitor. */
static const char *const unshared[] = {"/proc", "/sys"};

/* Returns false. */
static bool add_fault(struct strings *faults, const struct error *error)
{
    strings_add(faults, error->message);
    return false;
}

/* A bound inside the guest is none to its root, and what the guest reports is no record. */
static bool check_keys(const struct policy *policy, struct strings *faults)
{
    const struct limits_policy *limits = &policy->limits;
    bool root = policy->process.root;
    const struct {
        bool is_refused;
        const char *key, *reason;
    } keys[] = {
        {policy->process.trace, "process.trace", "the host cannot see a guest's programs"},
        {policy->process.apparmor != NULL, "process.apparmor", "a guest has no profiles loaded"},
        {policy->filesystem.devices.count > 0, "filesystem.devices", "a guest has its own devices"},
        {limits->millicpus % 1000 != 0 || limits->millicpus / 1000 > CPUS_MAX,
         "this value of limits.cpus", "a guest has from 1 to 255 whole CPUs"},
        {limits->memory && limits->memory < MEMORY_LEAST, "this value of limits.memory",
         "a guest needs 256MiB"},
        {root && limits->disk && limits->disk < DISK_LEAST, "this value of limits.disk",
         "the disk of --root needs 16MiB"},
        {root && policy->process.commands.count > 0, "process.commands", NULL},
        {root && policy->process.deny_syscalls.count > 0, "process.deny_syscalls", NULL},
        {(root || getuid() == 0) && limits->pids, "limits.pids", NULL},
        {root && limits->file_size, "limits.file_size", NULL},
        {root && limits->open_files, "limits.open_files", NULL},
        {root && limits->cpu_time_ms, "limits.cpu_time", NULL},
    };
    struct error error;
    bool ok = true;

    for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
        if (keys[i].is_refused) {
            error_set(&error, "--isolation vm cannot apply %s, since %s; change one of them",
                      keys[i].key, keys[i].reason ?: "it would not bind root in the guest");
            ok = add_fault(faults, &error);
        }
    return ok;
}

/* `path` is absolute and has no link. In a sticky folder, only root can replace what root owns. */
static bool is_roots_alone(const char *path)
{
    char part[PATH_MAX];
    struct stat status;

    for (snprintf(part, sizeof(part), "%s", path); strcmp(part, "/") != 0; path_parent(part, part))
        if (lstat(part, &status) < 0 || status.st_uid != 0 ||
            (status.st_mode & (S_IWGRP | S_IWOTH) &&
             !(S_ISDIR(status.st_mode) && status.st_mode & S_ISVTX)))
            return false;
    return true;
}

/* The monitor and the kernel keep these keys, so one of the user's making would lift them. */
static bool check_ceilings(const struct vm *vm, const char *path, struct error *error)
{
    CEILINGS_FOREACH(ceiling, &vm->policy->ceilings)
        for (size_t i = 0; i < ceiling->keys.count; i++) {
            struct cursor key = cursor_from_string(ceiling->keys.items[i]);

            if ((cursor_skip_prefix(&key, "process.") || cursor_skip_prefix(&key, "limits.")) &&
                !is_roots_alone(path))
                return ceiling_refuse(ceiling, error,
                                      "a guest from %s, which others than root can change,", path);
        }
    return true;
}

static bool find_monitor(struct vm *vm, struct error *error)
{
    CLEANUP(command_free) struct command command = {0};

    if (!command_find(&command, (char *[]){(char *)monitor.program, NULL},
                      getenv("PATH") ?: "/usr/local/bin:/usr/bin", error))
        return false;
    vm->monitor = STEAL(command.real_path);
    return vm->monitor
               ? check_ceilings(vm, vm->monitor, error)
               : error_set(error,
                           "the guest needs %s, which is not on PATH; run `sudo apt install %s`",
                           monitor.program, monitor.package);
}

static bool choose_accelerator(struct vm *vm, const char *name, struct error *error)
{
    vm->has_kvm = !name || strcmp(name, "kvm") == 0;
    if (!vm->has_kvm)
        return strcmp(name, "tcg") == 0 ||
               error_set(error, "--accel \"%s\": give kvm, or tcg for emulation", name);
    if (access(KVM, R_OK | W_OK) == 0)
        return true;
    error_errno(error, "the guest needs " KVM);
    return error_advise(error, "%s; or use --accel tcg, which emulates the CPU and is far slower",
                        error->code == EACCES
                            ? "run `sudo usermod -aG kvm $USER` and log in again"
                            : "turn virtualization on and run `sudo modprobe kvm_intel` (or "
                              "kvm_amd), or give a container --device " KVM);
}

static void choose_sizes(struct vm *vm)
{
    const struct limits_policy *limits = &vm->policy->limits;
    uint64_t half = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE) / 2;
    cpu_set_t cpus;

    vm->memory = (limits->memory ?: MIN(MEMORY_USUAL, half)) >> 20 << 20;
    vm->cpus = limits->millicpus / 1000;
    if (!vm->cpus)
        vm->cpus = sched_getaffinity(0, sizeof(cpus), &cpus) == 0
                       ? (uint64_t)MIN(CPU_COUNT(&cpus), CPUS_USUAL)
                       : CPUS_USUAL;
    vm->disk = limits->disk ?: vm->policy->process.root ? DISK_USUAL : vm->memory / 2;
}

/* It has no name, so it goes with the last process that holds it, however that ends. */
static bool open_disk(struct vm *vm, struct error *error)
{
    AUTO_FREE char *folder = folder_state(error);
    int *disk = &vm->guest.fds[VM_FD_DISK];

    if (!folder)
        return false;
    if (access(VM_MKFS, X_OK) < 0)
        return error_set(error, "--root needs " VM_MKFS "; run `sudo apt install e2fsprogs`");
    *disk = open(folder, O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, 0600);
    return (*disk >= 0 && ftruncate(*disk, (off_t)vm->disk) == 0) ||
           error_errno(error, "cannot make the guest's disk in %s", folder);
}

/* Git trusts a repository of the user whom SUDO_UID names. */
static bool equip_root(struct strings *environment)
{
    AUTO_BUFFER struct buffer path = buffer_make(INT32_MAX);
    char uid[16];

    snprintf(uid, sizeof(uid), "%u", getuid());
    buffer_printf(&path, "%s:/usr/local/sbin:/usr/sbin:/sbin",
                  environment_get(environment, "PATH"));
    return environment_set(environment, "PATH", buffer_string(&path)) && !path.failed &&
           environment_set(environment, "SUDO_UID", uid) &&
           environment_set(environment, "USER", "root") &&
           environment_set(environment, "LOGNAME", "root");
}

static bool overlaps(const char *a, const char *b)
{
    return path_is_within(a, b) || path_is_within(b, a);
}

/* Whether a workload can change `path`, or anything beneath it. */
static bool is_writable(const struct view *view, const char *path)
{
    for (size_t i = 0; i < view->plan.count; i++)
        if (view->plan.mounts[i].kind == MOUNT_WRITE && overlaps(path, view->plan.mounts[i].path))
            return true;
    return overlaps(path, view->workspace);
}

static bool add_program(struct view *view, const char *path)
{
    AUTO_RESOLVED_PATH struct resolved_path program = {0};

    if (!view_find_source(view, &program, "/", path) || is_writable(view, program.real))
        return false;
    view_add(view, MOUNT_INSTALLED, &program);
    return true;
}

static void plan(struct launch_guest *guest, struct view *view, struct strings *environment)
{
    struct vm *vm = CONTAINER_OF(guest, struct vm, guest);

    if (!add_program(view, vm->monitor))
        view_fail(view, "the monitor %s is " UNSAFE "; change PATH", vm->monitor);
    if (vm->virtiofsd && !add_program(view, vm->virtiofsd)) {
        notice_printf(view->launch, "files come over 9p, since %s is " UNSAFE, vm->virtiofsd);
        virtiofs_forgo(vm, "virtiofsd is " UNSAFE);
    }
    /* We read them unconfined, so a link among the modules could bring any file into the guest. */
    if (is_writable(view, vm->kernel) || is_writable(view, vm->modules))
        view_fail(view,
                  "a workload can replace the kernel %s or its modules; keep them outside the "
                  "workspace and filesystem.write",
                  vm->kernel);
    if (vm->has_kvm)
        view_add_path(view, MOUNT_DEVICE, "/", KVM);
    if (!vm->policy->process.root)
        return;
    view_add_path(view, MOUNT_INSTALLED, "/", vm->modules);
    for (size_t i = 0; i < ARRAY_SIZE(package_state); i++)
        view_add_path(view, MOUNT_INSTALLED, "/", package_state[i]);
    for (size_t i = 0; i < ARRAY_SIZE(closed_state); i++)
        view_hide(view, "/", closed_state[i]);
    view->plan.failed |= !equip_root(environment);
}

/*
 * The monitor needs /proc, and the guest must not get it. So it is covered in the view, and init
 * moves to a copy without the covers, which gets whatever is mounted in the view later on.
 * The view's mounts would come apart with their namespace, and bare what they cover, so the monitor
 * holds that open: it outlives a supervisor that is killed by a moment.
 */
static bool enter(struct launch_guest *guest, struct error *error)
{
    AUTO_CLOSE int copy = -1;
    bool ok =
        (guest->fds[VM_FD_VIEW] = path_open(AT_FDCWD, "/")) >= 0 &&
        (guest->fds[VM_FD_VIEW_NAMESPACE] = open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC)) >= 0;

    for (size_t i = 0; ok && i < ARRAY_SIZE(unshared); i++)
        ok = mount("none", unshared[i], "tmpfs", MS_RDONLY, "mode=555") == 0;
    ok = ok && mount(NULL, "/", NULL, MS_REC | MS_SHARED, NULL) == 0 && unshare(CLONE_NEWNS) == 0 &&
         mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) == 0;
    if (ok && CONTAINER_OF(guest, struct vm, guest)->virtiofsd)
        ok = (copy = sys_open_tree(AT_FDCWD, "/", OPEN_TREE_CLONE | AT_RECURSIVE)) >= 0;
    for (size_t i = 0; ok && i < ARRAY_SIZE(unshared); i++)
        ok = umount2(unshared[i], MNT_DETACH) == 0;
    if (ok && copy >= 0)
        ok = sys_move_mount(copy, "", AT_FDCWD, VIRTIOFS_VIEW, MOVE_MOUNT_F_EMPTY_PATH) == 0;
    return ok || error_errno(error, "cannot keep /proc from the guest");
}

bool vm_check_unused(const struct policy *policy, struct vm_options options, struct error *error)
{
    const char *flag = policy->process.root ? "--root (process.root)"
                       : options.kernel     ? "--kernel"
                       : options.accel      ? "--accel"
                                            : NULL;

    return policy->process.has_guest || !flag ||
           error_set(error, "%s is for a guest; add --isolation vm", flag);
}

/* What only virtiofs lacks does not stop a guest that 9p can serve. */
static bool open_initramfs(struct vm *vm, bool may_cache, struct error *error)
{
    if (vm->virtiofsd && !check_ceilings(vm, vm->virtiofsd, error))
        virtiofs_forgo(vm, "the ceiling needs a virtiofsd that only root can change");
    if (vm->virtiofsd) {
        if (initramfs_open(vm, may_cache, error))
            return true;
        virtiofs_forgo(vm, "virtiofsd needs a kernel with the module virtiofs");
    }
    return initramfs_open(vm, may_cache, error);
}

static bool find_parts(struct vm *vm, struct vm_options options, struct strings *faults)
{
    struct utsname system;
    struct error error;
    bool ok;

    if (uname(&system) == 0 && strcmp(system.machine, "x86_64") != 0) {
        error_set(&error, "--isolation vm needs an x86-64 machine, and this is %s", system.machine);
        return add_fault(faults, &error);
    }
    ok = check_keys(vm->policy, faults);
    ok &= find_monitor(vm, &error) || add_fault(faults, &error);
    ok &= choose_accelerator(vm, options.accel, &error) || add_fault(faults, &error);
    ok &= (kernel_open(vm, options.kernel, &error) && check_ceilings(vm, vm->kernel, &error) &&
           check_ceilings(vm, vm->modules, &error) && virtiofs_find(vm, &error) &&
           open_initramfs(vm, ok && !options.is_trial, &error)) ||
          add_fault(faults, &error);
    ok &= !vm->policy->process.root || open_disk(vm, &error) || add_fault(faults, &error);
    return ok;
}

struct vm *vm_prepare(const struct policy *policy, struct vm_options options,
                      struct strings *faults)
{
    struct vm *vm = malloc(sizeof(*vm));

    if (!vm)
        return NULL;
    *vm = (struct vm){.guest = {{-1, -1, -1, -1, -1}, plan, enter, relay_main}, .policy = policy};
    choose_sizes(vm);
    if (find_parts(vm, options, faults))
        return vm;
    vm_free(vm);
    return NULL;
}

void vm_describe(const struct vm *vm, struct buffer *json)
{
    json_add_string(json, "isolation", vm ? "vm" : "namespaces");
    if (!vm)
        return;
    json_add_string(json, "kernel_hash", vm->kernel_hash.text);
    json_open_object(json, "guest");
    json_add_string(json, "kernel", vm->release);
    json_add_bool(json, "root", vm->policy->process.root);
    json_add_string(json, "monitor", vm->monitor);
    json_add_string(json, "files", vm->virtiofsd ? "virtiofs" : "9p");
    json_add_string(json, "accel", vm->has_kvm ? "kvm" : "tcg");
    json_add_number(json, "memory_bytes", vm->memory);
    json_add_number(json, "cpus", vm->cpus);
    json_add_number(json, "disk_bytes", vm->disk);
    json_close_object(json);
}

void vm_close(struct vm *vm)
{
    for (size_t i = 0; vm && i < ARRAY_SIZE(vm->guest.fds); i++)
        fd_close(&vm->guest.fds[i]);
}

void vm_free(struct vm *vm)
{
    if (!vm)
        return;
    vm_close(vm);
    free(vm->monitor);
    free(vm->virtiofsd);
    free(vm->kernel);
    free(vm->modules);
    free(vm->release);
    free(vm);
}
