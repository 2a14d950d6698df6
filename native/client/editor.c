/* An editor's hook:
 *   editor      one announcement on stdin, as docs/guides/editors.md defines it
 * The announcement is left in a file, which the next checkpoint reads whoever takes it. A process of our own then
 * asks for that checkpoint, so the editor waits for nothing.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "client.h"
#include "payload.h"

#define MOST_ANNOUNCEMENT (64 << 10)
#define SPACE " \t\r\n"

static int is_object(const char *text)
{
    const char *end = strrchr(text, '}');
    return text[strspn(text, SPACE)] == '{' && end && !end[1 + strspn(end + 1, SPACE)];
}

/* Returns NULL, or what is wrong. `path` and `from` have PATH_MAX bytes; `from` is left empty if there is none. */
static const char *parse(const char *text, char *path, char *from)
{
    char value[PATH_MAX];
    *from = '\0';
    if (!is_object(text))
        return "it is not a JSON object";
    if (!payload_string(text, "editor", 1, value))
        return "'editor' must be the editor's name";
    if (!payload_string(text, "event", 1, value) ||
        (strcmp(value, "saved") != 0 && strcmp(value, "deleted") != 0 && strcmp(value, "renamed") != 0))
        return "'event' must be saved, deleted or renamed";
    if (strcmp(value, "renamed") == 0 && !(payload_string(text, "from", 1, from) && *from == '/'))
        return "'from' must be an absolute path";
    if (!payload_string(text, "path", 1, path) || *path != '/')
        return "'path' must be an absolute path";
    if (payload_string(text, "sha256", 1, value) && (strlen(value) != 64 || strspn(value, "0123456789abcdefABCDEF") != 64))
        return "'sha256' must be 64 hexadecimal digits";
    return NULL;
}

/* Its name puts it in order of time, and it gets that name only when it is whole. Returns 0 and errno on failure. */
static int leave(const workspace *where, const message *announcement)
{
    char directory[PATH_MAX], name[64], temporary[PATH_MAX], final[PATH_MAX];
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    snprintf(name, sizeof name, ".%012lld%09ld-%ld", (long long)time.tv_sec, time.tv_nsec, (long)getpid());
    errno = ENAMETOOLONG;
    if (!join(directory, where->own, "announced") || !join(temporary, directory, name) ||
        !join(final, directory, name + 1))
        return 0;
    mkdir(where->own, 0700);
    mkdir(directory, 0700);
    int fd = open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return 0;
    int is_whole = write(fd, announcement->data, announcement->size) == (ssize_t)announcement->size;
    if (close(fd) == 0 && is_whole && rename(temporary, final) == 0)
        return 1;
    int cause = errno;
    unlink(temporary);
    errno = cause;
    return 0;
}

/* Returns at once. The editor may close our pipes, or exit, while the request is still on its way. */
static void ask_for_checkpoints(const hook *self, const workspaces *found)
{
    if (fork() != 0)
        return;
    int null = open("/dev/null", O_RDWR);
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        dup2(null, fd);
    setsid();
    message fields = {0};
    message_add(&fields, "verb", "editor");
    for (int i = 0; i < found->count; i++)
        request(self, &found->each[i], &fields, NULL);
    _exit(0);
}

int editor_hook(hook *self)
{
    static workspaces found;
    char path[PATH_MAX], from[PATH_MAX];
    message announcement = {0};
    int is_cut = message_read_text(&announcement, STDIN_FILENO, MOST_ANNOUNCEMENT), status = 0;
    const char *fault = is_cut ? "it is over 64 KiB, or holds a NUL" : parse(announcement.data, path, from);
    if (fault) {
        fprintf(stderr, "error: git ckpt cannot read the editor's announcement: %s\n", fault);
        message_free(&announcement);
        return 1;
    }
    find_workspaces(&found, path, 1);
    find_workspaces(&found, from, 1);
    for (int i = 0; i < found.count; i++) {
        if (!leave(&found.each[i], &announcement)) {
            fprintf(stderr, "error: git ckpt cannot record the editor's announcement: %s\n", strerror(errno));
            status = 1;
        }
    }
    self->started = now();
    if (found.count)
        ask_for_checkpoints(self, &found);
    message_free(&announcement);
    return status;
}
