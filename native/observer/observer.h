/* The observer: runs a command under a seccomp filter that holds each call which changes a file or connects,
 * until the supervisor has logged it. docs/internals/observer.md describes the processes and the log.
 *
 * Ownership: options live as long as the process. Nothing else is allocated for the caller.
 * Errors: nothing here may stop the command. What cannot be seen becomes a "blind" record in the log.
 */
#ifndef CKPT_OBSERVER_H
#define CKPT_OBSERVER_H

#define _GNU_SOURCE
#include <limits.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/types.h>

#ifndef __NR_openat2 /* the running kernel may be newer than the headers */
#define __NR_openat2 437
#endif

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define OBSERVER_FAILED 125 /* the exit status, as with env and timeout */

/* options.c: what the caller decided. */

typedef enum {
    INSIDE,  /* the workspace: a change is logged */
    SAVE,    /* the old file is saved first */
    PRIVATE, /* the old file is described, and its content left alone */
    SKIP,    /* left out */
} zone;

typedef struct {
    const char *log;  /* the directory to make for this run */
    const char *logs; /* for an agent's shell line: where to make that directory */
    long long budget; /* bytes that may be saved between two marks */
    int deadline;     /* milliseconds for which the supervisor may make no progress */
} settings;

extern settings options;

/* Returns the words after "--" (none, if there is no "--"), or NULL for a bad option. Keeps the words. */
char **parse_options(char **words);
/* Takes the options from a file that Python wrote. */
bool load_options(const char *path);
zone zone_of(const char *path);
bool is_our_program(const struct stat *program);

/* log.c */

extern int log_fd, log_directory;

bool log_create(const char *directory);
/* Appends "KIND TIME DETAILS" and a NUL. */
void log_record(const char *kind, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Whether a record was lost. The log must not be ended as complete then. */
bool log_has_failed(void);
/* How many times a reader's marks have been noticed. */
unsigned log_marks(void);
/* True the first time that a kind and a key are given since the last mark. */
bool log_is_news(const char *kind, const char *key);
void log_blind(const char *reason, pid_t thread);

/* target.c: the memory and the paths of a thread whose call is held. */

typedef struct {
    char path[PATH_MAX]; /* absolute, with no symlink before its last name */
    bool exists;
    struct stat st;
} place;

bool target_read(pid_t thread, uint64_t address, void *out, size_t size);
bool target_read_path(pid_t thread, uint64_t address, char out[PATH_MAX]);
/* Looks a path up as the thread would; an empty one means `directory` itself. False if it leads nowhere. */
bool target_resolve(pid_t thread, int directory, const char *path, bool follow, place *out);

/* files.c: logs and saves what a call is about to change. */

/* The file's own content or metadata will change, under all its names. */
void before_change_in_place(const place *file);
/* The name will be made, removed or given to another file. */
void before_change_of_name(const place *name);
void before_rename(const place *from, const place *to, bool is_exchange);
void before_link(const place *existing);

/* network.c */

void before_contact(pid_t thread, uint64_t address, uint64_t size);
void before_messages(pid_t thread, uint64_t headers, unsigned count);

/* rings.c: io_uring. */

void before_ring_setup(pid_t thread, unsigned entries, uint64_t parameters);
void before_ring_submission(pid_t thread, int ring, unsigned count);

/* calls.c */

/* With this as its sixth argument, sendmsg is not held: the listener has to be sent before anyone listens. */
#define UNWATCHED 0x636b7074u

/* Returns the listener, or -1 with errno set. */
int install_filter(void);
void examine_call(const struct seccomp_notif *call);
/* Makes this process and its children count as the command's again, if they counted as ours. */
void disown(void);

/* keeper.c and front.c: the processes. */

/* Memory that the front, the keeper and the supervisor share. */
typedef struct {
    _Atomic pid_t front, keeper, supervisor, command;
    atomic_uint progress;
    atomic_int status;         /* the command's wait status, or -1 */
    struct seccomp_notif held; /* the kernel writes it here, so the keeper knows what a dead supervisor held */
} shared_state;

extern shared_state *shared;

/* What the front is told. */
typedef struct {
    enum { STARTED, STOPPED, ENDED, SETUID } kind;
    int signal;
    char program[256];
} event;

/* Becomes the keeper, which starts the supervisor, which starts the command. */
_Noreturn void keep(char **command, int events);
void tell_front(event news);

/* Runs the command under the observer, or failing that without, and ends as it ends. The log must exist. */
_Noreturn void run_observed(char **command);
_Noreturn void run_unobserved(char **command);
/* Gives this process the signal mask and dispositions that the observer was started with. */
void restore_signals(void);
/* Logs why there will be no observer, with errno. */
void log_unavailable(const char *reason);

/* descriptors.c */

/* Moves a descriptor of ours out of 0 to 2, which are free if the caller closed them. */
int above_standard(int fd);
void for_each_descriptor(void (*visit)(int fd, const void *context), const void *context);
/* `kept` ends with -1. */
void close_all_but(const int *kept);
bool send_descriptor(int channel, int fd);
int receive_descriptor(int channel);

/* shell_line.c */

_Noreturn void run_shell_line(char *line);

#endif
