# Links the program as a static PIE.
#
# In a static program, these functions of glibc's load the machine's own modules, which were built
# for another glibc. The libraries mention them, on paths that fwctl does not take. So each is
# replaced by abort, and since glibc has the linker warn of any other, warnings are fatal.
target_link_options(program PRIVATE -static-pie -Wl,--fatal-warnings)
foreach(name dlopen getaddrinfo gethostbyname getprotobynumber getservbyname getservbyname_r
        getservbyport_r)
    target_link_options(program PRIVATE -Wl,--wrap=${name},--defsym=__wrap_${name}=abort)
endforeach()

target_sources(program PRIVATE ${CMAKE_CURRENT_LIST_DIR}/static.c)
target_link_options(program PRIVATE -Wl,--wrap=OPENSSL_init_crypto)
