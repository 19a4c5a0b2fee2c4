folder_library(launcher_vm
    SOURCES guest.c guest_files.c guest_network.c guest_root.c initramfs.c kernel.c link.c modules.c qemu.c
        relay.c virtiofs.c vm.c
    LINKS base policies launcher launcher_fs launcher_landlock launcher_seccomp launcher_workload)
