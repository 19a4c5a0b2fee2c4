#include "tests/unit/support/audit_lines.h"

#include <openssl/sha.h>
#include <unistd.h>

#include "base/fd.h"

void audit_lines_read(int fd, struct buffer *content)
{
    buffer_truncate(content, 0);
    assert_int_equal(lseek(fd, 0, SEEK_SET), 0);
    assert_true(fd_read_all(fd, content));
}

size_t audit_lines_check(int fd)
{
    uint8_t hash[SHA256_DIGEST_LENGTH] = {0};
    struct cursor rest, line;
    size_t count = 0;
    SCRATCH(content);

    audit_lines_read(fd, &content);
    for (rest = buffer_view(&content); cursor_take_until(&rest, '\n', &line); count++) {
        SCRATCH(start);
        SCRATCH(end);

        buffer_printf(&start, "{\"v\":1,\"seq\":%zu,", count);
        buffer_append_string(&end, ",\"prev\":\"");
        for (size_t i = 0; i < sizeof(hash); i++)
            buffer_printf(&end, "%02x", hash[i]);
        buffer_append_string(&end, "\"}");
        SHA256(line.data, line.length, hash);
        assert_true(cursor_skip_prefix(&line, buffer_string(&start)));
        assert_true(cursor_skip_suffix(&line, buffer_string(&end)));
    }
    assert_true(cursor_at_end(&rest));
    return count;
}

bool audit_lines_contain(int fd, const char *text)
{
    SCRATCH(content);

    audit_lines_read(fd, &content);
    return strstr(buffer_string(&content), text) != NULL;
}
