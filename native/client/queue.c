/* When a repository's worktrees all start their daemons at once, they take turns at the CPUs.
 *
 * A start takes a few tenths of a second of CPU. Side by side, sixteen would all pass their deadlines together. So only
 * as many run as there are CPUs, and a hook's deadline counts from its turn. A turn is a lock on one byte of a file,
 * which lasts no longer than its hook's deadline, and which the kernel frees if the hook dies.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#include "client.h"

#define PAUSE 5000000 /* nanoseconds */

static long count_cpus(void)
{
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        return CPU_COUNT(&allowed);
#endif
    return sysconf(_SC_NPROCESSORS_ONLN);
}

static int has_daemon(void)
{
    int lock = open("daemon.lock", O_RDONLY | O_CLOEXEC);
    int is_held = lock >= 0 && flock(lock, LOCK_SH | LOCK_NB) < 0;
    close(lock);
    return is_held;
}

/* Returns 0 only if others have all the turns. Where there are no locks, everyone has one. */
static int take_turn(int queue, long turns)
{
    for (long turn = 0; turn < turns; turn++) {
        struct flock byte = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = turn, .l_len = 1};
        if (fcntl(queue, F_SETLK, &byte) == 0 || (errno != EAGAIN && errno != EACCES))
            return 1;
    }
    return 0;
}

int await_turn_to_start(const workspace *where, int64_t most, int64_t *waited)
{
    char path[PATH_MAX];
    if (has_daemon() || !join(path, where->common, "ckpt/starting-lock"))
        return -1;
    int queue = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    long turns = count_cpus();
    int64_t began = now();
    while (!take_turn(queue, turns) && now() - began < most)
        nanosleep(&(struct timespec){0, PAUSE}, NULL);
    *waited += now() - began;
    return queue;
}
