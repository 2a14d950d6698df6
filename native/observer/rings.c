/* Operations that go through io_uring make no system call of their own, so a ring is a blind spot.
 *
 * There is one exception, or no recent Node.js could be observed in full: libuv sets up a ring only to batch its
 * epoll_ctl calls. A ring of that shape is let off for as long as the kernel shows that nothing else is submitted.
 */
#include "observer.h"

#include <stdio.h>
#include <string.h>

#define LIBUV_ENTRIES 256
#define SETUP_NO_SQARRAY (1u << 16) /* the only flag that libuv gives that ring */

static bool is_blind; /* it holds to the end of the log, so nothing more need be looked at */

static void go_blind(pid_t thread)
{
    log_blind("io_uring", thread);
    is_blind = true;
}

void before_ring_setup(pid_t thread, unsigned entries, uint64_t parameters)
{
    struct { uint32_t submission_entries, completion_entries, flags; } asked;
    if (entries != LIBUV_ENTRIES || !target_read(thread, parameters, &asked, sizeof asked) ||
        (asked.flags & ~SETUP_NO_SQARRAY))
        go_blind(thread);
}

/* How many of a ring's waiting operations are epoll_ctl, or -1 if any other is among them. */
static long count_epoll_operations(pid_t thread, int ring)
{
    char path[64], line[1024];
    snprintf(path, sizeof path, "/proc/%d/fdinfo/%d", thread, ring);
    FILE *file = fopen(path, "re");
    if (!file)
        return -1;
    long count = 0;
    while (count >= 0 && fgets(line, sizeof line, file))
        if (strstr(line, " opcode:"))
            count = strstr(line, " opcode:EPOLL,") || strstr(line, " opcode:29,") ? count + 1 : -1;
    fclose(file);
    return count;
}

void before_ring_submission(pid_t thread, int ring, unsigned count)
{
    if (!is_blind && count_epoll_operations(thread, ring) < (long)count)
        go_blind(thread);
}
