/* inotify, which Python's standard library lacks. Elsewhere the daemon scans in full. */
#include <errno.h>

#include "ckpt.h"

#ifdef __linux__
#include <sys/inotify.h>

int ckpt_watch_open(int *fd)
{
    return (*fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) < 0 ? errno : 0;
}

int ckpt_watch_add(int fd, const char *path, uint32_t mask, int *watch)
{
    return (*watch = inotify_add_watch(fd, path, mask)) < 0 ? errno : 0;
}

int ckpt_watch_remove(int fd, int watch)
{
    return inotify_rm_watch(fd, watch) < 0 ? errno : 0;
}
#else
int ckpt_watch_open(int *fd) { return (void)fd, ENOSYS; }
int ckpt_watch_add(int fd, const char *path, uint32_t mask, int *watch)
{
    return (void)fd, (void)path, (void)mask, (void)watch, ENOSYS;
}
int ckpt_watch_remove(int fd, int watch) { return (void)fd, (void)watch, ENOSYS; }
#endif
