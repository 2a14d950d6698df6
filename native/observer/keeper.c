/* The keeper and its child, the supervisor. Both hold the listener, and both stay until no process is left
 * under the filter: with no listener, every watched call would fail.
 *
 * The supervisor is the command's parent and adopts its orphans, because under Yama (Ubuntu's default) only an
 * ancestor may read a process's memory. The keeper touches no file of the command's, so nothing can hold it up.
 */
#include "observer.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef SECCOMP_USER_NOTIF_FLAG_CONTINUE
#define SECCOMP_USER_NOTIF_FLAG_CONTINUE 1
#endif
#ifndef SECCOMP_IOCTL_NOTIF_SET_FLAGS
#define SECCOMP_IOCTL_NOTIF_SET_FLAGS SECCOMP_IOW(4, __u64)
#define SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP 1
#endif

/* The deadline is counted in checks rather than by a clock, so that a suspended machine does not pass it. */
#define CHECKS 4

static int events, listener, child_signals;

void tell_front(event news)
{
    /* The front stops when the command does, and must be running to hear that it has ended. */
    if (write(events, &news, sizeof news) > 0 && news.kind == ENDED)
        kill(shared->front, SIGCONT);
}

static void let_go(void)
{
    struct seccomp_notif_resp answer = {.id = shared->held.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
}

static void note_command(const siginfo_t *change)
{
    if (change->si_code == CLD_STOPPED)
        tell_front((event){.kind = STOPPED, .signal = change->si_status});
    else if (change->si_code == CLD_CONTINUED)
        kill(shared->front, SIGCONT);
    else if (change->si_code != CLD_TRAPPED)
        shared->status = change->si_code == CLD_EXITED ? change->si_status << 8 : change->si_status;
}

/* Returns whether any child is left. */
static bool reap(void)
{
    struct signalfd_siginfo signal;
    (void)!read(child_signals, &signal, sizeof signal);
    for (int changes = WEXITED | WSTOPPED | WCONTINUED | WNOHANG | __WALL;;) {
        siginfo_t change = {0};
        /* Look first and reap afterwards, so that the command's status survives our death at any moment. */
        if (waitid(P_ALL, 0, &change, changes | WNOWAIT) < 0)
            return false;
        if (!change.si_pid)
            return true;
        if (change.si_pid == shared->command && shared->status < 0)
            note_command(&change);
        bool has_ended = change.si_code == CLD_EXITED || change.si_code == CLD_KILLED || change.si_code == CLD_DUMPED;
        waitid(P_PID, (id_t)change.si_pid, &change, has_ended ? changes : changes & ~WEXITED);
    }
}

/* Answers calls until no process is left. Only the supervisor looks at them. */
static void serve(bool is_supervisor)
{
    struct pollfd waiting[] = {{listener, POLLIN, 0}, {child_signals, POLLIN, 0}};
    bool has_told = false, has_children = true;
    for (bool must_reap = true; has_children; must_reap = waiting[1].revents) {
        if (must_reap) {
            has_children = reap();
            if (!has_children && is_supervisor && !log_has_failed())
                log_record("end", "%s", "");
            if (shared->status >= 0 && !has_told) {
                tell_front((event){.kind = ENDED});
                has_told = true;
            }
        }
        if (is_supervisor && log_has_failed())
            _exit(1);
        shared->progress++;
        if (!has_children || poll(waiting, COUNT(waiting), is_supervisor ? options.deadline / CHECKS : -1) <= 0)
            continue;
        if (waiting[0].revents & POLLHUP)
            waiting[0].fd = -1;
        if (waiting[0].revents & POLLIN) {
            memset(&shared->held, 0, sizeof shared->held);
            if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &shared->held) < 0)
                continue;
            if (is_supervisor)
                examine_call(&shared->held);
            let_go();
        }
    }
}

/* Leaves the caller's session, directory and descriptors, so that nothing aimed at the command reaches us and
 * nobody waits for us to close a pipe. Returns false if the command could not install the filter. */
static bool detach(const char *name, int channel)
{
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    setsid();
    prctl(PR_SET_NAME, name);
    (void)!chdir("/");
    close_all_but((int[]){channel, events, log_fd, log_directory, -1});
    listener = receive_descriptor(channel);
    child_signals = signalfd(-1, &child, SFD_NONBLOCK);
    return listener >= 0;
}

static _Noreturn void start_command(char **command, int channel)
{
    int fd = install_filter();
    if (fd < 0 || !send_descriptor(channel, fd) || !send_descriptor(channel, fd)) {
        log_unavailable(errno == EBUSY ? "nested" : "refused");
        _exit(1); /* the front runs the command instead: it has not given up setuid programs */
    }
    shared->command = getpid();
    tell_front((event){.kind = STARTED});
    restore_signals();
    run_unobserved(command);
}

/* The command can write to a file that it inherits without making any call that is watched. */
static void examine_inherited(int fd, const void *unused)
{
    place file;
    (void)unused;
    if (!(fcntl(fd, F_GETFD) & FD_CLOEXEC) && (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY &&
        target_resolve(getpid(), fd, "", true, &file) && S_ISREG(file.st.st_mode))
        before_change_in_place(&file);
}

/* Forks a child whose orphans we will adopt. */
static pid_t fork_as_reaper(void)
{
    pid_t child = prctl(PR_SET_CHILD_SUBREAPER, 1) == 0 ? fork() : -1;
    if (child < 0) {
        log_unavailable("refused");
        _exit(1);
    }
    return child;
}

static _Noreturn void supervise(char **command, const int channel[2])
{
    shared->supervisor = getpid();
    log_record("start", "%d %d", shared->keeper, shared->supervisor);
    if (fork_as_reaper() == 0)
        start_command(command, channel[1]);
    for_each_descriptor(examine_inherited, NULL); /* the command's exec is held until we serve */
    if (detach("ckpt-supervisor", channel[0])) {
        /* From Linux 6.6, this hands the CPU straight from the caller to us and back. */
        ioctl(listener, SECCOMP_IOCTL_NOTIF_SET_FLAGS, SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP);
        serve(true);
    } else {
        wait(NULL);
    }
    _exit(0);
}

/* Waits for the supervisor. Returns NULL if it finished its work, or else what became of it. */
static const char *watch(pid_t supervisor)
{
    struct signalfd_siginfo signal;
    unsigned seen = 0;
    for (int stalled = 0, status; stalled <= CHECKS;) {
        if (waitpid(supervisor, &status, WNOHANG) == supervisor)
            return status == 0 ? NULL : "died";
        if (poll(&(struct pollfd){child_signals, POLLIN, 0}, 1, options.deadline / CHECKS) > 0) {
            (void)!read(child_signals, &signal, sizeof signal);
            continue;
        }
        unsigned progress = shared->progress;
        stalled = progress == seen ? stalled + 1 : 0;
        seen = progress;
    }
    kill(supervisor, SIGKILL);
    return "deadline";
}

void keep(char **command, int to_front)
{
    int channel[2];
    events = to_front;
    shared->keeper = getpid();
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, channel) < 0) {
        log_unavailable("refused");
        _exit(1);
    }
    pid_t supervisor = fork_as_reaper();
    if (supervisor == 0)
        supervise(command, channel);
    bool is_observing = detach("ckpt-keeper", channel[0]);
    const char *fate = watch(supervisor);
    if (is_observing && fate) {
        log_record("blind", "%s ", fate);
        close(log_fd); /* if that record did not fit, a log with no writer and no end says the same */
        let_go();
        serve(false);
    }
    _exit(0);
}
