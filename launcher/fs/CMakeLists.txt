folder_library(launcher_fs
    SOURCES browsers.c ceiling.c change_list.c company_roots.c etc.c globs.c grants.c hide.c home.c
        home_copy.c home_kept.c home_project.c mounts.c plan.c protect.c scratch.c snapshot.c ssh.c
        stores.c system.c user.c view.c
    LINKS base policies launcher_certs launcher_changes launcher_workload)
