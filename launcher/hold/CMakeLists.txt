folder_library(launcher_hold
    SOURCES config.c cover.c guard.c hold.c review.c stuck.c sweep.c sweep_git.c walk.c
    LINKS base launcher_changes launcher_fs launcher_git Library::event)
