/* The calls of macOS that Python's standard library lacks. Each wrapper only passes values on. */
#include <errno.h>

#include "internal.h"

#ifdef __APPLE__
#include <copyfile.h>
#include <fcntl.h>
#include <libproc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/clonefile.h>
#include <sys/event.h>
#include <sys/mount.h>
#include <sys/proc.h>
#include <sys/sysctl.h>
#include <unistd.h>

#define SLACK 64 /* room for items that appear between counting a list and reading it */

static int add_text(ckpt_buffer *out, const char *text)
{
    return ckpt_buffer_add(out, text, strlen(text) + 1);
}

/* libproc would refuse to describe another user's process, such as a terminal's `login`. */
int ckpt_darwin_process(int pid, ckpt_process *out)
{
    struct kinfo_proc info;
    size_t size = sizeof info;
    if (sysctl((int[]){CTL_KERN, KERN_PROC, KERN_PROC_PID, pid}, 4, &info, &size, NULL, 0) < 0)
        return errno;
    if (size != sizeof info || info.kp_proc.p_stat == SZOMB)
        return ESRCH;
    *out = (ckpt_process){
        .start = (int64_t)info.kp_proc.p_starttime.tv_sec * 1000000 + info.kp_proc.p_starttime.tv_usec,
        .parent = info.kp_eproc.e_ppid,
        .session = getsid(pid),
        .terminal = info.kp_eproc.e_tdev == (dev_t)-1 ? 0 : info.kp_eproc.e_tdev,
    };
    _Static_assert(sizeof info.kp_proc.p_comm < sizeof out->name, "the name ends in NUL");
    memcpy(out->name, info.kp_proc.p_comm, sizeof info.kp_proc.p_comm);
    return 0;
}

int ckpt_darwin_pids(ckpt_buffer *out)
{
    int size = proc_listpids(PROC_ALL_PIDS, 0, NULL, 0) + SLACK * (int)sizeof(pid_t);
    pid_t *pids = malloc((size_t)size);
    if (!pids)
        return ENOMEM;
    size = proc_listpids(PROC_ALL_PIDS, 0, pids, size);
    int error = size <= 0 ? errno : ckpt_buffer_add(out, pids, (size_t)size);
    free(pids);
    return error;
}

int ckpt_darwin_arguments(int pid, ckpt_buffer *out)
{
    int most;
    size_t size = sizeof most;
    if (sysctl((int[]){CTL_KERN, KERN_ARGMAX}, 2, &most, &size, NULL, 0) < 0)
        return errno;
    char *area = malloc(size = (size_t)most);
    if (!area)
        return ENOMEM;
    int has_failed = sysctl((int[]){CTL_KERN, KERN_PROCARGS2, pid}, 3, area, &size, NULL, 0) < 0;
    int error = has_failed ? errno : ckpt_buffer_add(out, area, size);
    free(area);
    return error;
}

int ckpt_darwin_directory(int pid, ckpt_buffer *out)
{
    struct proc_vnodepathinfo info;
    if (proc_pidinfo(pid, PROC_PIDVNODEPATHINFO, 0, &info, sizeof info) <= 0)
        return errno;
    return add_text(out, info.pvi_cdir.vip_path);
}

int ckpt_darwin_open_files(int pid, int only_writable, ckpt_buffer *out)
{
    int size = proc_pidinfo(pid, PROC_PIDLISTFDS, 0, NULL, 0);
    if (size <= 0)
        return 0;
    size += SLACK * (int)sizeof(struct proc_fdinfo);
    struct proc_fdinfo *fds = malloc((size_t)size);
    if (!fds)
        return ENOMEM;
    int count = proc_pidinfo(pid, PROC_PIDLISTFDS, 0, fds, size) / (int)sizeof *fds, error = 0;
    for (int i = 0; i < count && !error; i++) {
        struct vnode_fdinfowithpath file;
        if (fds[i].proc_fdtype == PROX_FDTYPE_VNODE &&
            proc_pidfdinfo(pid, fds[i].proc_fd, PROC_PIDFDVNODEPATHINFO, &file, sizeof file) > 0 &&
            (!only_writable || file.pfi.fi_openflags & FWRITE))
            error = add_text(out, file.pvip.vip_path);
    }
    free(fds);
    return error;
}

int ckpt_darwin_exit_descriptor(int pid, int *fd)
{
    struct kevent change;
    EV_SET(&change, (uintptr_t)pid, EVFILT_PROC, EV_ADD, NOTE_EXIT, 0, NULL);
    if ((*fd = kqueue()) < 0) /* no child inherits one */
        return errno;
    if (kevent(*fd, &change, 1, NULL, 0, NULL) == 0)
        return 0;
    int error = errno;
    close(*fd);
    return error;
}

int ckpt_darwin_mounts(ckpt_buffer *out)
{
    int count = getfsstat(NULL, 0, MNT_NOWAIT) + SLACK;
    struct statfs *mounts = calloc((size_t)count, sizeof *mounts);
    if (!mounts)
        return ENOMEM;
    count = getfsstat(mounts, count * (int)sizeof *mounts, MNT_NOWAIT);
    int error = count < 0 ? errno : 0;
    for (int i = 0; i < count && !error; i++)
        if (!(error = add_text(out, mounts[i].f_mntonname)))
            error = add_text(out, mounts[i].f_fstypename);
    free(mounts);
    return error;
}

int ckpt_darwin_flush(int fd, int only_barrier)
{
    return fcntl(fd, only_barrier ? F_BARRIERFSYNC : F_FULLFSYNC) < 0 ? errno : 0;
}

int ckpt_darwin_flush_volume(int fd)
{
    int result = fsync_volume_np(fd, SYNC_VOLUME_FULLSYNC | SYNC_VOLUME_WAIT);
    return result < 0 ? errno : result; /* it can return the errno value itself */
}

int ckpt_darwin_clone(int source, const char *target)
{
    return fclonefileat(source, AT_FDCWD, target, CLONE_NOOWNERCOPY) < 0 ? errno : 0;
}

int ckpt_darwin_copy_attributes(int source, int target)
{
    return fcopyfile(source, target, NULL, COPYFILE_ACL | COPYFILE_XATTR) < 0 ? errno : 0;
}
#else
#pragma GCC diagnostic ignored "-Wunused-parameter"
int ckpt_darwin_process(int pid, ckpt_process *out) { return ENOSYS; }
int ckpt_darwin_pids(ckpt_buffer *out) { return ENOSYS; }
int ckpt_darwin_arguments(int pid, ckpt_buffer *out) { return ENOSYS; }
int ckpt_darwin_directory(int pid, ckpt_buffer *out) { return ENOSYS; }
int ckpt_darwin_open_files(int pid, int only_writable, ckpt_buffer *out) { return ENOSYS; }
int ckpt_darwin_exit_descriptor(int pid, int *fd) { return ENOSYS; }
int ckpt_darwin_mounts(ckpt_buffer *out) { return ENOSYS; }
int ckpt_darwin_flush(int fd, int only_barrier) { return ENOSYS; }
int ckpt_darwin_flush_volume(int fd) { return ENOSYS; }
int ckpt_darwin_clone(int source, const char *target) { return ENOSYS; }
int ckpt_darwin_copy_attributes(int source, int target) { return ENOSYS; }
#endif
