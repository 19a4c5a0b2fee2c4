folder_library(gate base policies audit dns proxy Library::event Library::mnl Library::seccomp)
