folder_library(launcher base policies PkgConfig::event PkgConfig::seccomp)
