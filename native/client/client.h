/* The hook client: what shells and agents run around each command, because Python starts too slowly.
 * It finds the workspaces that a command concerns, hands each one's daemon a request, and keeps the
 * deadline. docs/internals/daemon.md describes the messages and the files that both sides use.
 *
 * Ownership: only a shell's relay lives long. A message is released with message_free; nothing else is allocated
 * for the caller. Errors: a hook never stops a command by failing, so trouble becomes a recorded miss.
 */
#ifndef CKPT_CLIENT_H
#define CKPT_CLIENT_H

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

#define MOST_WORKSPACES 4
#define MOST_MESSAGE (16 << 20)

/* Fields, each "key=value" and a NUL. A value cannot hold a NUL. */
typedef struct {
    char *data;
    size_t size;
} message;

void message_add(message *self, const char *key, const char *value);
void message_add_bytes(message *self, const char *bytes, size_t size);
void message_add_number(message *self, const char *key, long long value);
/* Adds "environment=1", and "env.NAME=value" for each of our variables. */
void message_add_environment(message *self);
/* A field's value, or "". */
const char *message_get(const message *self, const char *key);
/* Replaces the message with up to `most` bytes from a descriptor, and a NUL. The rest is read and dropped.
 * Returns 1 if the resulting string is not all that there was: some was dropped, or it holds a NUL. */
int message_read_text(message *self, int fd, size_t most);
void message_free(message *self);

typedef struct {
    char root[PATH_MAX];
    char own[PATH_MAX];     /* its "ckpt" directory */
    char side[PATH_MAX];    /* where this side keeps its daemon's files; usually the same */
    char common[PATH_MAX];  /* the git directory that its repository's worktrees share */
    char enabler[PATH_MAX]; /* the file that turns hooks on for it */
    int is_visited;         /* the command did not begin in it, and only names it */
    int is_unclaimed;       /* no side has started a daemon for it yet */
} workspace;

typedef struct {
    workspace each[MOST_WORKSPACES];
    int count;
    char lost_root[PATH_MAX]; /* the first place that the search passed where a repository with a spare is gone */
    char lost_spare[17];      /* that spare's id */
} workspaces;

/* Adds the enabled workspaces that hold an absolute path, innermost first. The path need not exist. */
void find_workspaces(workspaces *found, const char *path, int is_visited);
/* Adds the workspaces that a shell line's words point into. */
void find_named(workspaces *found, const char *line, const char *directory);
/* Says that a repository is gone and how to recover it, if the search found that and nobody has said so yet. */
void mention_loss(const workspaces *found);
/* A number in the file where the daemon leaves the settings that we need. */
long workspace_setting(const workspace *self, const char *key, long otherwise);
/* Writes "a/b" to `out`, which has PATH_MAX bytes. Returns 0 if it does not fit. */
int join(char *out, const char *a, const char *b);
/* Reads a small file into PATH_MAX bytes, less its last line ending. Returns 0 if it cannot. */
int read_text(const char *directory, const char *name, char *out);

/* Whether it is the name that git_ckpt/platform/sides.py gives this host. */
int is_our_host(const char *name);
/* Fills in `side` and `is_unclaimed`, from `own`. Returns 0 if the path does not fit. */
int find_side(workspace *self);
/* Changes to the directory `side`, making it if need be. Returns 0 if it cannot. */
int enter_side(const workspace *where);

typedef struct {
    const char *client; /* this program's path */
    const char *python;
    int64_t started; /* in milliseconds of the monotonic clock; the deadline counts from here */
} hook;

int64_t now(void);
/* Returns 0 if GIT_CKPT_DAEMON says that there is to be none. */
int uses_daemon(void);
/* Gives each of the `wanted` descriptors its index as its number, and closes all others. It overwrites `wanted`. */
void keep_descriptors(int *wanted, int count);

/* The daemon's socket, by way of a file in the current directory. Each returns a descriptor, or -1 with errno set. */
int listen_here(void);
int connect_here(void);

/* If no daemon has the lock in the current directory, waits up to `most` milliseconds for a turn to start one, and adds
 * that time to `waited`. Returns a descriptor whose closing ends the turn, or -1. */
int await_turn_to_start(const workspace *where, int64_t most, int64_t *waited);

/* The failure of a request that may yet be served. */
extern const char *const TOO_SLOW;

/* Sends a request, starting the daemon if need be. With no `reply`, it does not wait for one.
 * Returns NULL, or in words why the request was not served. */
const char *request(const hook *self, const workspace *where, const message *fields, message *reply);

/* As `request`, but only to a daemon that is running and answers at once. Returns 0 if it was not served. */
int request_briefly(const hook *self, const workspace *where, const message *fields, message *reply);

/* Records the outcome of a request. Returns 1 for the first failure since a success: time to warn. */
int note_outcome(const workspace *where, const char *failure);

/* The commands. `arguments` begins with the command's name and ends with NULL. Each returns the exit status. */
int shell_hook(hook *self, char **arguments);
int agent_hook(hook *self, char **arguments);
int editor_hook(hook *self);
int start_relay(hook *self, const char *session);

/* A shell's hook, as its relay runs it from the shell's directory. Returns 0 if the shell has to run the client. */
int relay_shell_hook(const hook *self, const message *call, const char *session);

#endif
