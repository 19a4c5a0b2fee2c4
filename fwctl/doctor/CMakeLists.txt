folder_library(fwctl_doctor
    SOURCES capture.c trials.c
    LINKS base policies policies_load gate launcher fwctl_firewall fwctl_hazards)
