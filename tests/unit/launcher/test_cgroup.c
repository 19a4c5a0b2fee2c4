#include "tests/unit/support/unit.h"

#include "launcher/cgroup/files.h"
#include "launcher/limits.h"

#define V2 "30 1 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
#define V1                                                                                         \
    "31 1 0:27 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n"                                        \
    "32 1 0:28 / /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"

static void a_cgroup_is_found_under_the_mount_that_shows_it(UNUSED void **state)
{
    static const struct {
        const char *membership, *mounts, *path;
    } cases[] = {
        {"0::/a/b:c\n", V2, "/cg/a/b:c"},
        {"0::/\n", V2, "/cg"},
        {"2:cpuset:/x\n1:cpu,cpuacct:/y\n0::/z\n", V2 V1, "/cg/cpu,cpuacct/y"},
        {"2:cpuset:/x\n0::/z\n", V2 V1, "/cg/z"},
        {"0::/pod/a\n", "1 1 0:1 /pod /my\\040cg rw - cgroup2 none rw\n", "/my cg/a"},
        {"0::/pod2/a\n", "1 1 0:1 /pod /cg rw - cgroup2 none rw\n", NULL},
        {"0::/\n", "1 1 0:1 /.. /cg rw - cgroup2 none rw\n", NULL},
        {"0::/../a\n", V2, NULL},
        {"1:cpu:/y\n0::/z\n", V2, NULL},
        {"", V2, NULL},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct cgroup_folder folder;
        bool found = cgroup_locate(cursor_from_string(cases[i].membership),
                                   cursor_from_string(cases[i].mounts), "cpu", &folder);

        assert_string_equal(found ? folder.path : "none", cases[i].path ? cases[i].path : "none");
    }
}

static void the_way_up_ends_at_the_mount_point(UNUSED void **state)
{
    struct cgroup_folder folder = {.path = "/sys/cg/a", .mount_length = strlen("/sys/cg")};

    assert_true(cgroup_ascend(&folder));
    assert_false(cgroup_ascend(&folder));
    assert_string_equal(folder.path, "/sys/cg");
}

static void rlimits_are_read_by_row_and_column(UNUSED void **state)
{
    struct cursor table = cursor_from_string("Max cpu time     1          2          seconds\n"
                                             "Max file size    unlimited  unlimited  bytes\n");
    uint64_t value;

    assert_true(limits_read_rlimit(table, "Max cpu time", false, &value) && value == 1);
    assert_true(limits_read_rlimit(table, "Max cpu time", true, &value) && value == 2);
    assert_false(limits_read_rlimit(table, "Max file size", true, &value));
    assert_false(limits_read_rlimit(table, "Max processes", true, &value));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cgroup_is_found_under_the_mount_that_shows_it),
        cmocka_unit_test(the_way_up_ends_at_the_mount_point),
        cmocka_unit_test(rlimits_are_read_by_row_and_column),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
