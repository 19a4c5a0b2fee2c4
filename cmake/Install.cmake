# What `cmake --install` puts beside the program.
include(GNUInstallDirs)

# Debian's zsh looks for a package's completions in vendor-completions instead.
set(FWCTL_ZSH_FOLDER zsh/site-functions CACHE STRING "Where zsh's completions go, under share")

set(share ${CMAKE_INSTALL_DATADIR})
install(FILES docs/man/fwctl.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES docs/man/fwctl.yaml.5 DESTINATION ${CMAKE_INSTALL_MANDIR}/man5)
install(FILES deploy/completions/fwctl.bash
    DESTINATION ${share}/bash-completion/completions RENAME fwctl)
install(FILES deploy/completions/fwctl.fish DESTINATION ${share}/fish/vendor_completions.d)
install(FILES deploy/completions/fwctl.zsh DESTINATION ${share}/${FWCTL_ZSH_FOLDER} RENAME _fwctl)
install(FILES LICENSE cmake/copyright DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(FILES /usr/share/common-licenses/GPL-3 DESTINATION ${CMAKE_INSTALL_DOCDIR} OPTIONAL)

# The profile names the program under these two prefixes. A staged install leaves the system alone.
install(FILES deploy/apparmor/fwctl DESTINATION ${share}/fwctl/apparmor)
install(PROGRAMS deploy/apparmor/setup DESTINATION ${share}/fwctl/apparmor)
install(CODE "set(setup \"${share}/fwctl/apparmor/setup\")")
install(CODE [[
    if("$ENV{DESTDIR}" STREQUAL "" AND CMAKE_INSTALL_PREFIX MATCHES "^/usr(/local)?/?$")
        execute_process(COMMAND ${setup} WORKING_DIRECTORY ${CMAKE_INSTALL_PREFIX})
    endif()]])
