/* A workload in namespaces of its own, examined from outside. Only root can make them. */
#include "tests/unit/support/unit.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/channel.h"
#include "base/fd.h"
#include "fwctl/hazards/private.h"

enum {
    NOBODY = 65534
};

#define POLICY "/tmp/project/fwctl.yaml"

struct workload {
    pid_t pid;
    int channel; /* it ends when this closes */
};

static void workload_end(struct workload *workload)
{
    fd_close(&workload->channel);
    if (workload->pid > 0)
        waitpid(workload->pid, NULL, 0);
    workload->pid = 0;
}

static void enter_private_tmp(void)
{
    if (geteuid() != 0 || unshare(CLONE_NEWNS) < 0)
        skip();
    assert_int_equal(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), 0);
    assert_int_equal(mount("tmpfs", "/tmp", "tmpfs", 0, "mode=755"), 0);
    assert_int_equal(mkdir("/tmp/project", 0755) | mknod(POLICY, S_IFREG | 0644, 0), 0);
}

static struct workload workload_start(bool (*arrange)(void))
{
    int ends[2];
    pid_t pid;
    char byte;

    enter_private_tmp();
    assert_true(channel_open(ends));
    pid = fork();
    if (pid == 0) {
        close(ends[0]);
        _exit(unshare(CLONE_NEWNS | CLONE_NEWNET) < 0 || !arrange() ||
              write(ends[1], "!", 1) != 1 || read(ends[1], &byte, 1) < 0);
    }
    close(ends[1]);
    assert_int_equal(read(ends[0], &byte, 1), 1);
    return (struct workload){pid, ends[0]};
}

static bool hide_tmp(void)
{
    return mount("tmpfs", "/tmp", "tmpfs", 0, NULL) == 0;
}

static bool make_tmp_read_only(void)
{
    return mount(NULL, "/tmp", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY, NULL) == 0;
}

static bool show_project_elsewhere(void)
{
    return mkdir("/tmp/workspace", 0755) == 0 &&
           mount("/tmp/project", "/tmp/workspace", NULL, MS_BIND, NULL) == 0 &&
           make_tmp_read_only();
}

static bool plant_sudo_and_become_nobody(void)
{
    struct error error;

    return hide_tmp() && file_make_folders("/tmp/usr/bin", 0755, &error) &&
           file_make_folders("/tmp/etc", 0755, &error) && chroot("/tmp") == 0 &&
           mknod("/usr/bin/sudo", S_IFREG | S_ISUID | 0755, 0) == 0 &&
           mknod("/rules", S_IFREG | 0644, 0) == 0 && symlink("/rules", "/etc/sudoers") == 0 &&
           file_write(AT_FDCWD, "/rules", "node ALL=ALL\n", &error) && setuid(NOBODY) == 0;
}

static void only_what_the_workload_sees_read_write_counts(UNUSED void **state)
{
    static const struct {
        bool (*arrange)(void);
        const char *way;
    } cases[] = {
        {hide_tmp, NULL},
        {make_tmp_read_only, NULL},
        {show_project_elsewhere, "/tmp/workspace is on a read-write mount"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        CLEANUP(workload_end) struct workload workload = workload_start(cases[i].arrange);
        struct hazard_scope scope = {.pid = workload.pid};
        struct error how;

        assert_int_equal(hazards_can_write(&scope, POLICY, &how), cases[i].way != NULL);
        assert_true(!cases[i].way || strstr(how.message, cases[i].way));
    }
}

static bool finds(const struct hazard_scope *scope, const char *words)
{
    CLEANUP(strings_free) struct strings lines = {0};

    assert_true(hazards_find(scope, NULL, &lines));
    for (size_t i = 0; i < lines.count; i++)
        if (strstr(lines.items[i], words))
            return true;
    return false;
}

static void on_an_island_only_sys_admin_matters(UNUSED void **state)
{
    CLEANUP(workload_end) struct workload workload = workload_start(hide_tmp);
    struct hazard_scope scope = {.pid = workload.pid, .gate_uid = (uid_t)-1};

    assert_true(finds(&scope, "1 process has NET_ADMIN, "));
    scope.is_island = true;
    assert_true(finds(&scope, "1 process has SYS_ADMIN: "));
    scope.own[0] = workload.pid;
    assert_false(finds(&scope, "process has"));
}

static void links_are_followed_inside_the_workloads_root(UNUSED void **state)
{
    CLEANUP(workload_end) struct workload workload = workload_start(plant_sudo_and_become_nobody);

    assert_true(finds(&(struct hazard_scope){.pid = workload.pid}, "gives node full sudo"));
}

static void a_zombie_is_no_inhabitant(UNUSED void **state)
{
    CLEANUP(workload_end) struct workload workload = workload_start(hide_tmp);
    AUTO_CLOSE int network = open(hazards_proc_path(workload.pid, "ns/net").text, O_RDONLY);
    siginfo_t info;

    assert_int_equal(hazards_find_member(network), workload.pid);
    fd_close(&workload.channel);
    assert_int_equal(waitid(P_PID, (id_t)workload.pid, &info, WEXITED | WNOWAIT), 0);
    assert_int_equal(hazards_find_member(network), 0);
}

static bool become_nobody(void)
{
    return setuid(NOBODY) == 0;
}

static bool set_ptrace_rights(bool is_held)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

    if (syscall(SYS_capget, &header, sets) < 0)
        return false;
    sets[0].effective = sets[0].permitted & ~(is_held ? 0 : CAP_TO_MASK(CAP_SYS_PTRACE));
    return syscall(SYS_capset, &header, sets) == 0;
}

static void without_ptrace_rights_it_finds_inhabitants_and_trusts_no_file(UNUSED void **state)
{
    CLEANUP(workload_end) struct workload workload = workload_start(become_nobody);
    AUTO_CLOSE int network = open(hazards_proc_path(workload.pid, "ns/net").text, O_RDONLY);
    struct hazard_scope scope = {.pid = workload.pid};
    struct error how;

    assert_true(set_ptrace_rights(false));
    assert_int_equal(hazards_find_member(network), workload.pid);
    assert_true(finds(&scope, "SYS_PTRACE"));
    assert_true(hazards_can_write(&scope, POLICY, &how));
    assert_non_null(strstr(how.message, "cannot tell"));
    assert_true(set_ptrace_rights(true));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_what_the_workload_sees_read_write_counts),
        cmocka_unit_test(on_an_island_only_sys_admin_matters),
        cmocka_unit_test(links_are_followed_inside_the_workloads_root),
        cmocka_unit_test(a_zombie_is_no_inhabitant),
        cmocka_unit_test(without_ptrace_rights_it_finds_inhabitants_and_trusts_no_file),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
