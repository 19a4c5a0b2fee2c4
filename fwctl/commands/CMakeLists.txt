folder_library(fwctl_commands
    SOURCES approve.c check.c diff.c doctor.c down.c edit.c explain.c init.c learn.c log.c presets.c
        prune.c reload.c report.c run.c serve.c status.c token.c trust.c up.c verify.c
        apply.c discard.c exec.c import.c publish.c undo.c
    LINKS base policies policies_load policies_presets policies_tools audit audit_read dns enforce
        proxy_auth launcher launcher_changes launcher_setup launcher_vm launcher_workload
        fwctl fwctl_doctor fwctl_editing fwctl_exec fwctl_firewall
        fwctl_hazards fwctl_logs fwctl_options fwctl_supervisor fwctl_up Library::crypto
        Library::jansson fwctl_changes)
