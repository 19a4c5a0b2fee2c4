folder_library(fwctl_supervisor
    SOURCES asking.c browser.c browser_address.c browser_opener.c browser_relay.c
        ca_export.c control.c denial_report.c detach.c exec.c gate_process.c
        host_watch.c inside.c listening.c periodic.c placement.c publish.c records.c reloading.c renewal.c
        sealing.c secret_runner.c secret_vetting.c services.c signal_loop.c ssh_agent.c
        ssh_agent_records.c status_fd.c supervisor.c
    LINKS base policies policies_load policies_presets audit dns enforce gate gate_ssh launcher
        launcher_certs launcher_workload fwctl fwctl_firewall fwctl_hazards fwctl_logs fwctl_vault
        Library::event)
