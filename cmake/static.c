/*
 * Linked into the static program alone: see Static.cmake.
 *
 * OpenSSL reads the machine's openssl.cnf on first use, and that can name modules to load. Each of
 * its paths there goes through OPENSSL_init_crypto, so this stands in for it, and says not to.
 */
#include <openssl/crypto.h>

typedef int init_function(uint64_t options, const OPENSSL_INIT_SETTINGS *settings);

init_function real_init __asm__("__real_OPENSSL_init_crypto");
init_function init_without_configuration __asm__("__wrap_OPENSSL_init_crypto");

int init_without_configuration(uint64_t options, const OPENSSL_INIT_SETTINGS *settings)
{
    if (options & OPENSSL_INIT_LOAD_CONFIG)
        options = (options & ~OPENSSL_INIT_LOAD_CONFIG) | OPENSSL_INIT_NO_LOAD_CONFIG;
    return real_init(options, settings);
}
