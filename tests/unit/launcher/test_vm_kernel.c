/* The header of a guest's kernel, and the index of its modules. */
#include "launcher/vm/kernel.h"
#include "launcher/vm/modules.h"
#include "tests/unit/support/bytes.h"

enum {
    IMAGE_SIZE = 3 * 512 + 0x101 * 16,
    RELEASE_AT = 0x310
};

static const char index_text[] = "kernel/fs/ext4/ext4.ko\n"
                                 "# Aliases extracted from modules themselves.\n"
                                 "alias crc32c crc32c_generic\n"
                                 "alias crc32c crc32c_intel\n"
                                 "alias net-pf-16-proto-1* netfs\n"
                                 "alias gone nothing\n"
                                 "fs/9p.ko.xz: net/9pnet.ko.xz fs/netfs.ko.xz\n"
                                 "net/9pnet.ko.xz: fs/netfs.ko.xz\n"
                                 "fs/netfs.ko.xz:\n"
                                 "crc32c_generic.ko:\n"
                                 "x86/crc32c-intel.ko.zst:\n"
                                 "user.ko: ext4\n"
                                 "broken.ko: absent.ko\n"
                                 "hen.ko: egg.ko\n"
                                 "egg.ko: hen.ko\n";

static void make_image(uint8_t image[IMAGE_SIZE], const char *version)
{
    memset(image, 0, IMAGE_SIZE);
    image[0x1f1] = 2;
    image[0x1f4] = image[0x1f5] = 1;
    image[0x20e] = 0x10;
    image[0x20f] = 1;
    memcpy(image + 0x202, "HdrS", sizeof("HdrS"));
    memcpy(image + RELEASE_AT, version, strlen(version) + 1);
}

static void the_release_is_a_safe_name(UNUSED void **state)
{
    static const struct {
        const char *version, *release;
    } cases[] = {
        {"6.12.9+deb13-amd64 (builder@host.example) #1 SMP", "6.12.9+deb13-amd64"},
        {"6.1/../../etc", "6.1"},
        {"..", NULL},
        {"", NULL},
    };
    uint8_t image[IMAGE_SIZE];
    struct cursor release;

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        make_image(image, cases[i].version);
        assert_int_equal(kernel_parse(cursor_make(image, sizeof(image)), &release),
                         cases[i].release ? PARSE_DONE : PARSE_INVALID);
        if (cases[i].release)
            assert_text(release, cases[i].release);
    }
    make_image(image, "6.1");
    image[0x20f] = 0xff;
    assert_int_equal(kernel_parse(cursor_make(image, sizeof(image)), &release), PARSE_INVALID);
}

static void a_cut_image_is_told_from_another_file(UNUSED void **state)
{
    uint8_t image[IMAGE_SIZE];
    struct cursor release;

    make_image(image, "6.1");
    for (size_t size = 0; size <= sizeof(image); size++)
        assert_int_equal(kernel_parse(cursor_make(image, size), &release),
                         size < 0x206              ? PARSE_INVALID
                         : size <= IMAGE_SIZE - 16 ? PARSE_MORE
                                                   : PARSE_DONE);
}

static void a_module_comes_after_what_it_needs(UNUSED void **state)
{
    static const struct {
        const char *name, *paths;
    } cases[] = {
        {"9p", "fs/netfs.ko.xz net/9pnet.ko.xz fs/9p.ko.xz "},
        {"ext4", ""},
        {"user", "user.ko "},
        {"crc32c_intel", "x86/crc32c-intel.ko.zst "},
        {"crc32c", "crc32c_generic.ko x86/crc32c-intel.ko.zst "},
        {"net-pf-16-proto-12", "fs/netfs.ko.xz "},
        {"9", NULL},
        {"alias", NULL},
        {"gone", NULL},
        {"broken", NULL},
        {"hen", NULL},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        CLEANUP(strings_free) struct strings paths = {0};
        SCRATCH(joined);

        assert_int_equal(
            modules_resolve(BYTES(index_text), cursor_from_string(cases[i].name), &paths),
            cases[i].paths != NULL);
        for (size_t j = 0; j < paths.count; j++)
            buffer_printf(&joined, "%s ", paths.items[j]);
        assert_text(buffer_view(&joined), cases[i].paths ?: "");
    }
}

static void a_module_describes_itself(UNUSED void **state)
{
    SCRATCH(index);

    modules_describe("fs/9p.ko",
                     BYTES("ELF nodepends=x\0alias=fs-9p\0alias=pci:v1*\0alias=a\nb\0"
                           "depends=9pnet,netfs\0alias=cut"),
                     &index);
    modules_describe("a.ko", BYTES("\0depends=b\nc.ko:\0"), &index);
    assert_text(buffer_view(&index), "fs/9p.ko: 9pnet netfs\nalias fs-9p 9p\na.ko:\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_release_is_a_safe_name),
        cmocka_unit_test(a_cut_image_is_told_from_another_file),
        cmocka_unit_test(a_module_comes_after_what_it_needs),
        cmocka_unit_test(a_module_describes_itself),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
