/* The start of a program: a "#!" line, or ELF's headers. */
#include <elf.h>

#include "launcher/workload/command.h"
#include "tests/fuzz/support/fuzz.h"

/* execve(2), "Interpreter scripts", with the C library's string functions for a second opinion. */
static void check_script(struct cursor input)
{
    SCRATCH(copy);
    struct cursor interpreter, program;
    bool is_script = command_parse_script(input, &interpreter, &program);
    const char *text, *name;
    size_t length;

    buffer_append_cursor(&copy, input);
    text = buffer_string(&copy);
    name = strncmp(text, "#!", 2) == 0 ? text + 2 + strspn(text + 2, " \t") : "";
    length = strcspn(name, " \t\n");
    assert(is_script == (length > 0));
    if (!is_script)
        return;
    assert(same(interpreter, cursor_make(name, length)));
    if (program.length == 0)
        return;
    assert(cursor_skip_suffix(&interpreter, "/env"));
    assert(program.data[0] != '-' && !cursor_contains(program, '='));
    assert(program.data > interpreter.data &&
           program.data + program.length <= input.data + strcspn(text, "\n"));
}

static uint64_t number_at(struct cursor bytes, size_t offset, size_t size)
{
    uint32_t narrow;
    uint64_t wide;

    assert(offset + size <= bytes.length);
    memcpy(size == sizeof(wide) ? (void *)&wide : &narrow, bytes.data + offset, size);
    return size == sizeof(wide) ? wide : narrow;
}

#define MEMBER(bytes, type, name) number_at(bytes, offsetof(type, name), sizeof(((type *)0)->name))

static void check_elf(struct cursor input)
{
    struct file_range headers, loader, expected = {0};
    struct cursor table, segment;
    bool is_wide, is_found;

    if (!command_parse_elf(input, &is_wide, &headers))
        return;
    assert(headers.size <= 65536);
    assert(headers.offset ==
           (is_wide ? MEMBER(input, Elf64_Ehdr, e_phoff) : MEMBER(input, Elf32_Ehdr, e_phoff)));
    if (!cursor_skip(&input, headers.offset))
        return;
    table = cursor_take_up_to(&input, headers.size);
    is_found = command_parse_segments(table, is_wide, &loader);
    while (cursor_take(&table, is_wide ? sizeof(Elf64_Phdr) : sizeof(Elf32_Phdr), &segment)) {
        if (MEMBER(segment, Elf32_Phdr, p_type) != PT_INTERP)
            continue;
        expected.offset =
            is_wide ? MEMBER(segment, Elf64_Phdr, p_offset) : MEMBER(segment, Elf32_Phdr, p_offset);
        expected.size =
            is_wide ? MEMBER(segment, Elf64_Phdr, p_filesz) : MEMBER(segment, Elf32_Phdr, p_filesz);
        break;
    }
    assert(is_found == (expected.size > 1 && expected.size <= PATH_MAX));
    assert(!is_found || (loader.offset == expected.offset && loader.size == expected.size));
}

void fuzz(struct cursor input)
{
    check_script(input);
    check_elf(input);
}
