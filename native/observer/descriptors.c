/* Keeps our descriptors apart from the command's, and passes the listener between processes. */
#include "observer.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int above_standard(int fd)
{
    if (fd < 0 || fd > STDERR_FILENO)
        return fd;
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(fd);
    return moved;
}

void for_each_descriptor(void (*visit)(int fd, const void *context), const void *context)
{
    DIR *listing = opendir("/proc/self/fd");
    if (!listing)
        return;
    for (struct dirent *entry; (entry = readdir(listing));)
        if (entry->d_name[0] != '.' && atoi(entry->d_name) != dirfd(listing))
            visit(atoi(entry->d_name), context);
    closedir(listing);
}

static void close_unless_kept(int fd, const void *context)
{
    for (const int *kept = context; *kept >= 0; kept++)
        if (*kept == fd)
            return;
    close(fd);
}

void close_all_but(const int *kept)
{
    for_each_descriptor(close_unless_kept, kept);
}

typedef struct {
    struct msghdr header;
    struct iovec data;
    char byte;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
} parcel;

static void prepare(parcel *self)
{
    *self = (parcel){.data = {&self->byte, 1}};
    self->header = (struct msghdr){
        .msg_iov = &self->data, .msg_iovlen = 1, .msg_control = self->control, .msg_controllen = sizeof self->control};
}

bool send_descriptor(int channel, int fd)
{
    parcel out;
    prepare(&out);
    struct cmsghdr *rights = CMSG_FIRSTHDR(&out.header);
    *rights = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &fd, sizeof fd);
    return syscall(__NR_sendmsg, channel, &out.header, MSG_NOSIGNAL, 0, 0, UNWATCHED) == 1;
}

int receive_descriptor(int channel)
{
    parcel in;
    int fd = -1;
    prepare(&in);
    if (recvmsg(channel, &in.header, MSG_CMSG_CLOEXEC) == 1 && CMSG_FIRSTHDR(&in.header))
        memcpy(&fd, CMSG_DATA(CMSG_FIRSTHDR(&in.header)), sizeof fd);
    return fd;
}
