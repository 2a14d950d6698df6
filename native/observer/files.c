/* Logs the files that a call is about to change, and saves those that lie outside the workspace. */
#include "observer.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/xattr.h>
#include <unistd.h>

#define CHUNK (4 << 20) /* copied between two signs of progress */
#define BLOCK 4096      /* the least that a saved file takes from the budget */

static bool take_from_budget(long long size)
{
    static unsigned marks;
    static long long used;
    unsigned now = log_marks();
    if (now != marks)
        used = 0;
    marks = now;
    size = size < BLOCK ? BLOCK : size;
    if (size > options.budget - used)
        return false;
    used += size;
    return true;
}

static int create_saved(unsigned long number, const char *suffix)
{
    char name[64];
    snprintf(name, sizeof name, "%lu%s", number, suffix);
    return openat(log_directory, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
}

/* The kernel does the copying, so a file's size costs us no memory. */
static bool copy_content(int from, int to, off_t size)
{
    if (ioctl(to, FICLONE, from) == 0)
        return true;
    for (ssize_t copied; size > 0; size -= copied, shared->progress++) {
        size_t wanted = size < CHUNK ? (size_t)size : CHUNK;
        copied = copy_file_range(from, NULL, to, NULL, wanted, 0);
        if (copied <= 0) /* it does not cross file systems */
            copied = sendfile(to, from, NULL, wanted);
        if (copied <= 0)
            return false;
    }
    return true;
}

/* A symlink's content is its target. */
static bool save_content(const place *file, unsigned long number)
{
    int to = create_saved(number, "");
    if (to < 0)
        return false;
    bool is_saved;
    if (S_ISLNK(file->st.st_mode)) {
        char target[PATH_MAX];
        ssize_t size = readlink(file->path, target, sizeof target);
        is_saved = size > 0 && write(to, target, (size_t)size) == size;
    } else {
        int from = open(file->path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        is_saved = from >= 0 && copy_content(from, to, file->st.st_size);
        close(from);
    }
    if (!is_saved) /* on a full disk, the command needs the room that a partial copy takes */
        (void)!ftruncate(to, 0);
    return close(to) == 0 && is_saved;
}

/* Each attribute is "SIZE NAME", a NUL, and its value. */
static bool save_xattrs(const char *path, unsigned long number)
{
    static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
    ssize_t total = llistxattr(path, names, sizeof names);
    if (total <= 0)
        return true;
    int to = create_saved(number, ".xattrs");
    bool is_saved = to >= 0;
    for (char *name = names; is_saved && name < names + total; name += strlen(name) + 1) {
        ssize_t size = lgetxattr(path, name, value, sizeof value);
        if (size >= 0)
            is_saved = dprintf(to, "%zd %s%c", size, name, 0) > 0 && write(to, value, (size_t)size) == size;
    }
    return close(to) == 0 && is_saved;
}

/* Returns the record's word for what became of the file. */
static const char *save(const place *file, zone where, unsigned long number)
{
    mode_t mode = file->st.st_mode;
    if (where == PRIVATE)
        return "private";
    if (!S_ISREG(mode) && !S_ISLNK(mode) && !S_ISDIR(mode))
        return "special";
    if (!S_ISDIR(mode) && !take_from_budget(file->st.st_size))
        return "over-budget";
    return (S_ISDIR(mode) || save_content(file, number)) && save_xattrs(file->path, number) ? "saved" : "failed";
}

static void log_old(const place *file, zone where, bool is_in_place)
{
    static unsigned long number;
    const struct stat *st = &file->st;
    if (!file->exists) {
        log_record("absent", "%s %s", where == PRIVATE ? "private" : "saved", file->path);
        return;
    }
    const char *outcome = save(file, where, ++number);
    log_record("old", "%s %lu %d %u %u %u %lld %lld %lld %llu %llu %llu %s", outcome, number, is_in_place,
               st->st_mode, st->st_uid, st->st_gid, (long long)st->st_size,
               (long long)((unsigned long long)st->st_mtim.tv_sec * 1000000000 + (unsigned long)st->st_mtim.tv_nsec),
               st->st_ctim.tv_sec * 1000000000LL + st->st_ctim.tv_nsec, (unsigned long long)st->st_dev,
               (unsigned long long)st->st_ino, (unsigned long long)st->st_nlink, file->path);
}

static void before_change(const place *file, bool is_in_place)
{
    zone where = zone_of(file->path);
    if (where == INSIDE)
        log_record("write", "%s", file->path);
    bool is_news = (where == SAVE || where == PRIVATE) && log_is_news("path", file->path);
    /* The file's other names may be anywhere, so it is saved wherever this one is. */
    if (is_in_place && S_ISREG(file->st.st_mode) && file->st.st_nlink > 1) {
        char inode[64];
        snprintf(inode, sizeof inode, "%llu %llu", (unsigned long long)file->st.st_dev,
                 (unsigned long long)file->st.st_ino);
        is_news |= log_is_news("inode", inode);
    }
    if (is_news)
        log_old(file, where, is_in_place);
}

void before_change_in_place(const place *file)
{
    before_change(file, true);
}

void before_change_of_name(const place *name)
{
    before_change(name, false);
}

void before_link(const place *existing)
{
    if (zone_of(existing->path) != SKIP)
        log_record("link", "%llu %llu %s", (unsigned long long)existing->st.st_dev,
                   (unsigned long long)existing->st.st_ino, existing->path);
}

static bool descend(place *self, size_t size, const char *name)
{
    if (size + strlen(name) + 2 > PATH_MAX)
        return false;
    self->path[size] = '/';
    strcpy(self->path + size + 1, name);
    self->exists = lstat(self->path, &self->st) == 0;
    return true;
}

/* Everything below `from` loses its name, and gets one below `to`. Both serve as scratch space. */
static void before_moving_contents(place *from, place *to)
{
    size_t from_size = strlen(from->path), to_size = strlen(to->path);
    struct dirent **entries;
    int count = scandir(from->path, &entries, NULL, NULL);
    if (count < 0) {
        log_record("blind", "path %s", from->path);
        return;
    }
    for (int i = 0; i < count; free(entries[i++]), shared->progress++) {
        const char *name = entries[i]->d_name;
        if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
            continue;
        if (!descend(from, from_size, name) || !descend(to, to_size, name)) {
            log_record("blind", "path %s", from->path);
            continue;
        }
        before_change_of_name(from);
        before_change_of_name(to);
        if (from->exists && S_ISDIR(from->st.st_mode))
            before_moving_contents(from, to);
    }
    free(entries);
}

static void before_move(place from, place to)
{
    if (zone_of(from.path) == SKIP && zone_of(to.path) == SKIP)
        return;
    before_change_of_name(&from);
    before_change_of_name(&to);
    if (S_ISDIR(from.st.st_mode))
        before_moving_contents(&from, &to);
}

void before_rename(const place *from, const place *to, bool is_exchange)
{
    before_move(*from, *to);
    if (is_exchange)
        before_move(*to, *from);
}
