/* A library for LD_PRELOAD that numbers each call that changes a file system, and makes one go wrong.
 *
 *   FAULT_ROOT   only paths below this directory count
 *   FAULT_STATE  a file of zeros, through which a process and its children share the count
 *   FAULT_LOG    gets a line for each call: its number, "ours" or "git", the call and its path
 *   FAULT_AT     the number of the call that goes wrong
 *   FAULT_ON     if not empty, calls go wrong whose path holds this
 *   FAULT        kill: the first process is killed; kill-all: the calling one too; interrupt: SIGINT;
 *                eio: the call fails; enospc: it fails, and so does every later call that needs room;
 *                eacces: it fails, and so does every later call outside .git;
 *                race: no call fails, but FAULT_SCRIPT is run before the first FAULT_AT lstats of a FAULT_ON path
 *
 * A write that goes wrong is done by half. Each process holds a shared lock on FAULT_STATE while it lives.
 */
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static struct {
    atomic_int count, leader, is_full;
} *shared;
static const char *root, *fault, *fault_on;
static int fault_at, log_fd;

static int open_quietly(const char *variable, int flags)
{
    return (int)syscall(SYS_openat, AT_FDCWD, getenv(variable), flags | O_CLOEXEC);
}

__attribute__((constructor)) static void start(void)
{
    root = getenv("FAULT_ROOT");
    fault = getenv("FAULT");
    fault_on = getenv("FAULT_ON");
    fault_at = atoi(getenv("FAULT_AT"));
    log_fd = open_quietly("FAULT_LOG", O_WRONLY | O_APPEND);
    int state = open_quietly("FAULT_STATE", O_RDWR), nobody = 0;
    flock(state, LOCK_SH);
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, state, 0);
    if (atomic_compare_exchange_strong(&shared->leader, &nobody, getpid()))
        signal(SIGINT, SIG_DFL); /* tests that run in the background inherit SIG_IGN */
}

static int is_below_root(int fd, const char *name, char *path)
{
    char link[32] = "/proc/self/cwd";
    ssize_t size = 0;
    if (fd != AT_FDCWD)
        snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (name[0] != '/' && (size = readlink(link, path, PATH_MAX - 1)) < 0)
        return 0;
    snprintf(path + size, (size_t)(PATH_MAX - size), "%s%s", size && *name ? "/" : "", name);
    return strncmp(path, root, strlen(root)) == 0;
}

/* Returns 1, with errno set, if the call is to fail. `tear` does the part of a write that gets done. */
static int fails(const char *call, int fd, const char *name, int needs_room, void (*tear)(void *), void *argument)
{
    char path[PATH_MAX];
    if (!shared || !is_below_root(fd, name, path))
        return 0;
    int number = ++shared->count, leader = shared->leader;
    dprintf(log_fd, "%d %s %s .%s\n", number, getpid() == leader ? "ours" : "git", call, path + strlen(root));
    if (strcmp(fault, "eacces") == 0) {
        errno = EACCES;
        return number >= fault_at && !strstr(path + strlen(root), "/.git/");
    }
    if (strcmp(fault, "race") == 0)
        return 0;
    errno = ENOSPC;
    if (number != fault_at && !(*fault_on && strstr(path, fault_on)))
        return needs_room && shared->is_full;

    int is_kill = strncmp(fault, "kill", 4) == 0;
    if (strcmp(fault, "interrupt") == 0 || (strcmp(fault, "kill") == 0 && getpid() != leader)) {
        kill(leader, is_kill ? SIGKILL : SIGINT);
        return 0;
    }
    if (tear)
        tear(argument);
    if (is_kill) {
        kill(leader, SIGKILL);
        raise(SIGKILL);
    }
    shared->is_full = strcmp(fault, "enospc") == 0;
    errno = shared->is_full ? ENOSPC : EIO;
    return 1;
}

typedef struct {
    int fd;
    const void *data;
    size_t size;
    off64_t offset; /* negative for the file's own */
} writing;

static void write_half(void *argument)
{
    writing *w = argument;
    if (w->offset < 0)
        REAL(write)(w->fd, w->data, w->size / 2);
    else
        REAL(pwrite64)(w->fd, w->data, w->size / 2, w->offset);
}

ssize_t write(int fd, const void *data, size_t size)
{
    return fails("write", fd, "", 1, write_half, &(writing){fd, data, size, -1}) ? -1 : REAL(write)(fd, data, size);
}

ssize_t pwrite64(int fd, const void *data, size_t size, off64_t offset)
{
    writing w = {fd, data, size, offset};
    return fails("write", fd, "", 1, write_half, &w) ? -1 : REAL(pwrite64)(fd, data, size, offset);
}

ssize_t pwrite(int fd, const void *data, size_t size, off_t offset)
{
    return pwrite64(fd, data, size, offset);
}

static int open_at(int fd, const char *name, int flags, va_list rest)
{
    int creates = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;
    mode_t mode = creates ? va_arg(rest, mode_t) : 0;
    int is_new = creates && faccessat(fd, name, F_OK, 0) != 0;
    if ((is_new || flags & O_TRUNC) && fails("create", fd, name, is_new, NULL, NULL))
        return -1;
    return REAL(openat64)(fd, name, flags, mode);
}

#define OPEN(function, fd, ...)                          \
    int function(__VA_ARGS__, int flags, ...)            \
    {                                                    \
        va_list rest;                                    \
        va_start(rest, flags);                           \
        int result = open_at(fd, name, flags, rest);     \
        va_end(rest);                                    \
        return result;                                   \
    }

OPEN(open, AT_FDCWD, const char *name)
OPEN(open64, AT_FDCWD, const char *name)
OPEN(openat, fd, int fd, const char *name)
OPEN(openat64, fd, int fd, const char *name)

#define WRAP(function, call, fd, name, needs_room, parameters, arguments)                       \
    int function parameters                                                                     \
    {                                                                                           \
        return fails(call, fd, name, needs_room, NULL, NULL) ? -1 : REAL(function) arguments;   \
    }

WRAP(fsync, "sync", fd, "", 0, (int fd), (fd))
WRAP(fdatasync, "sync", fd, "", 0, (int fd), (fd))
WRAP(rename, "rename", AT_FDCWD, to, 0, (const char *from, const char *to), (from, to))
WRAP(renameat, "rename", b, to, 0, (int a, const char *from, int b, const char *to), (a, from, b, to))
WRAP(link, "link", AT_FDCWD, to, 1, (const char *from, const char *to), (from, to))
WRAP(linkat, "link", b, to, 1, (int a, const char *from, int b, const char *to, int f), (a, from, b, to, f))
WRAP(symlinkat, "symlink", fd, name, 1, (const char *target, int fd, const char *name), (target, fd, name))
WRAP(unlink, "unlink", AT_FDCWD, name, 0, (const char *name), (name))
WRAP(unlinkat, "unlink", fd, name, 0, (int fd, const char *name, int flags), (fd, name, flags))
WRAP(rmdir, "unlink", AT_FDCWD, name, 0, (const char *name), (name))
WRAP(fchmod, "chmod", fd, "", 0, (int fd, mode_t mode), (fd, mode))
WRAP(ftruncate64, "truncate", fd, "", 0, (int fd, off64_t size), (fd, size))
WRAP(truncate64, "truncate", AT_FDCWD, name, 0, (const char *name, off64_t size), (name, size))

int mkdirat(int fd, const char *name, mode_t mode)
{
    int is_new = faccessat(fd, name, F_OK, 0) != 0;
    return is_new && fails("mkdir", fd, name, 1, NULL, NULL) ? -1 : REAL(mkdirat)(fd, name, mode);
}

int mkdir(const char *name, mode_t mode)
{
    return mkdirat(AT_FDCWD, name, mode);
}

static void race(int fd, const char *name)
{
    static atomic_int count;
    char path[PATH_MAX];
    if (!shared || strcmp(fault, "race") != 0 || getpid() != shared->leader)
        return;
    if (is_below_root(fd, name, path) && strstr(path, fault_on) && ++count <= fault_at && system(getenv("FAULT_SCRIPT")))
        abort();
}

int fstatat(int fd, const char *name, struct stat *st, int flags)
{
    race(fd, name);
    return REAL(fstatat)(fd, name, st, flags);
}

int fstatat64(int fd, const char *name, struct stat64 *st, int flags)
{
    race(fd, name);
    return REAL(fstatat64)(fd, name, st, flags);
}
