/*
 * Makes one raw x86 system call and prints its errno, or 0.
 *
 *     syscall_probe 64 NUMBER ARGUMENT...
 *     syscall_probe 32 NUMBER ARGUMENT...              through the 32-bit entry
 *     syscall_probe socketcall OPERATION ARGUMENT...   the same, with the arguments in memory
 */
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    WORDS = 6,
    I386_SOCKETCALL = 102
};

#ifdef __x86_64__
static int call_32(const long word[WORDS])
{
    int result;

    __asm__ volatile("int $0x80"
                     : "=a"(result)
                     : "a"(word[0]), "b"(word[1]), "c"(word[2]), "d"(word[3]), "S"(word[4]),
                       "D"(word[5])
                     : "memory", "r8", "r9", "r10", "r11");
    return result < 0 ? -result : 0;
}

static int call_socketcall(const long word[WORDS])
{
    uint32_t *low = mmap(NULL, WORDS * sizeof(*low), PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT, -1, 0);

    if (low == MAP_FAILED)
        abort();
    for (int i = 1; i < WORDS; i++)
        low[i - 1] = (uint32_t)word[i];
    return call_32((long[WORDS]){I386_SOCKETCALL, word[0], (long)low});
}

static int call_64(const long word[WORDS])
{
    return syscall(word[0], word[1], word[2], word[3], word[4], word[5]) < 0 ? errno : 0;
}

int main(int argc, char **argv)
{
    long word[WORDS] = {0};

    if (argc < 3 || argc > 2 + WORDS)
        return EXIT_FAILURE;
    for (int i = 2; i < argc; i++)
        word[i - 2] = strtol(argv[i], NULL, 0);
    printf("%d\n", strcmp(argv[1], "64") == 0   ? call_64(word)
                   : strcmp(argv[1], "32") == 0 ? call_32(word)
                                                : call_socketcall(word));
    return EXIT_SUCCESS;
}
#endif
