/* The front: the process that the caller started and waits for. It stands in for the command, which is in its
 * process group and has its terminal and descriptors. It passes signals on, and stops and ends as the command does.
 */
#include "observer.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

shared_state *shared;
static sigset_t all_signals, callers_mask;
static struct sigaction callers_sigchld;

void restore_signals(void)
{
    sigaction(SIGCHLD, &callers_sigchld, NULL);
    sigprocmask(SIG_SETMASK, &callers_mask, NULL);
}

void run_unobserved(char **command)
{
    execvp(command[0], command);
    int error = errno;
    fprintf(stderr, "error: cannot run '%s': %s\n", command[0], strerror(error));
    _exit(error == ENOENT ? 127 : 126);
}

void log_unavailable(const char *reason)
{
    log_record("blind", "%s %s", reason, strerror(errno));
}

/* Linux 5.0 to 5.4 accept the filter, but cannot let a held call go on. */
static bool check_kernel(void)
{
    struct utsname system;
    int major, minor;
    if (uname(&system) == 0 && sscanf(system.release, "%d.%d", &major, &minor) == 2 && major * 1000 + minor >= 5005)
        return true;
    log_record("blind", "kernel %s", system.release);
    return false;
}

static bool check_proc(void)
{
    char pid[32] = "";
    if (readlink("/proc/self", pid, sizeof pid - 1) > 0 && atoi(pid) == getpid())
        return true;
    log_record("blind", "refused /proc does not show these processes");
    return false;
}

/* Returns the pipe that events come from, or -1 if the command has not been started. */
static int start_keeper(char **command)
{
    int events[2];
    pid_t keeper = -1;
    event first;
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared != MAP_FAILED && pipe2(events, O_CLOEXEC) == 0) {
        shared->front = getpid();
        shared->status = -1;
        events[0] = above_standard(events[0]);
        keeper = fork();
    }
    if (keeper < 0) {
        log_unavailable("refused");
        return -1;
    }
    if (keeper == 0)
        keep(command, events[1]);
    close(events[1]);
    if (read(events[0], &first, sizeof first) == sizeof first)
        return events[0];
    waitpid(keeper, NULL, 0);
    return -1;
}

/* A signal for the whole process group has reached the command already, and must not be passed on as well. The
 * signal does not say whom it was for, so a second member of the group, the sentinel, is asked whether it got it too.
 * The sentinel also passes on the one signal that the front cannot: SIGKILL. */
static _Noreturn void be_sentinel(int channel)
{
    prctl(PR_SET_NAME, "ckpt-sentinel");
    close_all_but((int[]){channel, -1});
    for (int number; read(channel, &number, sizeof number) == sizeof number;) {
        sigset_t one;
        sigemptyset(&one);
        sigaddset(&one, number);
        bool has_it = sigtimedwait(&one, NULL, &(struct timespec){0}) == number;
        (void)!write(channel, &has_it, sizeof has_it);
    }
    if (shared->status < 0)
        kill(shared->command, SIGKILL);
    _exit(0);
}

static int start_sentinel(pid_t *sentinel)
{
    int channel[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, channel) < 0)
        return -1;
    if ((*sentinel = fork()) == 0)
        be_sentinel(channel[1]);
    close(channel[1]);
    return above_standard(channel[0]);
}

static void pass_on(const struct signalfd_siginfo *signal, int sentinel)
{
    int number = (int)signal->ssi_signo;
    pid_t sender = (pid_t)signal->ssi_pid;
    bool was_for_group = false;
    if (send(sentinel, &number, sizeof number, MSG_NOSIGNAL) > 0)
        (void)!read(sentinel, &was_for_group, sizeof was_for_group);
    bool is_our_own =
        number == SIGCHLD || sender == getpid() || sender == shared->keeper || sender == shared->supervisor;
    if (!is_our_own && shared->status < 0 && !(was_for_group && getpgid(shared->command) == getpgrp()))
        kill(shared->command, number);
}

static void suffer(int number)
{
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, number);
    signal(number, SIG_DFL);
    raise(number);
    sigprocmask(SIG_UNBLOCK, &one, NULL);
    sigprocmask(SIG_BLOCK, &one, NULL);
}

/* The command's state as ps shows it, or 0 if it is gone. */
static char command_state(void)
{
    char path[64], text[256] = "";
    snprintf(path, sizeof path, "/proc/%d/stat", shared->command);
    int fd = open(path, O_RDONLY);
    const char *name_end = fd >= 0 && read(fd, text, sizeof text - 1) > 0 ? strrchr(text, ')') : NULL;
    close(fd);
    return name_end ? name_end[2] : 0;
}

static void explain_setuid(char *program)
{
    for (char *at = program; *at; at++)
        *at = *at >= ' ' && *at <= '~' ? *at : '?';
    fprintf(stderr,
            "warning: '%s' cannot gain privileges while git ckpt observes this command, so it may fail\n"
            "hint: run it without '--observe', or name '%s' in the command line itself\n",
            program, program);
}

static void stand_in(int events, int sentinel)
{
    struct pollfd waiting[] = {{events, POLLIN, 0}, {above_standard(signalfd(-1, &all_signals, 0)), POLLIN, 0}};
    struct signalfd_siginfo signal;
    for (event news = {0}; news.kind != ENDED;) {
        bool is_alone = waiting[0].fd < 0; /* the keeper and the supervisor were both killed */
        if (is_alone && (shared->status >= 0 || strchr("Z", command_state())))
            return;
        if (poll(waiting, COUNT(waiting), is_alone ? 50 : -1) <= 0)
            continue;
        if (waiting[1].revents) {
            if (read(waiting[1].fd, &signal, sizeof signal) == sizeof signal)
                pass_on(&signal, sentinel);
        } else if (read(events, &news, sizeof news) != sizeof news) {
            waiting[0].fd = -1;
        } else if (news.kind == STOPPED && command_state() == 'T') {
            suffer(news.signal);
        } else if (news.kind == SETUID) {
            explain_setuid(news.program);
        }
    }
}

static _Noreturn void end_as(int status)
{
    if (status < 0) {
        fputs("error: git ckpt's observer was killed, so the command's exit status is unknown\n", stderr);
        _exit(OBSERVER_FAILED);
    }
    if (WIFSIGNALED(status)) {
        prctl(PR_SET_DUMPABLE, 0); /* the core that matters is the command's */
        suffer(WTERMSIG(status));
    }
    _exit(WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
}

void run_observed(char **command)
{
    disown(); /* an observer further out must see the command, even though `git ckpt run` started it */
    sigfillset(&all_signals);
    sigprocmask(SIG_SETMASK, &all_signals, &callers_mask);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &callers_sigchld);
    int events = check_kernel() && check_proc() ? start_keeper(command) : -1;
    if (events < 0) {
        restore_signals();
        run_unobserved(command);
    }
    close_all_but((int[]){STDERR_FILENO, events, -1});
    pid_t sentinel = -1;
    stand_in(events, start_sentinel(&sentinel));
    if (sentinel > 0 && kill(sentinel, SIGKILL) == 0)
        waitpid(sentinel, NULL, 0);
    end_as(shared->status);
}
