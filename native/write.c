/* Writes many small files in one call, so that a restore can do it on threads. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ckpt.h"

#define SECOND INT64_C(1000000000)

/* EIO if the file does not hold the content. */
static int read_back(int fd, const char *content, size_t size)
{
    char found[32 << 10];
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(fd, found, size - done < sizeof found ? size - done : sizeof found, (off_t)done);
        if (got < 0 && errno == EINTR)
            continue;
        if (got <= 0 || memcmp(found, content + done, (size_t)got) != 0)
            return got < 0 ? errno : EIO;
        done += (size_t)got;
    }
    return 0;
}

static int write_file(int directory, const char *path, const ckpt_new_file *file, const char *content)
{
    int fd = openat(directory, path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return errno;
    int error = 0;
    for (size_t done = 0; done < file->size && !error;) {
        ssize_t wrote = write(fd, content + done, file->size - done);
        if (wrote >= 0)
            done += (size_t)wrote;
        else if (errno != EINTR)
            error = errno;
    }
    if (!error)
        error = read_back(fd, content, file->size);
    int64_t fraction = (file->mtime % SECOND + SECOND) % SECOND;
    struct timespec time = {(time_t)((file->mtime - fraction) / SECOND), (long)fraction};
    if (!error && (fchmod(fd, (mode_t)file->mode) < 0 ||
                   (file->has_mtime && futimens(fd, (struct timespec[]){time, time}) < 0)))
        error = errno;
    return close(fd) < 0 && !error ? errno : error;
}

int ckpt_write_files(int directory, const char *paths, const ckpt_new_file *files, size_t count,
                     const char *contents)
{
    int error = 0;
    for (size_t i = 0; i < count && !error; i++) {
        error = write_file(directory, paths, &files[i], contents);
        contents += files[i].size;
        paths += strlen(paths) + 1;
    }
    return error;
}
