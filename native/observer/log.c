/* The log. Each record is one append, made before the call that it describes goes on. */
#include "observer.h"

#include <fcntl.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

static const char HEADER[] = "git-ckpt-observer-log 1";

int log_fd = -1, log_directory = -1;
static off_t known_size; /* a log that is longer than this has been marked */
static bool has_failed;
static void *logged; /* a search tree of what need not be repeated until the next mark */

bool log_create(const char *directory)
{
    mkdir(directory, 0700);
    log_directory = above_standard(open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (log_directory < 0)
        return false;
    log_fd = above_standard(openat(log_directory, "log", O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0600));
    known_size = sizeof HEADER;
    /* Nobody waits for this lock. It tells a reader that the log still has a writer. */
    return log_fd >= 0 && flock(log_fd, LOCK_EX | LOCK_NB) == 0 && write(log_fd, HEADER, sizeof HEADER) == known_size;
}

void log_record(const char *kind, const char *format, ...)
{
    char head[64], *details;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int head_size = snprintf(head, sizeof head, "%s %lld%09ld ", kind, (long long)now.tv_sec, now.tv_nsec);
    va_list values;
    va_start(values, format);
    int size = vasprintf(&details, format, values);
    va_end(values);
    if (size < 0) {
        has_failed = true;
        return;
    }
    struct iovec parts[] = {{head, (size_t)head_size}, {details, (size_t)size + 1}};
    has_failed |= writev(log_fd, parts, COUNT(parts)) != head_size + size + 1;
    known_size += head_size + size + 1;
    free(details);
}

bool log_has_failed(void)
{
    return has_failed;
}

unsigned log_marks(void)
{
    static unsigned marks;
    struct stat st;
    if (fstat(log_fd, &st) == 0 && st.st_size != known_size) {
        known_size = st.st_size;
        tdestroy(logged, free);
        logged = NULL;
        marks++;
    }
    return marks;
}

static int compare(const void *one, const void *other)
{
    return strcmp(one, other);
}

bool log_is_news(const char *kind, const char *key)
{
    char *both;
    log_marks();
    if (asprintf(&both, "%s %s", kind, key) < 0)
        return true;
    char **found = tsearch(both, &logged, compare);
    bool is_news = !found || *found == both;
    if (!found || !is_news)
        free(both);
    return is_news;
}

void log_blind(const char *reason, pid_t thread)
{
    char path[64], name[32] = "";
    snprintf(path, sizeof path, "/proc/%d/comm", thread);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        if (read(fd, name, sizeof name - 1) > 0)
            name[strcspn(name, "\n")] = '\0';
        close(fd);
    }
    if (log_is_news(reason, name))
        log_record("blind", "%s %s", reason, name);
}
