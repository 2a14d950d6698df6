/* Lists one directory, with an lstat of each name. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/vfs.h>
#endif

#include "internal.h"

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

#define SECOND INT64_C(1000000000)
#define EXT4 0xEF53u
#define XFS 0x58465342u
#define BTRFS 0x9123683Eu
#define TMPFS 0x01021994u

static int64_t nanoseconds(struct timespec time)
{
    const int64_t most = INT64_MAX / SECOND - 1;
    int64_t seconds = time.tv_sec > most ? most : time.tv_sec < -most ? -most : time.tv_sec;
    return seconds * SECOND + time.tv_nsec;
}

ckpt_stat ckpt_stat_from(const struct stat *st)
{
    /* A link has all permissions, as on Linux. On macOS they follow the umask of whoever made it. */
    ckpt_stat result = {.inode = st->st_ino, .mode = S_ISLNK(st->st_mode) ? st->st_mode | 0777 : st->st_mode};
    if (!S_ISDIR(st->st_mode)) {
        result.size = (uint64_t)st->st_size;
        result.mtime = nanoseconds(st->st_mtim);
        result.ctime = nanoseconds(st->st_ctim);
    }
    return result;
}

int ckpt_stat_same(const ckpt_stat *a, const ckpt_stat *b)
{
    return memcmp(a, b, offsetof(ckpt_stat, racy)) == 0;
}

/* A write in the same clock tick as an lstat would leave the stat as it is. A time with no
 * fraction comes from a file system whose tick may be as long as two seconds, and one in whole
 * hundredths may come from exFAT. */
static int is_racy(int64_t ctime, int64_t now)
{
    int64_t tick = ctime % SECOND == 0 ? 2 * SECOND : ctime % (SECOND / 100) == 0 ? SECOND / 100 : 0;
    return ctime >= now - tick;
}

/* Not every file system moves a directory's ctime when a name comes or goes. These do, by this
 * machine's clock. */
ckpt_ground ckpt_ground_of(int root, int64_t now)
{
    ckpt_ground ground = {.root = root, .now = now};
#ifdef __linux__
    struct stat st;
    struct statfs fs;
    struct timespec tick;
    if (fstat(root, &st) < 0 || fstatfs(root, &fs) < 0 || clock_gettime(CLOCK_REALTIME_COARSE, &tick) < 0)
        return ground;
    uint32_t type = (uint32_t)fs.f_type;
    if (type == EXT4 || type == XFS || type == BTRFS || type == TMPFS) {
        ground.device = st.st_dev;
        ground.stamps_before = nanoseconds(tick);
    }
#endif
    return ground;
}

static ckpt_stamp stamp_of(const ckpt_ground *ground, int fd)
{
    struct stat st;
    if (!ground->stamps_before || fstat(fd, &st) < 0 || st.st_dev != ground->device ||
        is_racy(nanoseconds(st.st_ctim), ground->stamps_before))
        return (ckpt_stamp){0};
    return (ckpt_stamp){st.st_ino, nanoseconds(st.st_ctim)};
}

int ckpt_stamp_same(ckpt_stamp a, ckpt_stamp b)
{
    return a.inode == b.inode && a.ctime == b.ctime;
}

/* Adds one name. Returns why it could not, or 0. */
static int add(ckpt_listing *self, int fd, const char *name)
{
    struct stat st;
    if (fstatat(fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0) {
        self->stamp = (ckpt_stamp){0};
        return errno == ENOENT ? 0 : errno; /* it vanished since it was listed */
    }
    ckpt_stat stat = ckpt_stat_from(&st);
    stat.racy = !S_ISDIR(st.st_mode) && is_racy(stat.ctime, self->ground->now);
    if (ckpt_buffer_add(&self->stats, &stat, sizeof stat) || ckpt_buffer_add(&self->names, name, strlen(name) + 1))
        return self->failure = ENOMEM;
    return 0;
}

/* Notes the directory's own ctime, once its names have been read. Returns 0 or an errno value. */
static int finish(ckpt_listing *self, int fd)
{
    struct stat st;
    if (fstat(fd, &st) < 0)
        return errno;
    self->ctime = nanoseconds(st.st_ctim);
    self->is_racy = is_racy(self->ctime, self->ground->now);
    return 0;
}

/* Both of these close `fd`. */
static int add_known(ckpt_listing *self, int fd, const ckpt_directory *known)
{
    int error = 0;
    const char *name = (const char *)(known->stats + known->count);
    for (uint32_t i = 0; i < known->count && !error; i++, name += strlen(name) + 1)
        error = add(self, fd, name);
    if (!error)
        error = finish(self, fd);
    close(fd);
    return error;
}

static int add_listed(ckpt_listing *self, int fd, int is_root)
{
    DIR *stream = fdopendir(fd);
    int error = stream ? 0 : errno;
    while (!error) {
        errno = 0;
        struct dirent *item = readdir(stream);
        if (!item) {
            error = errno;
            break;
        }
        const char *name = item->d_name;
        if (name[0] != '.' || !(!name[1] || strcmp(name, "..") == 0 || (is_root && strcmp(name, ".git") == 0)))
            error = add(self, fd, name);
    }
    if (!error)
        error = finish(self, fd);
    if (stream)
        closedir(stream);
    else
        close(fd);
    return error;
}

int ckpt_list(ckpt_listing *self, const ckpt_directory *known, int may_skip)
{
    self->stats.size = self->names.size = 0;
    self->ctime = self->is_racy = 0;
    int flags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    int fd = openat(self->ground->root, *known->path ? known->path : ".", flags);
    if (fd < 0)
        return errno;
    self->stamp = stamp_of(self->ground, fd);
    if (may_skip && known->stats && self->stamp.ctime && ckpt_stamp_same(self->stamp, known->stamp))
        return add_known(self, fd, known);
    return add_listed(self, fd, !*known->path);
}
