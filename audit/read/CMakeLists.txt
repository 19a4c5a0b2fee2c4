folder_library(audit_read
    SOURCES aggregate.c command_tree.c command_tree_lines.c describe.c flat.c reader.c record.c
        report.c report_html.c report_markdown.c verify.c verify_statement.c
    LINKS base audit Library::crypto Library::jansson)
