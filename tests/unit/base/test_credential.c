#include "base/credential.h"

#include "tests/unit/support/bytes.h"

static void text_is_judged_by_its_kind(UNUSED void **state)
{
    static const struct {
        const char *text;
        bool in_settings, in_prose;
    } rows[] = {
        {"", false, false},
        {"-----BEGIN OPENSSH PRIVATE KEY-----", true, true},
        {"use ghp_a1b2c3d4e5f6g7h8 here", true, true},
        {"API_KEY=0a1b2c3d4e5f6a7b8c", true, true},
        {"API_KEY=your-key-here", true, false},
        {"{\"apiKey\": \"planted\"}", true, false},
        {"{\"apiKeyHelper\": \"echo planted\"}", true, false},
        {"{\"env\": {\"A\": \"${B}\", \"ANY\": \"a-planted-value\"}}", true, false},
        {"{\"env\": {\"DB_PASSWORD\": \"p@ss\"}}", true, false},
        {"[mcp_servers.a.env]\nANY = \"a-planted-value\"", true, false},
        {"env = { ANY = \"a-planted-value\" }", true, false},
        {"bearer_token = \"planted\"", true, false},
        {"experimental_bearer_token = '''\nplanted'''", true, false},
        {"args = [\"--api-key\", \"planted\"]", true, false},
        {"args = [\"--header\", \"X-Mine: Bearer planted\"]", true, false},
        {"url = \"https://me:planted@db.example/\"", true, false},
        {"url = \"https://planted-long-value@db.example/\"", true, false},
        {"url = \"https://mcp.example/?api_key=planted\"", true, false},
        {"url = \"https://mcp.example/?key=planted\"", true, false},
        {"url = \"https://mcp.example/?a=b&key=planted\"", true, false},
        {"{\"env\": {\"A\": \"1\", \"A_MODEL\": \"a-long-model-name\"}, \"b\": \"a-long-setting\"}",
         false, false},
        {"{\"env\": {}, \"outputStyle\": \"a-long-setting\"}", false, false},
        {"{\"env\": {\"A_TOKEN\": \"${A_TOKEN}\", \"B_KEY\": \"{env:B_KEY}\"}}", false, false},
        {"{\"security\": {\"auth\": {\"selectedType\": \"gemini-api-key\"}}}", false, false},
        {"{\"apiKeyHelper\": \"~/bin/key\", \"key\": \"ctrl+shift+k\"}", false, false},
        {"{\"allow\": [\"Bash(npm run test:*)\", \"Read(./.env)\"]}", false, false},
        {"env_key = \"OPENAI_API_KEY\"\nrequires_openai_auth = true", false, false},
        {"[a.env]\nB = \"1\"\n[c]\nname = \"a-long-setting\"", false, false},
        {"url = \"ssh://git@git.example:2222/a\"", false, false},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
        if (credential_in_text(cursor_from_string(rows[i].text), true) != rows[i].in_settings ||
            credential_in_text(cursor_from_string(rows[i].text), false) != rows[i].in_prose)
            fail_msg("%s", rows[i].text);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(text_is_judged_by_its_kind)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
