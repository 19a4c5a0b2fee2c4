folder_library(launcher
    SOURCES apparmor.c exec_leader.c execs.c init.c janitor.c launcher.c limits.c namespaces.c
        orders.c prepare.c readback.c signals.c socket_owner.c terminal.c trace.c trace_program.c
    LINKS base policies launcher_cgroup launcher_fs launcher_changes launcher_git launcher_hold
        launcher_landlock launcher_seccomp launcher_setup
        launcher_workload Library::event)

add_subdirectory(certs)
add_subdirectory(cgroup)
add_subdirectory(changes)
add_subdirectory(fs)
add_subdirectory(git)
add_subdirectory(hold)
add_subdirectory(landlock)
add_subdirectory(seccomp)
add_subdirectory(setup)
add_subdirectory(vm)
add_subdirectory(workload)
