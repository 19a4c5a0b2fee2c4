#include "tests/unit/support/unit.h"

#include "base/buffer.h"
#include "launcher/fs/plan.h"

/* A plan is written as words, each a kind's letter and a path. */
static const char letters[] = {
    [MOUNT_LINK] = 'l',    [MOUNT_INSTALLED] = 'i', [MOUNT_FRAME] = 'f', [MOUNT_SCRATCH] = 's',
    [MOUNT_HIDE] = 'h',    [MOUNT_READ] = 'r',      [MOUNT_WRITE] = 'w', [MOUNT_PIN] = 'n',
    [MOUNT_PROTECT] = 'p', [MOUNT_TEXT] = 't',      [MOUNT_SEED] = 'e',  [MOUNT_OVERLAY] = 'o',
};

static void settle(struct plan *plan, const char *text)
{
    struct cursor words = cursor_from_string(text), word;
    char entry[64];

    while (cursor_take_word(&words, &word)) {
        assert_true(cursor_to_string(word, entry, sizeof(entry)));
        plan_add(plan, (const char *)memchr(letters, entry[0], sizeof(letters)) - letters,
                 entry + 1, 0);
    }
    assert_true(plan_settle(plan));
}

static void expect(const char *given, const char *settled)
{
    CLEANUP(plan_free) struct plan plan = {0};
    AUTO_BUFFER struct buffer text = buffer_make(1024);

    settle(&plan, given);
    for (size_t i = 0; i < plan.count; i++)
        buffer_printf(&text, "%s%c%s", i ? " " : "", letters[plan.mounts[i].kind],
                      plan.mounts[i].path);
    assert_string_equal(buffer_string(&text), settled);
}

static void parents_come_before_children(UNUSED void **state)
{
    expect("w/tmp/a s/tmp-b s/tmp", "s/tmp s/tmp-b w/tmp/a");
}

static void a_shared_prefix_is_not_a_parent(UNUSED void **state)
{
    expect("w/a p/ab/x i/a-b", "w/a i/a-b");
}

static void hiding_and_protecting_never_show_anything(UNUSED void **state)
{
    expect("h/secret p/log s/home p/home/log h/home/key", "s/home");
    expect("h/opt/key i/opt p/opt/log", "i/opt h/opt/key");
}

static void a_toolchain_changes_nothing_that_is_already_decided(UNUSED void **state)
{
    expect("w/a i/a/bin", "w/a");
    expect("i/opt h/opt/state i/opt/state/bin", "i/opt h/opt/state");
}

static void at_one_path_the_stronger_entry_wins(UNUSED void **state)
{
    expect("w/a r/a", "w/a");
    expect("r/home s/home", "r/home");
    expect("w/a p/a/x w/a/x", "w/a p/a/x");
    expect("f/etc t/etc/x l/etc/x", "f/etc t/etc/x");
}

static void parents_in_a_writable_tree_are_pinned_once(UNUSED void **state)
{
    expect("w/a p/a/b/c/x p/a/b/y r/a/d/z", "w/a n/a/b n/a/b/c p/a/b/c/x p/a/b/y n/a/d r/a/d/z");
}

static void links_are_made_only_where_the_host_does_not_show(UNUSED void **state)
{
    expect("l/bin l/bin i/usr l/usr/lib64", "l/bin i/usr");
}

static void no_mount_point_is_made_in_a_host_folder(UNUSED void **state)
{
    CLEANUP(plan_free) struct plan plan = {0};

    settle(&plan, "s/a w/a/b p/a/b/c/d");
    assert_int_equal(plan.count, 4);
    for (size_t i = 0; i < plan.count; i++)
        assert_int_equal(plan.mounts[i].needs_point, i < 2);
}

/* A pin is the host's folder, and would let writes through. */
static void nothing_is_pinned_in_an_overlay(UNUSED void **state)
{
    expect("o/a p/a/b/x h/a/c/y", "o/a p/a/b/x h/a/c/y");
    expect("w/a o/a/b p/a/b/c/x", "w/a o/a/b p/a/b/c/x");
}

static void a_seed_is_never_written_to_the_host(UNUSED void **state)
{
    expect("s/h e/h/a w/h/b e/h/b/c e/h/d r/h/d", "s/h e/h/a w/h/b r/h/d");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(parents_come_before_children),
        cmocka_unit_test(a_shared_prefix_is_not_a_parent),
        cmocka_unit_test(hiding_and_protecting_never_show_anything),
        cmocka_unit_test(a_toolchain_changes_nothing_that_is_already_decided),
        cmocka_unit_test(at_one_path_the_stronger_entry_wins),
        cmocka_unit_test(parents_in_a_writable_tree_are_pinned_once),
        cmocka_unit_test(links_are_made_only_where_the_host_does_not_show),
        cmocka_unit_test(no_mount_point_is_made_in_a_host_folder),
        cmocka_unit_test(nothing_is_pinned_in_an_overlay),
        cmocka_unit_test(a_seed_is_never_written_to_the_host),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
