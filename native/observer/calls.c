/* The system calls that are watched: the filter that holds them, and what each is about to do. */
#include "observer.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/fs.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/xattr.h>
#include <unistd.h>

#if defined(__x86_64__)
#define ARCHITECTURE AUDIT_ARCH_X86_64
#elif defined(__aarch64__)
#define ARCHITECTURE AUDIT_ARCH_AARCH64
#else
#error "the observer knows only x86-64 and AArch64"
#endif
#define X32_CALLS 0x40000000

/* The running kernel may be newer than the headers. These numbers are the same on both architectures. */
#ifndef __NR_io_uring_setup
#define __NR_io_uring_setup 425
#define __NR_io_uring_enter 426
#endif
#ifndef __NR_move_mount
#define __NR_move_mount 429
#endif
#ifndef __NR_fchmodat2
#define __NR_fchmodat2 452
#endif
#ifndef __NR_setxattrat
#define __NR_setxattrat 463
#define __NR_removexattrat 466
#endif
#ifndef SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV
#define SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV (1UL << 5)
#endif
#define RESOLVE_IN_ROOT 0x10

#define WRITING (O_WRONLY | O_RDWR | O_CREAT | O_TRUNC)
/* Our own processes carry this as their soft RLIMIT_LOCKS. Linux does not enforce that limit, and it passes
 * through fork and exec, so it also marks a daemon whose parents have gone. */
#define OURS 0x636b7074

typedef enum {
    OPEN, OPEN_HOW, CREAT, MODIFY, MODIFY_LINK, CREATE, REMOVE, RENAME, LINK, EXECUTE,
    BIND, CONNECT, SEND_TO, SEND_MESSAGE, SEND_MESSAGES, RING_SETUP, RING_ENTER, MOUNT, OPEN_HANDLE,
} action;

/* Which of a call's arguments is which, counted from 1. With no directory, a path starts from the working
 * directory. With no path, the directory argument is the file's own descriptor. */
typedef struct {
    int number;
    action does;
    int directory, path, flags, new_directory, new_path;
} watched_call;

static const watched_call CALLS[] = {
    {__NR_openat, OPEN, .directory = 1, .path = 2, .flags = 3},
    {__NR_openat2, OPEN_HOW, .directory = 1, .path = 2},
    {__NR_open_by_handle_at, OPEN_HANDLE, .flags = 3},
    {__NR_truncate, MODIFY, .path = 1},
    {__NR_ftruncate, MODIFY, .directory = 1},
    {__NR_fchmod, MODIFY, .directory = 1},
    {__NR_fchmodat, MODIFY, .directory = 1, .path = 2},
    {__NR_fchmodat2, MODIFY, .directory = 1, .path = 2, .flags = 4},
    {__NR_fchown, MODIFY, .directory = 1},
    {__NR_fchownat, MODIFY, .directory = 1, .path = 2, .flags = 5},
    {__NR_setxattr, MODIFY, .path = 1},
    {__NR_lsetxattr, MODIFY_LINK, .path = 1},
    {__NR_fsetxattr, MODIFY, .directory = 1},
    {__NR_setxattrat, MODIFY, .directory = 1, .path = 2, .flags = 3},
    {__NR_removexattr, MODIFY, .path = 1},
    {__NR_lremovexattr, MODIFY_LINK, .path = 1},
    {__NR_fremovexattr, MODIFY, .directory = 1},
    {__NR_removexattrat, MODIFY, .directory = 1, .path = 2, .flags = 3},
    {__NR_mkdirat, CREATE, .directory = 1, .path = 2},
    {__NR_mknodat, CREATE, .directory = 1, .path = 2},
    {__NR_symlinkat, CREATE, .directory = 2, .path = 3},
    {__NR_unlinkat, REMOVE, .directory = 1, .path = 2},
    {__NR_renameat, RENAME, .directory = 1, .path = 2, .new_directory = 3, .new_path = 4},
    {__NR_renameat2, RENAME, .directory = 1, .path = 2, .new_directory = 3, .new_path = 4, .flags = 5},
    {__NR_linkat, LINK, .directory = 1, .path = 2, .new_directory = 3, .new_path = 4, .flags = 5},
    {__NR_execve, EXECUTE, .path = 1},
    {__NR_execveat, EXECUTE, .directory = 1, .path = 2},
    {__NR_bind, .does = BIND},
    {__NR_connect, .does = CONNECT},
    {__NR_sendto, .does = SEND_TO},
    {__NR_sendmsg, .does = SEND_MESSAGE},
    {__NR_sendmmsg, .does = SEND_MESSAGES},
    {__NR_io_uring_setup, .does = RING_SETUP},
    {__NR_io_uring_enter, .does = RING_ENTER},
    {__NR_mount, .does = MOUNT},
    {__NR_move_mount, .does = MOUNT},
    {__NR_pivot_root, .does = MOUNT},
    {__NR_chroot, .does = MOUNT},
    {__NR_setns, .does = MOUNT},
#ifdef __NR_open /* AArch64 has only the newer forms */
    {__NR_open, OPEN, .path = 1, .flags = 2},
    {__NR_creat, CREAT, .path = 1},
    {__NR_chmod, MODIFY, .path = 1},
    {__NR_chown, MODIFY, .path = 1},
    {__NR_lchown, MODIFY_LINK, .path = 1},
    {__NR_mkdir, CREATE, .path = 1},
    {__NR_mknod, CREATE, .path = 1},
    {__NR_symlink, CREATE, .path = 2},
    {__NR_unlink, REMOVE, .path = 1},
    {__NR_rmdir, REMOVE, .path = 1},
    {__NR_rename, RENAME, .path = 1, .new_path = 2},
    {__NR_link, LINK, .path = 1, .new_path = 2},
#endif
};

#define LOAD(field) ((struct sock_filter)BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field)))
#define SKIP_STEPS(test, value, if_so, if_not) ((struct sock_filter)BPF_JUMP(BPF_JMP | (test), value, if_so, if_not))
#define HOLD ((struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_USER_NOTIF))
#define ALLOW ((struct sock_filter)BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW))

/* Adds at most five steps, and returns their end. */
static struct sock_filter *add_steps(struct sock_filter *step, const watched_call *call)
{
    struct sock_filter load = LOAD(args), test; /* little-endian, so this is an argument's low half */
    if (call->does == OPEN || call->does == OPEN_HANDLE) {
        load.k += 8 * (unsigned)(call->flags - 1);
        test = SKIP_STEPS(BPF_JSET, WRITING, 0, 1);
    } else if (call->does == SEND_TO || call->does == SEND_MESSAGE) {
        load.k += 8 * 5; /* sendto has the size of its address there, if it has an address */
        test = SKIP_STEPS(BPF_JEQ, call->does == SEND_TO ? 0 : UNWATCHED, 1, 0);
    } else if (call->does == RING_ENTER) {
        load.k += 8; /* how many operations it submits */
        test = SKIP_STEPS(BPF_JEQ, 0, 1, 0);
    } else {
        *step++ = SKIP_STEPS(BPF_JEQ, (unsigned)call->number, 0, 1);
        *step++ = HOLD;
        return step;
    }
    *step++ = SKIP_STEPS(BPF_JEQ, (unsigned)call->number, 0, 4);
    *step++ = load;
    *step++ = test;
    *step++ = HOLD;
    *step++ = ALLOW;
    return step;
}

int install_filter(void)
{
    struct sock_filter steps[7 + 5 * COUNT(CALLS)], *step = steps;
    *step++ = LOAD(arch);
    *step++ = SKIP_STEPS(BPF_JEQ, ARCHITECTURE, 1, 0);
    *step++ = HOLD;
    *step++ = LOAD(nr);
    *step++ = SKIP_STEPS(BPF_JGE, X32_CALLS, 0, 1);
    *step++ = HOLD;
    for (size_t i = 0; i < COUNT(CALLS); i++)
        step = add_steps(step, &CALLS[i]);
    *step++ = ALLOW;
    struct sock_fprog program = {(unsigned short)(step - steps), steps};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return -1;
    /* SPEC_ALLOW: before Linux 5.16, any filter would also turn on slow defences that are meant for sandboxes. */
    unsigned long flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    long fd = syscall(__NR_seccomp, SECCOMP_SET_MODE_FILTER, flags | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, &program);
    if (fd < 0 && errno == EINVAL) /* before Linux 5.19 */
        fd = syscall(__NR_seccomp, SECCOMP_SET_MODE_FILTER, flags, &program);
    return (int)fd;
}

static bool is_ours(pid_t thread)
{
    struct rlimit limit;
    return prlimit(thread, RLIMIT_LOCKS, NULL, &limit) == 0 && limit.rlim_cur == OURS;
}

static void set_ours(pid_t thread, bool is_so)
{
    struct rlimit limit;
    if (prlimit(thread, RLIMIT_LOCKS, NULL, &limit) == 0) {
        limit.rlim_cur = is_so ? OURS : limit.rlim_max;
        prlimit(thread, RLIMIT_LOCKS, &limit, NULL);
    }
}

void disown(void)
{
    if (is_ours(0))
        set_ours(0, false);
}

/* A held call, with its arguments counted from 1 as in the table. Argument 0 is 0. */
typedef struct {
    pid_t thread;
    const watched_call *call;
    uint64_t arguments[7];
} held_call;

static bool locate(const held_call *held, int directory, int path, bool follow, place *out)
{
    char text[PATH_MAX];
    text[0] = '\0';
    if (held->arguments[path] && !target_read_path(held->thread, held->arguments[path], text))
        return false;
    if (!text[0] && !directory)
        return false;
    return target_resolve(held->thread, directory ? (int)held->arguments[directory] : AT_FDCWD, text, follow, out);
}

static bool locate_first(const held_call *held, bool follow, place *out)
{
    return locate(held, held->call->directory, held->call->path, follow, out);
}

static bool locate_second(const held_call *held, place *out)
{
    return locate(held, held->call->new_directory, held->call->new_path, false, out);
}

static void examine_open(const held_call *held, uint64_t flags)
{
    bool must_be_new = (flags & O_CREAT) && (flags & O_EXCL);
    place file;
    if (!(flags & WRITING) || (flags & O_PATH) || !locate_first(held, !must_be_new && !(flags & O_NOFOLLOW), &file))
        return;
    if (!file.exists) {
        if (flags & O_CREAT)
            before_change_of_name(&file);
    } else if (!must_be_new && (flags & WRITING) != O_CREAT && !S_ISDIR(file.st.st_mode)) {
        before_change_in_place(&file);
    }
}

static void examine_open_how(const held_call *held)
{
    struct { uint64_t flags, mode, resolve; } how;
    if (!target_read(held->thread, held->arguments[3], &how, sizeof how))
        return;
    if ((how.flags & WRITING) && (how.resolve & RESOLVE_IN_ROOT))
        log_blind("path", held->thread);
    examine_open(held, how.flags);
}

static void examine_rename(const held_call *held, uint64_t flags)
{
    place from, to;
    if (!locate_first(held, false, &from) || !from.exists || !locate_second(held, &to))
        return;
    bool will_fail = flags & (to.exists ? RENAME_NOREPLACE : RENAME_EXCHANGE);
    if (!will_fail)
        before_rename(&from, &to, flags & RENAME_EXCHANGE);
}

static void examine_link(const held_call *held, uint64_t flags)
{
    place file;
    if (!locate_second(held, &file) || file.exists)
        return;
    before_change_of_name(&file);
    if (locate_first(held, flags & AT_SYMLINK_FOLLOW, &file) && file.exists)
        before_link(&file);
}

static bool would_gain_privileges(const place *program)
{
    const struct stat *st = &program->st;
    if ((st->st_mode & S_ISUID) && st->st_uid != geteuid())
        return true;
    return geteuid() != 0 && (((st->st_mode & S_ISGID) && st->st_gid != getegid()) ||
                              getxattr(program->path, "security.capability", NULL, 0) > 0);
}

static void examine_execute(const held_call *held)
{
    place program;
    if (!locate_first(held, true, &program) || !program.exists || !S_ISREG(program.st.st_mode))
        return;
    if (is_our_program(&program.st)) {
        set_ours(held->thread, true);
    } else if (would_gain_privileges(&program) && log_is_news("setuid", program.path)) {
        event news = {.kind = SETUID};
        snprintf(news.program, sizeof news.program, "%.255s", strrchr(program.path, '/') + 1);
        log_record("setuid", "%s", program.path);
        tell_front(news);
    }
}

/* Binding a Unix socket makes a file. */
static void examine_bind(const held_call *held)
{
    struct { struct sockaddr_un address; char end; } to = {0};
    uint32_t size = (uint32_t)held->arguments[3];
    place file;
    if (size <= sizeof to.address && target_read(held->thread, held->arguments[2], &to, size) &&
        to.address.sun_family == AF_UNIX && to.address.sun_path[0] &&
        target_resolve(held->thread, AT_FDCWD, to.address.sun_path, false, &file) && !file.exists)
        before_change_of_name(&file);
}

static void examine(const held_call *held)
{
    const uint64_t *arguments = held->arguments, flags = arguments[held->call->flags];
    action does = held->call->does;
    place file;
    switch (does) {
    case OPEN:
        return examine_open(held, flags);
    case OPEN_HOW:
        return examine_open_how(held);
    case CREAT:
        return examine_open(held, O_WRONLY | O_CREAT | O_TRUNC);
    case MODIFY:
    case MODIFY_LINK:
        if (locate_first(held, does == MODIFY && !(flags & AT_SYMLINK_NOFOLLOW), &file) && file.exists)
            before_change_in_place(&file);
        return;
    case CREATE:
    case REMOVE:
        if (locate_first(held, false, &file) && file.exists == (does == REMOVE))
            before_change_of_name(&file);
        return;
    case RENAME:
        return examine_rename(held, flags);
    case LINK:
        return examine_link(held, flags);
    case EXECUTE:
        return examine_execute(held);
    case BIND:
        return examine_bind(held);
    case CONNECT:
        return before_contact(held->thread, arguments[2], arguments[3]);
    case SEND_TO:
        return before_contact(held->thread, arguments[5], arguments[6]);
    case SEND_MESSAGE:
    case SEND_MESSAGES:
        return before_messages(held->thread, arguments[2], does == SEND_MESSAGE ? 1 : (unsigned)arguments[3]);
    case RING_SETUP:
        return before_ring_setup(held->thread, (unsigned)arguments[1], arguments[2]);
    case RING_ENTER:
        return before_ring_submission(held->thread, (int)arguments[1], (unsigned)arguments[2]);
    case MOUNT:
        return log_blind("mounts", held->thread);
    case OPEN_HANDLE:
        return log_blind("path", held->thread);
    }
}

void examine_call(const struct seccomp_notif *call)
{
    held_call held = {.thread = (pid_t)call->pid};
    if (is_ours(held.thread))
        return;
    if (call->data.arch != ARCHITECTURE || call->data.nr >= X32_CALLS)
        return log_blind("architecture", held.thread);
    memcpy(held.arguments + 1, call->data.args, sizeof call->data.args);
    for (held.call = CALLS; held.call < CALLS + COUNT(CALLS); held.call++)
        if (held.call->number == call->data.nr)
            return examine(&held);
}
