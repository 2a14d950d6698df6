/* Reads many small files in one call, so that Python takes its lock once for all of them. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "internal.h"

static int read_file(int root, const char *path, const ckpt_stat *expected, char *out)
{
    /* O_NONBLOCK: a FIFO may have taken the file's place since the scan. */
    int fd = openat(root, path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return errno;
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
    for (size_t i = 0; i < count; i++) {
        errors[i] = read_file(root, paths, &stats[i], out);
        out += stats[i].size;
        paths += strlen(paths) + 1;
    }
}
