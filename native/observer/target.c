/* Reads a held thread's memory, and looks paths up as that thread would. */
#include "observer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define RESOLVE_NO_SYMLINKS 0x04
#define SMALLEST_PAGE 4096
#define MOST_SYMLINKS 40 /* the kernel's limit */

bool target_read(pid_t thread, uint64_t address, void *out, size_t size)
{
    struct iovec ours = {out, size}, theirs = {(void *)(uintptr_t)address, size};
    ssize_t copied = process_vm_readv(thread, &ours, 1, &theirs, 1, 0);
    if (copied < 0 && errno != EFAULT && errno != ESRCH) /* with those two, the call will do nothing */
        log_blind("unreadable", thread);
    return copied == (ssize_t)size;
}

bool target_read_path(pid_t thread, uint64_t address, char out[PATH_MAX])
{
    for (size_t done = 0, size; done < PATH_MAX; done += size) {
        size = SMALLEST_PAGE - (address + done) % SMALLEST_PAGE; /* the next page may not be mapped */
        if (size > PATH_MAX - done)
            size = PATH_MAX - done;
        if (!target_read(thread, address + done, out + done, size))
            return false;
        if (memchr(out + done, '\0', size))
            return true;
    }
    return false;
}

static bool too_long(pid_t thread)
{
    log_blind("path", thread);
    return false;
}

/* The links in /proc can also stand for what has no path: a pipe, a socket, a deleted file. */
static bool has_path(const char *link, const char *target)
{
    static const char DELETED[] = " (deleted)";
    size_t size = strlen(target), suffix = strlen(DELETED);
    struct stat st;
    if (strncmp(link, "/proc/", 6) != 0)
        return true;
    if (target[0] != '/')
        return !strchr(target, ':');
    return size < suffix || strcmp(target + size - suffix, DELETED) != 0 || lstat(target, &st) == 0;
}

static bool read_link(pid_t thread, const char *link, char out[PATH_MAX])
{
    if (strcmp(link, "/proc/self") == 0 || strcmp(link, "/proc/thread-self") == 0)
        return snprintf(out, PATH_MAX, "%d", thread) > 0;
    ssize_t size = readlink(link, out, PATH_MAX - 1);
    if (size < 0) {
        if (errno != ENOENT && errno != ESRCH)
            log_blind(errno == ENAMETOOLONG ? "path" : "unreadable", thread);
        return false;
    }
    out[size] = '\0';
    return has_path(link, out);
}

static bool find_start(pid_t thread, int directory, char out[PATH_MAX])
{
    char link[64];
    if (directory == AT_FDCWD)
        snprintf(link, sizeof link, "/proc/%d/cwd", thread);
    else
        snprintf(link, sizeof link, "/proc/%d/fd/%d", thread, directory);
    return read_link(thread, link, out);
}

static void drop_last_name(char *path)
{
    char *slash = strrchr(path, '/');
    if (slash)
        *slash = '\0';
}

/* Most paths have no symlink, "." or ".." in them, and the kernel can confirm that in a single walk. `out` holds the
 * directory that the path starts from. Returns false, and leaves that as it was, if the long way is needed. */
static bool resolve_plain(const char *path, bool follow, place *out)
{
    size_t used = strlen(out->path);
    path += path[0] == '/' ? 1 : strncmp(path, "./", 2) == 0 ? 2 : 0;
    if (!path[0] || used + strlen(path) + 2 > PATH_MAX)
        return false;
    char *added = out->path + used, *last = stpcpy(stpcpy(added, "/"), path) - 1;
    if (*last != '/' && *last != '.' && !strstr(added, "//") && !strstr(added, "./")) {
        struct { uint64_t flags, mode, resolve; } how = {O_PATH | O_NOFOLLOW | O_CLOEXEC, 0, RESOLVE_NO_SYMLINKS};
        int fd = (int)syscall(__NR_openat2, AT_FDCWD, out->path, &how, sizeof how);
        out->exists = fd >= 0;
        /* If it is the parent that is missing, the call will fail, and the path is logged for nothing. */
        if (fd < 0 && errno == ENOENT)
            return true;
        bool is_found = fd >= 0 && fstat(fd, &out->st) == 0 && !(follow && S_ISLNK(out->st.st_mode));
        close(fd);
        if (is_found)
            return true;
    }
    *added = '\0';
    return false;
}

/* realpath will not do: the last name need not exist, and /proc/self (so /dev/fd too) is the thread's. */
bool target_resolve(pid_t thread, int directory, const char *path, bool follow, place *out)
{
    char pending[2 * PATH_MAX], target[PATH_MAX];
    char *found = out->path, *rest = strcpy(pending, path); /* `found` spells the root as "" until the end */
    found[0] = '\0';
    if (path[0] != '/' && !find_start(thread, directory, found))
        return false;
    if (strcmp(found, "/") == 0)
        found[0] = '\0';
    if (resolve_plain(path, follow, out))
        return true;
    bool has_status = false;
    for (int links = 0; *(rest += strspn(rest, "/"));) {
        size_t size = strcspn(rest, "/"), used = strlen(found);
        const char *name = rest;
        rest += size;
        if (size <= 2 && strncmp(name, "..", size) == 0) {
            if (size == 2)
                drop_last_name(found);
            has_status = false;
            continue;
        }
        if (used + size + 2 > PATH_MAX)
            return too_long(thread);
        found[used] = '/';
        *(char *)mempcpy(found + used + 1, name, size) = '\0';
        has_status = lstat(found, &out->st) == 0;
        if (!has_status) {
            out->exists = false;
            return errno == ENOENT && rest[strspn(rest, "/")] == '\0';
        }
        if (S_ISLNK(out->st.st_mode) && (follow || *rest)) {
            if (++links > MOST_SYMLINKS || !read_link(thread, found, target))
                return false;
            size_t target_size = strlen(target), rest_size = strlen(rest) + 1;
            if (target_size + rest_size > sizeof pending)
                return too_long(thread);
            memmove(pending + target_size, rest, rest_size);
            rest = memcpy(pending, target, target_size);
            found[target[0] == '/' ? 0 : used] = '\0';
            has_status = false;
        }
    }
    if (!found[0])
        strcpy(found, "/");
    return out->exists = has_status || lstat(found, &out->st) == 0;
}
