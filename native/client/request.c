/* Reaches a workspace's daemon, starting or replacing it as need be. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "client.h"

#define MAGIC "CKH1"
#define DEFAULT_DEADLINE 2000
#define SOCKET_FD 3
#define LOCK_FD 4
#define NO_DAEMON (-1) /* there can be none here */
#define TIMED_OUT (-2)
#define BRIEFLY 50 /* milliseconds; a shell that waits for its relay may be deaf to Ctrl-C */
#define LONGEST_QUEUE 5 /* deadlines */
#define IDENTITY_SIZE (3 * PATH_MAX)
#define MOST_REFUSALS 25 /* a daemon that lives and goes on refusing is in another network namespace */

const char *const TOO_SLOW = "the deadline passed";
static const char *const DIED = "the daemon did not answer";

static int64_t queued; /* milliseconds that this hook has waited for its turn to start daemons */

int64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

int uses_daemon(void)
{
    const char *choice = getenv("GIT_CKPT_DAEMON");
    return !choice || strcmp(choice, "0") != 0;
}

void keep_descriptors(int *wanted, int count)
{
    for (int i = 0; i < count; i++)
        wanted[i] = fcntl(wanted[i], F_DUPFD, count);
    for (int i = 0; i < count; i++)
        dup2(wanted[i], i);
    for (int fd = count; fd < 1024; fd++) /* a pipe held open here would hang whoever reads the hook */
        close(fd);
}

static const char *transfer(int fd, char *data, size_t size, short direction, int64_t deadline)
{
    while (size) {
        ssize_t moved = direction == POLLOUT ? send(fd, data, size, MSG_DONTWAIT) : recv(fd, data, size, MSG_DONTWAIT);
        if (moved > 0) {
            data += moved;
            size -= (size_t)moved;
        } else if (moved == 0 || (errno != EAGAIN && errno != EINTR)) {
            return DIED;
        } else {
            int64_t left = deadline - now();
            if (left <= 0 || poll(&(struct pollfd){fd, direction, 0}, 1, (int)left) == 0)
                return TOO_SLOW;
        }
    }
    return NULL;
}

static const char *exchange(int fd, const message *fields, const message *more, message *reply, int64_t deadline)
{
    uint32_t size = (uint32_t)(fields->size + more->size);
    char head[8] = MAGIC;
    memcpy(head + 4, &size, sizeof size);
    message whole = {0}; /* sent in one piece, it wakes the daemon only once */
    message_add_bytes(&whole, head, sizeof head);
    message_add_bytes(&whole, fields->data, fields->size);
    if (more->size)
        message_add_bytes(&whole, more->data, more->size);
    const char *failure = transfer(fd, whole.data, whole.size, POLLOUT, deadline);
    message_free(&whole);
    if (failure || !reply || (failure = transfer(fd, head, sizeof head, POLLIN, deadline)))
        return failure;
    memcpy(&size, head + 4, sizeof size);
    message_free(reply);
    if (memcmp(head, MAGIC, 4) != 0 || size > MOST_MESSAGE || !(reply->data = calloc(1, size + 1)))
        return DIED;
    failure = transfer(fd, reply->data, size, POLLIN, deadline);
    reply->size = failure ? 0 : size;
    return failure;
}

/* Starts Python, detached, with its socket as descriptor 3 and the daemon's lock, if any, as 4. */
static void spawn(const hook *self, const workspace *where, const char *mode, int socket_fd, int lock)
{
    pid_t child = fork();
    if (child != 0) {
        while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR)
            continue;
        return;
    }
    if (setsid() < 0 || fork() != 0)
        _exit(0);
    int null = open("/dev/null", O_RDWR), log = open("daemon.log", O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW, 0600);
    int wanted[] = {null, null, log < 0 ? null : log, socket_fd, lock < 0 ? null : lock};
    keep_descriptors(wanted, LOCK_FD + 1);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    /* Neither the directory nor the project's PYTHONPATH may lend it modules. */
    if (chdir("/") == 0)
        execl(self->python, self->python, "-E", "-m", "git_ckpt.daemon", mode, where->root, (char *)NULL);
    _exit(1);
}

/* The socket is made here, so a request can queue on it while Python starts. Returns 0 if it cannot be. */
static int start(const hook *self, const workspace *where, int lock, const char *identity)
{
    int listener = listen_here();
    int is_ready = listener >= 0 && ftruncate(lock, 0) == 0 &&
                   pwrite(lock, identity, strlen(identity), 0) == (ssize_t)strlen(identity);
    if (is_ready)
        spawn(self, where, "serve", listener, lock);
    close(listener);
    return is_ready;
}

/* A living daemon holds the lock, whose content says which installation and workspace it serves.
 * git_ckpt/ipc/control.py reads the same content. */
static void find_identity(const hook *self, const workspace *where, char *identity)
{
    struct stat st = {0};
    stat(self->client, &st);
    snprintf(identity, IDENTITY_SIZE, "%llu %lld %.4096s %s", (unsigned long long)st.st_ino, (long long)st.st_mtime,
             self->python, where->root);
}

static int has_identity(int lock, const char *identity)
{
    char found[IDENTITY_SIZE];
    size_t size = strlen(identity);
    return pread(lock, found, sizeof found, 0) == (ssize_t)size && memcmp(found, identity, size) == 0;
}

/* Returns a connection, NO_DAEMON or TIMED_OUT.
 * A daemon that is not ours is asked to stop, and ours is started in its place. */
static int connect_to_daemon(const hook *self, const workspace *where, int64_t deadline)
{
    char identity[IDENTITY_SIZE];
    find_identity(self, where, identity);
    int asked_to_stop = 0, started = 0, refused = 0;
    for (; started < 2 && refused < MOST_REFUSALS; nanosleep(&(struct timespec){0, 2000000}, NULL)) {
        int lock = open("daemon.lock", O_RDWR | O_CREAT | O_NOFOLLOW, 0600);
        if (lock < 0)
            return NO_DAEMON;
        int is_free = flock(lock, LOCK_EX | LOCK_NB) == 0;
        int has_daemon = is_free ? start(self, where, lock, identity) : errno == EWOULDBLOCK;
        if (!has_daemon) {
            close(lock);
            return NO_DAEMON;
        }
        started += is_free;
        int fd = connect_here();
        refused = fd < 0 && errno == ECONNREFUSED ? refused + 1 : 0;
        errno = 0;
        int is_ours = has_identity(lock, identity), is_unreadable = errno == EACCES;
        close(lock);
        if (is_unreadable) { /* on SMB, a lock keeps others from reading the file */
            close(fd);
            return NO_DAEMON;
        }
        if (fd >= 0 && is_ours)
            return fd;
        if (fd >= 0 && !asked_to_stop++) {
            message stop = {0};
            message_add(&stop, "verb", "stop");
            exchange(fd, &stop, &(message){0}, NULL, deadline);
            message_free(&stop);
        }
        close(fd);
        if (now() >= deadline)
            return TIMED_OUT;
    }
    return NO_DAEMON;
}

static int64_t allowed_time(const workspace *where)
{
    return workspace_setting(where, "deadline", DEFAULT_DEADLINE);
}

static void add_circumstances(message *more, const hook *self, const workspace *where, int64_t deadline)
{
    message_add_number(more, "started", self->started);
    message_add_number(more, "deadline", deadline);
    message_add_number(more, "visited", where->is_visited);
}

static const char *attempt(const hook *self, const workspace *where, const message *fields, message *reply,
                           int with_environment)
{
    int64_t deadline = self->started + queued + allowed_time(where);
    int fd = uses_daemon() ? connect_to_daemon(self, where, deadline) : NO_DAEMON;
    message more = {0}, unwanted = {0};
    if (fd == TIMED_OUT)
        return TOO_SLOW;
    if (fd == NO_DAEMON) { /* a process of its own serves this one request */
        int pair[2];
        if (socketpair(AF_UNIX, SOCK_STREAM, 0, pair) < 0)
            return DIED;
        spawn(self, where, "once", pair[1], -1);
        close(pair[1]);
        fd = pair[0];
        reply = reply ? reply : &unwanted; /* only waiting keeps such requests in order */
        with_environment = 1;              /* being asked for it would cost a second process */
    }
    if (with_environment)
        message_add_environment(&more);
    add_circumstances(&more, self, where, deadline);
    const char *failure = exchange(fd, fields, &more, reply, deadline);
    close(fd);
    message_free(&more);
    message_free(&unwanted);
    return failure;
}

const char *request(const hook *self, const workspace *where, const message *fields, message *reply)
{
    /* A socket's address is short, so it is given relative to its directory. */
    if (!enter_side(where))
        return "the store cannot be reached";
    int turn = reply && uses_daemon() ? await_turn_to_start(where, LONGEST_QUEUE * allowed_time(where), &queued) : -1;
    const char *failure = attempt(self, where, fields, reply, 0);
    if (failure == DIED) /* it may have been on its way out */
        failure = attempt(self, where, fields, reply, 0);
    if (!failure && reply && *message_get(reply, "send_environment")) /* a database is to be captured */
        failure = attempt(self, where, fields, reply, 1);
    close(turn);
    return !failure && reply && *message_get(reply, "error") ? message_get(reply, "error") : failure;
}

int request_briefly(const hook *self, const workspace *where, const message *fields, message *reply)
{
    char identity[IDENTITY_SIZE];
    find_identity(self, where, identity);
    int lock = chdir(where->side) == 0 ? open("daemon.lock", O_RDONLY) : -1;
    int fd = lock >= 0 && has_identity(lock, identity) ? connect_here() : -1;
    close(lock);
    if (fd < 0)
        return 0;
    int64_t allowed = allowed_time(where);
    message more = {0};
    add_circumstances(&more, self, where, self->started + allowed);
    const char *failure = exchange(fd, fields, &more, reply, self->started + (allowed < BRIEFLY ? allowed : BRIEFLY));
    close(fd);
    message_free(&more);
    return !failure;
}
