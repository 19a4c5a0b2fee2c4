folder_library(gate base policies audit dns proxy PkgConfig::event PkgConfig::mnl PkgConfig::seccomp)
