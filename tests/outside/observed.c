/* Does what the observer's tests cannot ask of a script: observed WHAT [PATH] */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/io_uring.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static int overwrite(long fd)
{
    return write((int)fd, "new\n", 4) != 4;
}

/* Runs a command as a container might, with seccomp(2) refused. */
static int run_contained(char **command)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, __NR_seccomp, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, steps}) || execv(command[0], command);
}

/* Submits one operation to a ring of the shape that libuv sets up. */
static void submit(unsigned char opcode)
{
    struct io_uring_params ring = {0};
    int fd = (int)syscall(425, 256, &ring), access = PROT_READ | PROT_WRITE;
    if (fd < 0)
        _exit(77);
    char *queue = mmap(NULL, ring.sq_off.array + 256 * sizeof(unsigned), access, MAP_SHARED, fd, IORING_OFF_SQ_RING);
    struct io_uring_sqe *operations = mmap(NULL, 256 * sizeof *operations, access, MAP_SHARED, fd, IORING_OFF_SQES);
    operations[0].opcode = opcode;
    *(unsigned *)(queue + ring.sq_off.tail) = 1;
    syscall(426, fd, 1, 0, 0, NULL, 0);
}

int main(int count, char **words)
{
    const char *what = count > 1 ? words[1] : "";
    uint64_t how[3] = {O_WRONLY | O_TRUNC}, ring[15] = {0};
    if (strcmp(what, "contain") == 0)
        return run_contained(words + 2);
    if (strcmp(what, "openat2") == 0)
        return overwrite(syscall(437, AT_FDCWD, words[2], how, sizeof how));
    if (strcmp(what, "exchange") == 0)
        return syscall(__NR_renameat2, AT_FDCWD, words[2], AT_FDCWD, words[3], 2) != 0;
    if (strcmp(what, "hide") == 0)
        prctl(PR_SET_DUMPABLE, 0);
    if (strcmp(what, "io_uring") == 0)
        syscall(425, 1, ring);
    if (strncmp(what, "ring-", 5) == 0)
        submit(strcmp(what, "ring-epoll") == 0 ? IORING_OP_EPOLL_CTL : IORING_OP_OPENAT);
    if (strcmp(what, "foreign") == 0)
        syscall(0x40000000 | __NR_getpid);
    if (strcmp(what, "chroot") == 0)
        (void)!chroot("/");
    if (strcmp(what, "bad-pointers") == 0) {
        syscall(__NR_openat, AT_FDCWD, 1, O_WRONLY);
        syscall(__NR_openat, AT_FDCWD, NULL, O_WRONLY);
        syscall(__NR_connect, -1, 1, 1000);
        syscall(__NR_sendmmsg, -1, 1, -1, 0);
        syscall(__NR_bind, -1, ring, -1);
    }
    return overwrite(open(words[2], O_WRONLY | O_CREAT | O_TRUNC, 0644));
}
