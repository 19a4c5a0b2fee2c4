folder_library(base
    SOURCES account.c address.c base64.c buffer.c channel.c credential.c cursor.c digest.c error.c
        escapes.c fd.c folders.c gitconfig.c gitignore.c hash.c host.c hostname.c json.c landlock.c list.c mountinfo.c
        packet.c path.c
        privilege.c proc.c quote.c table.c tcp.c tree.c units.c waiter.c yield.c
    LINKS Library::crypto)
