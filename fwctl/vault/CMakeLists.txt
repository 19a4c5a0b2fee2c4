folder_library(fwctl_vault
    SOURCES ca.c commands.c listener.c parent.c secure_buffer.c vault.c
    LINKS base policies audit proxy_auth proxy_tls launcher_certs launcher_setup
        fwctl Library::crypto
        Library::ssl)
