/* The daemon's socket, which is found through the file "socket" in the current directory.
 *
 * A socket in the file system would make tools that copy a project fail. So on Linux the file is a regular one, and
 * names a socket in the abstract namespace. Elsewhere, and for a daemon of the first release, it is the socket itself.
 * git_ckpt/platform/sockets.py finds it in the same way.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "client.h"

#define FILE_NAME "socket"
#define TOKEN_SIZE 16

typedef struct {
    struct sockaddr_un name;
    socklen_t size;
} address;

static const address IN_FILE_SYSTEM = {{.sun_family = AF_UNIX, .sun_path = FILE_NAME}, sizeof(struct sockaddr_un)};

/* Closes `fd`, keeps errno, and returns -1. */
static int give_up(int fd)
{
    int error = errno;
    close(fd);
    errno = error;
    return -1;
}

static int connect_to(const address *where)
{
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (fd < 0 || fcntl(fd, F_SETFL, O_NONBLOCK) < 0 ||
        connect(fd, (const struct sockaddr *)&where->name, where->size) < 0)
        return give_up(fd);
    return fd;
}

static int listen_at(const address *where)
{
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (fd < 0 || bind(fd, (const struct sockaddr *)&where->name, where->size) < 0 || listen(fd, 128) < 0)
        return give_up(fd);
    return fd;
}

#ifdef __linux__

/* The file's token is random, so that nobody can take the name first. With the file's inode in the name, a copy of
 * the project never reaches its original's daemon. */
static address abstract_address(const struct stat *file, const char *token)
{
    address where = {.name.sun_family = AF_UNIX};
    int length = snprintf(where.name.sun_path + 1, sizeof where.name.sun_path - 1, "git-ckpt/%.*s/%ju/%ju",
                          TOKEN_SIZE, token, (uintmax_t)file->st_dev, (uintmax_t)file->st_ino);
    where.size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    return where;
}

int listen_here(void)
{
    uint64_t random;
    char token[TOKEN_SIZE + 1];
    struct stat st;
    unlink(FILE_NAME);
    int file = open(FILE_NAME, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0 || fstat(file, &st) < 0 || getentropy(&random, sizeof random) < 0)
        return give_up(file);
    snprintf(token, sizeof token, "%016" PRIx64, random);
    address where = abstract_address(&st, token);
    int listener = listen_at(&where);
    if (listener >= 0 && write(file, token, TOKEN_SIZE) != TOKEN_SIZE)
        listener = give_up(listener);
    close(file);
    return listener;
}

int connect_here(void)
{
    char token[TOKEN_SIZE];
    struct stat st;
    int file = open(FILE_NAME, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return errno == ENXIO ? connect_to(&IN_FILE_SYSTEM) : -1;
    errno = EAGAIN; /* if the token is yet to be written */
    if (read(file, token, TOKEN_SIZE) != TOKEN_SIZE || fstat(file, &st) < 0)
        return give_up(file);
    close(file);
    address where = abstract_address(&st, token);
    int fd = connect_to(&where);
    if (fd < 0)
        return -1;

    /* Anyone can listen on an abstract name. And a daemon that has removed the file takes no more requests. */
    struct ucred peer;
    struct stat again;
    socklen_t size = sizeof peer;
    errno = EAGAIN;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0 || peer.uid != geteuid() ||
        stat(FILE_NAME, &again) < 0 || again.st_ino != st.st_ino)
        return give_up(fd);
    return fd;
}

#else

int listen_here(void)
{
    unlink(FILE_NAME);
    return listen_at(&IN_FILE_SYSTEM);
}

int connect_here(void)
{
    return connect_to(&IN_FILE_SYSTEM);
}

#endif
