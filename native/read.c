/* Reads many small files in one call, so that Python takes its lock once for all of them. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "internal.h"

#ifndef O_NOATIME
#define O_NOATIME 0
#endif

#ifdef POSIX_FADV_WILLNEED
#define WINDOW 16 /* files that the disk is asked for at once */
#else
#define WINDOW 1 /* macOS cannot be asked, and allows a process only 256 descriptors */
#endif

/* Returns a descriptor, or minus an errno value. */
static int open_file(int root, const char *path, const ckpt_stat *expected)
{
    if (!S_ISREG(expected->mode))
        return -EINVAL;
    /* O_NONBLOCK: a FIFO may have taken the file's place since the scan. */
    int flags = O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC;
    int fd = openat(root, path, flags | O_NOATIME);
    if (fd < 0 && errno == EPERM) /* only its owner may leave a file's atime alone */
        fd = openat(root, path, flags);
    if (fd < 0)
        return -errno;
#ifdef POSIX_FADV_WILLNEED
    posix_fadvise(fd, 0, (off_t)expected->size, POSIX_FADV_WILLNEED);
#endif
    return fd;
}

/* Closes `fd`. */
static int read_file(int fd, const ckpt_stat *expected, char *out)
{
    int error = 0;
    for (size_t done = 0; done < expected->size && !error;) {
        ssize_t got = pread(fd, out + done, expected->size - done, (off_t)done);
        if (got > 0)
            done += (size_t)got;
        else if (got == 0)
            error = EAGAIN;
        else if (errno != EINTR)
            error = errno;
    }
    struct stat st;
    if (!error && fstat(fd, &st) < 0)
        error = errno;
    if (!error) {
        ckpt_stat after = ckpt_stat_from(&st);
        error = ckpt_stat_same(&after, expected) ? 0 : EAGAIN;
    }
    close(fd);
    return error;
}

void ckpt_read_files(int root, const char *paths, const ckpt_stat *stats, size_t count,
                     char *out, int *errors)
{
    for (size_t start = 0; start < count; start += WINDOW) {
        int fds[WINDOW];
        size_t size = count - start < WINDOW ? count - start : WINDOW;
        for (size_t i = 0; i < size; i++, paths += strlen(paths) + 1)
            fds[i] = open_file(root, paths, &stats[start + i]);
        for (size_t i = 0; i < size; i++) {
            errors[start + i] = fds[i] < 0 ? -fds[i] : read_file(fds[i], &stats[start + i], out);
            out += stats[start + i].size;
        }
    }
}
