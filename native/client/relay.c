/* A shell's relay, which spares its hooks the start of a process:
 *   relay --session PID      prints the relay's pid, or nothing if there can be none here
 * It stays for as long as the shell does. The shell's builtins reach it by opening /proc/RELAY/fd/N for each call,
 * so the shell holds no descriptor and there is no file to clean up.
 *
 * It handles only the plain case, and has the shell run the client for any other. docs/internals/daemon.md has more.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client.h"

#ifdef __linux__
#include <sys/syscall.h>
#endif

#if defined(SYS_pidfd_open) && defined(SYS_memfd_create)

/* The hooks know the first three by number. bash reads its own history back from SCRATCH, a file in memory. */
enum { CALLS = 3, REPLIES, SCRATCH, CALLS_WRITER, SHELL, DESCRIPTORS };

#define IDLE (30 * 60 * 1000) /* milliseconds. After `exec` or an upgrade, the shell lives on and never calls again. */

static const char *variable(const char *name)
{
    return getenv(name) ? getenv(name) : "";
}

/* Whether the call is our shell's, and the variables that the client goes by are still as we have them. */
static int is_same_context(const message *call, const char *session)
{
    char ours[4 * PATH_MAX];
    snprintf(ours, sizeof ours, "%s:%s:%s:%s:%s", session, variable("HOME"), variable("XDG_CONFIG_HOME"),
             variable("XDG_STATE_HOME"), variable("GIT_CKPT_DAEMON"));
    return strcmp(ours, message_get(call, "context")) == 0;
}

/* The reply is "CALL done", or else "CALL STARTED", which the shell passes on to the client. */
static void answer(hook *self, const message *call, const char *session)
{
    char directory[64];
    snprintf(directory, sizeof directory, "/proc/%s/cwd", session);
    self->started = now();
    if (is_same_context(call, session) && chdir(directory) == 0 && relay_shell_hook(self, call, session))
        dprintf(REPLIES, "%s done\n", message_get(call, "call"));
    else
        dprintf(REPLIES, "%s %lld\n", message_get(call, "call"), (long long)self->started);
    if (chdir("/") < 0) /* or we would keep a file system busy */
        _exit(0);
}

/* A call is a message whose first field is "verb" and whose last is "line". One that Ctrl-C cut short is dropped. */
static void serve(hook *self, const char *session)
{
    static char chunk[65536];
    message call = {0};
    size_t last_field = 0;
    struct pollfd sources[] = {{CALLS, POLLIN, 0}, {SHELL, POLLIN, 0}};
    while (poll(sources, 2, IDLE) > 0 && !sources[1].revents) {
        ssize_t size = read(CALLS, chunk, sizeof chunk);
        for (char *at = chunk, *end; at < chunk + size; at = end + 1) {
            end = memchr(at, '\0', (size_t)(chunk + size - at));
            message_add_bytes(&call, at, (size_t)((end ? end + 1 : chunk + size) - at));
            if (!end)
                break;
            const char *field = call.data + last_field;
            if (strncmp(field, "verb=", 5) == 0) {
                call.size -= last_field;
                memmove(call.data, field, call.size);
            } else if (strncmp(field, "line=", 5) == 0) {
                answer(self, &call, session);
                call.size = 0;
            }
            last_field = call.size;
        }
    }
    message_free(&call);
}

/* Whether /proc is that of our own pid namespace. */
static int has_proc(void)
{
    char pid[24] = "";
    return readlink("/proc/self", pid, sizeof pid - 1) > 0 && atoi(pid) == getpid();
}

int start_relay(hook *self, const char *session)
{
    int calls[2], replies[2];
    int shell = (int)syscall(SYS_pidfd_open, atoi(session), 0), null = open("/dev/null", O_RDWR);
    int scratch = (int)syscall(SYS_memfd_create, "git-ckpt", 0);
    if (!uses_daemon() || !has_proc() || shell < 0 || null < 0 || scratch < 0 || pipe(calls) < 0 || pipe(replies) < 0)
        return 0;

    /* REPLIES has no reader here. So a reply that nobody waits for is dropped, and our death ends the shell's wait. */
    int wanted[] = {null, STDOUT_FILENO, null, calls[0], replies[1], scratch, calls[1], shell};
    keep_descriptors(wanted, DESCRIPTORS);
    pid_t relay = fork();
    if (relay > 0)
        printf("%d\n", relay);
    else if (relay == 0 && setsid() >= 0 && chdir("/") == 0 && dup2(STDIN_FILENO, STDOUT_FILENO) >= 0)
        serve(self, session);
    return 0;
}

#else

int start_relay(hook *self, const char *session)
{
    (void)self, (void)session;
    return 0;
}

#endif
