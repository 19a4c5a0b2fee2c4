/* Prints a name's addresses, as the C library that it is linked with resolves them. */
#include <netdb.h>
#include <stdio.h>
#include <sys/socket.h>

int main(int argc, char **argv)
{
    const struct addrinfo hints = {.ai_flags = AI_ADDRCONFIG, .ai_socktype = SOCK_STREAM};
    struct addrinfo *list = NULL;

    if (argc != 2 || getaddrinfo(argv[1], NULL, &hints, &list) != 0)
        return 1;
    for (const struct addrinfo *entry = list; entry; entry = entry->ai_next) {
        char text[64];

        if (getnameinfo(entry->ai_addr, entry->ai_addrlen, text, sizeof(text), NULL, 0,
                        NI_NUMERICHOST) == 0)
            puts(text);
    }
    freeaddrinfo(list);
    return 0;
}
