/*
 * Which system calls a workload has. A call is allowed if ordinary programs use it and the kernel
 * keeps its effect within the caller's own processes, files and network. Each ABI takes the names
 * that it has, so the 32-bit spellings stand beside the others.
 *
 * x86's socketcall and ipc are left out on purpose: libseccomp lets through just those of their
 * operations that are named here.
 */
#include <stddef.h>

#include "launcher/seccomp/private.h"

const struct call_group seccomp_call_groups[] = {
    /* Descriptors that the process already holds. */
    {CALL_ALLOWED,
     "read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 lseek _llseek "
     "close close_range dup dup2 dup3 fcntl fcntl64 flock ioctl pipe pipe2 "
     "sendfile sendfile64 splice tee vmsplice copy_file_range fallocate ftruncate ftruncate64 "
     "fsync fdatasync sync syncfs sync_file_range sync_file_range2 arm_sync_file_range "
     "fadvise64 fadvise64_64 arm_fadvise64_64 readahead cachestat "
     "io_setup io_destroy io_submit io_cancel io_getevents io_pgetevents io_pgetevents_time64"},

    /* Paths, which the mounts and Landlock bound. With no capability, mknod makes no device. */
    {CALL_ALLOWED,
     "open openat openat2 creat access faccessat faccessat2 getdents getdents64 "
     "getcwd chdir fchdir umask mkdir mkdirat rmdir mknod mknodat truncate truncate64 "
     "link linkat symlink symlinkat readlink readlinkat unlink unlinkat rename renameat renameat2 "
     "stat stat64 lstat lstat64 fstat fstat64 newfstatat fstatat64 statx name_to_handle_at "
     "statfs statfs64 fstatfs fstatfs64 statmount listmount chmod fchmod fchmodat fchmodat2 "
     "chown chown32 lchown lchown32 fchown fchown32 fchownat "
     "utime utimes futimesat utimensat utimensat_time64 "
     "getxattr lgetxattr fgetxattr getxattrat setxattr lsetxattr fsetxattr setxattrat "
     "listxattr llistxattr flistxattr listxattrat "
     "removexattr lremovexattr fremovexattr removexattrat"},

    /* Waiting for events. */
    {CALL_ALLOWED, "poll ppoll ppoll_time64 select _newselect pselect6 pselect6_time64 "
                   "epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2 "
                   "eventfd eventfd2 inotify_init inotify_init1 inotify_add_watch inotify_rm_watch "
                   "futex futex_time64 futex_wait futex_waitv futex_wake futex_requeue"},

    /* Its own memory, with what JIT compilers and NUMA-aware allocators ask for. */
    {CALL_ALLOWED,
     "brk mmap mmap2 munmap mremap mprotect mseal msync madvise mincore remap_file_pages "
     "mlock mlock2 mlockall munlock munlockall membarrier memfd_create memfd_secret "
     "pkey_alloc pkey_free pkey_mprotect map_shadow_stack "
     "mbind get_mempolicy set_mempolicy set_mempolicy_home_node"},

    /* Processes and threads. */
    {CALL_ALLOWED,
     "clone fork vfork unshare execve execveat exit exit_group wait4 waitid waitpid "
     "getpid getppid gettid getpgid getpgrp setpgid getsid setsid pidfd_open process_mrelease "
     "set_tid_address get_robust_list set_robust_list rseq prctl "
     "getrlimit ugetrlimit setrlimit prlimit64 getrusage times"},

    /* Scheduling. To get ahead of others takes a capability or a resource limit. */
    {CALL_ALLOWED,
     "nice getpriority setpriority ioprio_get ioprio_set getcpu sched_yield "
     "sched_getaffinity sched_setaffinity sched_getattr sched_setattr "
     "sched_getparam sched_setparam sched_getscheduler sched_setscheduler sched_get_priority_max "
     "sched_get_priority_min sched_rr_get_interval sched_rr_get_interval_time64"},

    /* Signals. */
    {CALL_ALLOWED,
     "kill tkill tgkill pidfd_send_signal rt_sigqueueinfo rt_tgsigqueueinfo pause restart_syscall "
     "signal sigaction rt_sigaction sigprocmask rt_sigprocmask sigpending rt_sigpending "
     "sigsuspend rt_sigsuspend sigreturn rt_sigreturn rt_sigtimedwait rt_sigtimedwait_time64 "
     "sigaltstack signalfd signalfd4"},

    /* Clocks and timers. With no capability, adjtimex and its kin only read. */
    {CALL_ALLOWED,
     "time gettimeofday clock_gettime clock_gettime64 clock_getres clock_getres_time64 "
     "adjtimex clock_adjtime clock_adjtime64 nanosleep clock_nanosleep clock_nanosleep_time64 "
     "alarm getitimer setitimer timer_create timer_delete timer_getoverrun "
     "timer_gettime timer_gettime64 timer_settime timer_settime64 "
     "timerfd_create timerfd_gettime timerfd_gettime64 timerfd_settime timerfd_settime64"},

    /* Identity. With no capability, a process can only take an id that it already has. */
    {CALL_ALLOWED,
     "getuid getuid32 geteuid geteuid32 getresuid getresuid32 getgroups getgroups32 "
     "getgid getgid32 getegid getegid32 getresgid getresgid32 setgroups setgroups32 "
     "setuid setuid32 setreuid setreuid32 setresuid setresuid32 setfsuid setfsuid32 "
     "setgid setgid32 setregid setregid32 setresgid setresgid32 setfsgid setfsgid32 capget capset"},

    /* Sockets, which the gate bounds. */
    {CALL_ALLOWED, "socket socketpair bind listen accept accept4 connect shutdown "
                   "getsockname getpeername getsockopt setsockopt "
                   "send sendto sendmsg sendmmsg recv recvfrom recvmsg recvmmsg recvmmsg_time64"},

    /* System V and POSIX IPC, for databases and fakeroot. */
    {CALL_ALLOWED, "shmget shmat shmdt shmctl semget semop semtimedop semtimedop_time64 semctl "
                   "msgget msgsnd msgrcv msgctl mq_open mq_unlink mq_notify mq_getsetattr "
                   "mq_timedsend mq_timedsend_time64 mq_timedreceive mq_timedreceive_time64"},

    /* Facts about the machine. */
    {CALL_ALLOWED, "uname sysinfo getrandom riscv_hwprobe"},

    /*
     * Debuggers and sanitizers. They reach only processes of the same user, and since Linux 4.8 the
     * filter sees a call after its tracer has changed it. gdb needs personality to turn ASLR off.
     */
    {CALL_ALLOWED, "ptrace process_vm_readv process_vm_writev process_madvise pidfd_getfd kcmp "
                   "personality uretprobe"},

    /* Giving up more, as browsers and ssh do. */
    {CALL_ALLOWED, "seccomp landlock_create_ruleset landlock_add_rule landlock_restrict_self"},

    /* What one processor's runtime needs: thread pointers, instruction caches. */
    {CALL_ALLOWED, "arch_prctl get_thread_area set_thread_area get_tls set_tls breakpoint "
                   "cacheflush riscv_flush_icache swapcontext s390_guarded_storage "
                   "s390_runtime_instr"},

    /* Building a sandbox inside. They are of use only in a new user namespace. */
    {CALL_NESTED, "setns chroot pivot_root sethostname setdomainname mount umount umount2 "
                  "mount_setattr move_mount open_tree open_tree_attr fsopen fsconfig fsmount "
                  "fspick"},

    /* Running the machine; syslog is the host's kernel log. */
    {CALL_REFUSED,
     "syslog acct reboot kexec_load kexec_file_load init_module finit_module delete_module "
     "swapon swapoff quotactl quotactl_fd settimeofday stime clock_settime clock_settime64 "
     "vhangup ioperm iopl pciconfig_iobase pciconfig_read pciconfig_write"},

    /* They reach a file by no path, or watch whole file systems. */
    {CALL_REFUSED, "open_by_handle_at fanotify_init fanotify_mark lookup_dcookie"},

    /* Much kernel code, or a tool for exploiting it, that few programs need. */
    {CALL_REFUSED, "bpf perf_event_open userfaultfd modify_ldt vm86 vm86old uselib "
                   "migrate_pages move_pages"},

    /* A ring opens sockets without passing this filter. */
    {CALL_ABSENT, "io_uring_setup io_uring_enter io_uring_register"},

    /* The session keyring is inherited, and request_key starts a helper on the host. */
    {CALL_ABSENT, "add_key keyctl request_key"},

    /* Its flags are in memory, where a filter cannot read them. On ENOSYS, callers use clone. */
    {CALL_ABSENT, "clone3"},

    {CALL_ABSENT, NULL},
};
