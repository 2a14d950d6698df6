/* The scan: threads take directories in turn, list and lstat them, and compare with the table. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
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
#define MOST_THREADS 16
#define DIRECTORIES_PER_THREAD 16 /* fewer are listed sooner than a thread starts */

typedef struct {
    ckpt_directory **directories;
    size_t count;
    atomic_size_t next;
    int root;
    int64_t now;
    int report_all;
    dev_t device;          /* the root's */
    int64_t stamps_before; /* a directory there whose ctime is older gets a stamp */
} scan_job;

typedef struct {
    scan_job *job;
    pthread_t thread;
    ckpt_buffer stats, names, changed; /* the directory in hand */
    ckpt_stamp stamp;
    ckpt_buffer out;
    int failure;
    int met_unlistable;
} worker;

typedef struct {
    const char *name;
    const ckpt_stat *stat;
} named;

static int64_t nanoseconds(struct timespec time)
{
    const int64_t most = INT64_MAX / SECOND - 1;
    int64_t seconds = time.tv_sec > most ? most : time.tv_sec < -most ? -most : time.tv_sec;
    return seconds * SECOND + time.tv_nsec;
}

ckpt_stat ckpt_stat_from(const struct stat *st)
{
    ckpt_stat result = {.inode = st->st_ino, .mode = st->st_mode};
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
 * fraction comes from a file system whose tick may be as long as two seconds. */
static int is_racy(int64_t ctime, int64_t now)
{
    return ctime >= (ctime % SECOND ? now : now - 2 * SECOND);
}

/* Not every file system moves a directory's ctime when a name comes or goes. These do, by this
 * machine's clock. */
static void allow_stamps(scan_job *job)
{
    (void)job;
#ifdef __linux__
    struct stat st;
    struct statfs fs;
    struct timespec tick;
    if (fstat(job->root, &st) < 0 || fstatfs(job->root, &fs) < 0 || clock_gettime(CLOCK_REALTIME_COARSE, &tick) < 0)
        return;
    uint32_t type = (uint32_t)fs.f_type;
    if (type == EXT4 || type == XFS || type == BTRFS || type == TMPFS) {
        job->device = st.st_dev;
        job->stamps_before = nanoseconds(tick);
    }
#endif
}

static ckpt_stamp stamp_of(const scan_job *job, int fd)
{
    struct stat st;
    if (!job->stamps_before || fstat(fd, &st) < 0 || st.st_dev != job->device ||
        is_racy(nanoseconds(st.st_ctim), job->stamps_before))
        return (ckpt_stamp){0};
    return (ckpt_stamp){st.st_ino, nanoseconds(st.st_ctim)};
}

static int is_same_stamp(ckpt_stamp a, ckpt_stamp b)
{
    return a.inode == b.inode && a.ctime == b.ctime;
}

/* Adds one name to the directory in hand. Returns why it could not, or 0. */
static int add(worker *self, int fd, const char *name)
{
    struct stat st;
    if (fstatat(fd, name, &st, AT_SYMLINK_NOFOLLOW) < 0) {
        self->stamp = (ckpt_stamp){0};
        return errno == ENOENT ? 0 : errno; /* it vanished since it was listed */
    }
    ckpt_stat stat = ckpt_stat_from(&st);
    stat.racy = !S_ISDIR(st.st_mode) && is_racy(stat.ctime, self->job->now);
    if (ckpt_buffer_add(&self->stats, &stat, sizeof stat) || ckpt_buffer_add(&self->names, name, strlen(name) + 1))
        return self->failure = ENOMEM;
    return 0;
}

/* Both of these close `fd`. */
static int add_known(worker *self, int fd, const ckpt_directory *known)
{
    int error = 0;
    const char *name = (const char *)(known->stats + known->count);
    for (uint32_t i = 0; i < known->count && !error; i++, name += strlen(name) + 1)
        error = add(self, fd, name);
    close(fd);
    return error;
}

static int add_listed(worker *self, int fd, int is_root)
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
    if (stream)
        closedir(stream);
    else
        close(fd);
    return error;
}

/* Fills the worker's stats, names and stamp. Returns why it could not, or 0. */
static int list(worker *self, const ckpt_directory *known)
{
    self->stats.size = self->names.size = self->changed.size = 0;
    int flags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    int fd = openat(self->job->root, *known->path ? known->path : ".", flags);
    if (fd < 0)
        return errno;
    self->stamp = stamp_of(self->job, fd);
    if (!self->job->report_all && known->stats && self->stamp.ctime && is_same_stamp(self->stamp, known->stamp))
        return add_known(self, fd, known);
    return add_listed(self, fd, !*known->path);
}

static int is_trusted(const ckpt_stat *known, const ckpt_stat *seen)
{
    return !known->racy && !seen->racy && ckpt_stat_same(known, seen);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const named *)a)->name, ((const named *)b)->name);
}

/* Notes which of the listed entries the table does not vouch for. Returns 0 or ENOMEM. */
static int find_changed(worker *self, const ckpt_directory *known, int same_names)
{
    const ckpt_stat *seen = (const ckpt_stat *)self->stats.data;
    uint32_t count = (uint32_t)(self->stats.size / sizeof *seen);
    named *sorted = NULL;
    if (!same_names && known->count) {
        if (!(sorted = malloc(known->count * sizeof *sorted)))
            return ENOMEM;
        const char *name = (const char *)(known->stats + known->count);
        for (uint32_t i = 0; i < known->count; i++, name += strlen(name) + 1)
            sorted[i] = (named){name, &known->stats[i]};
        qsort(sorted, known->count, sizeof *sorted, by_name);
    }

    int error = 0;
    named key = {self->names.data, NULL};
    for (uint32_t i = 0; i < count && !error; i++) {
        const ckpt_stat *before = same_names ? &known->stats[i] : NULL;
        if (sorted) {
            const named *match = bsearch(&key, sorted, known->count, sizeof key, by_name);
            before = match ? match->stat : NULL;
            key.name += strlen(key.name) + 1;
        }
        if (!before || !is_trusted(before, &seen[i]))
            error = ckpt_buffer_add(&self->changed, &i, sizeof i);
    }
    free(sorted);
    return error;
}

static int report(worker *self, const char *path, int error)
{
    ckpt_report head = {
        .error = (uint32_t)error,
        .path_size = (uint32_t)strlen(path),
        .count = (uint32_t)(self->stats.size / sizeof(ckpt_stat)),
        .names_size = (uint32_t)self->names.size,
        .changed = (uint32_t)(self->changed.size / sizeof(uint32_t)),
    };
    int failed = ckpt_buffer_add(&self->out, &head, sizeof head) ||
                 ckpt_buffer_add(&self->out, path, head.path_size) ||
                 ckpt_buffer_add(&self->out, self->stats.data, self->stats.size) ||
                 ckpt_buffer_add(&self->out, self->names.data, self->names.size) ||
                 ckpt_buffer_add(&self->out, self->changed.data, self->changed.size);
    return failed ? ENOMEM : 0;
}

static int visit(worker *self, ckpt_directory *known)
{
    int error = list(self, known);
    if (self->failure)
        return self->failure;
    if (error) {
        free(known->stats);
        known->stats = NULL;
        self->met_unlistable = 1;
        self->stats.size = self->names.size = 0;
        return report(self, known->path, error);
    }

    /* The kernel lists an unchanged directory in the same order, so one memcmp usually does. */
    uint32_t count = (uint32_t)(self->stats.size / sizeof(ckpt_stat));
    int same_names = known->stats && known->count == count && known->names_size == self->names.size &&
                     (!count || memcmp(known->stats + count, self->names.data, self->names.size) == 0);
    if (find_changed(self, known, same_names))
        return ENOMEM;
    int differs = !same_names || self->changed.size;
    if (differs && ckpt_directory_set(known, self->stats.data, count, self->names.data,
                                      (uint32_t)self->names.size))
        return ENOMEM;
    known->is_unsaved |= differs || !is_same_stamp(self->stamp, known->stamp);
    known->stamp = self->stamp;
    return differs || self->job->report_all ? report(self, known->path, 0) : 0;
}

static void *work(void *argument)
{
    worker *self = argument;
    size_t next;
    while (!self->failure && (next = atomic_fetch_add(&self->job->next, 1)) < self->job->count)
        self->failure = visit(self, self->job->directories[next]);
    return NULL;
}

/* Fills the job with the given directories, or with all those in the table. */
static int choose(scan_job *job, ckpt_table *table, const char *paths, size_t count)
{
    job->directories = malloc(((paths ? count : table->count) + 1) * sizeof *job->directories);
    if (!job->directories)
        return ENOMEM;
    for (; paths && job->count < count; paths += strlen(paths) + 1)
        if (!(job->directories[job->count++] = ckpt_table_get(table, paths)))
            return ENOMEM;
    for (size_t i = 0; !paths && i < table->bucket_count; i++)
        for (ckpt_directory *each = table->buckets[i]; each; each = each->next)
            job->directories[job->count++] = each;
    return 0;
}

int ckpt_scan(ckpt_table *table, int root, const char *paths, size_t count, int64_t now,
              int threads, ckpt_buffer *out)
{
    scan_job job = {.root = root, .now = now, .report_all = paths != NULL};
    allow_stamps(&job);
    int failure = choose(&job, table, paths, count);
    if (failure) {
        free(job.directories);
        return failure;
    }

    worker workers[MOST_THREADS] = {{.job = &job}};
    size_t started = 1; /* the calling thread is the first worker */
    for (; (int)started < threads && started < MOST_THREADS &&
           started * DIRECTORIES_PER_THREAD < job.count; started++) {
        workers[started].job = &job;
        if (pthread_create(&workers[started].thread, NULL, work, &workers[started]))
            break;
    }
    work(&workers[0]);

    int met_unlistable = 0;
    for (worker *each = workers; each < workers + started; each++) {
        if (each != workers)
            pthread_join(each->thread, NULL);
        if (!failure)
            failure = each->failure ? each->failure : ckpt_buffer_add(out, each->out.data, each->out.size);
        met_unlistable |= each->met_unlistable;
        ckpt_buffer_free(&each->stats);
        ckpt_buffer_free(&each->names);
        ckpt_buffer_free(&each->changed);
        ckpt_buffer_free(&each->out);
    }
    free(job.directories);
    if (met_unlistable)
        ckpt_table_drop_unlisted(table);
    return failure;
}
