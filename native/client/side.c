/* A host, its containers and other machines can share a workspace, but not a daemon: each side has other pids and paths.
 *
 * The first side to start a daemon writes its key into the file "side", and keeps the daemon's files beside that.
 * Any other keeps them in "sides/KEY". git_ckpt/ipc/sides.py finds them in the same way.
 */
#define _GNU_SOURCE
#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "client.h"

static const char *host_name(void)
{
#ifdef __APPLE__ /* a Mac takes a new name from each network that it joins */
    return "macOS";
#else
    static struct utsname system;
    if (uname(&system) < 0)
        return "";
    for (char *at = system.nodename; *at; at++)
        if (!isalnum((unsigned char)*at) && *at != '.' && *at != '-')
            *at = '_';
    return system.nodename;
#endif
}

int is_our_host(const char *name)
{
    return strcmp(name, host_name()) == 0;
}

/* As git_ckpt/platform/sides.py makes it. */
static const char *our_key(void)
{
    static char key[sizeof(struct utsname) + 64];
    struct stat pids = {0};
    stat("/proc/self/ns/pid", &pids);
    snprintf(key, sizeof key, "%s-%ju-%ju", host_name(), (uintmax_t)pids.st_ino, (uintmax_t)geteuid());
    return key;
}

int find_side(workspace *self)
{
    char first[PATH_MAX];
    const char *key = our_key();
    self->is_unclaimed = !read_text(self->own, "side", first);
    if (self->is_unclaimed || strcmp(first, key) == 0)
        return strcpy(self->side, self->own) != NULL;
    return join(self->side, self->own, "sides") && join(self->side, self->side, key);
}

/* A file that is empty has not been claimed, so a full disk or a crash here does no harm. */
static void claim(const char *own)
{
    char path[PATH_MAX];
    const char *key = our_key();
    int fd = join(path, own, "side") ? open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600) : -1;
    if (fd >= 0 && lseek(fd, 0, SEEK_END) == 0 && write(fd, key, strlen(key)) < 0)
        unlink(path);
    close(fd);
}

int enter_side(const workspace *where)
{
    char sides[PATH_MAX];
    if (where->is_unclaimed) {
        mkdir(where->own, 0700);
        claim(where->own);
    }
    if (chdir(where->side) == 0)
        return 1;
    mkdir(where->own, 0700);
    if (strcmp(where->side, where->own) != 0 && join(sides, where->own, "sides") &&
        (mkdir(sides, 0700) == 0 || access(sides, F_OK) == 0))
        mkdir(where->side, 0700);
    return chdir(where->side) == 0;
}
