/* `folding_fs BACKING MOUNTPOINT`: a FUSE file system that treats names as APFS does.
 *
 * A name keeps the spelling that it was made with, and is found under any other. Case is folded for ASCII, and
 * Unicode normalisation for the one letter that the tests use: U+00E9, which is also "e" and U+0301.
 */
#define _GNU_SOURCE
#define FUSE_USE_VERSION 31
#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fuse3/fuse.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct fuse_file_info file_info;

static char *fold(const char *name, char *folded)
{
    char *end = folded;
    for (; *name; name++) {
        if (strncmp(name, "\xc3\xa9", 2) == 0)
            end = stpcpy(end, "e\xcc\x81"), name++;
        else
            *end++ = (char)tolower((unsigned char)*name);
    }
    *end = '\0';
    return folded;
}

/* Appends to a directory's path the name in it that is taken for `name`, or else `name`. */
static void append(char *path, const char *name)
{
    char wanted[2 * NAME_MAX], found[2 * NAME_MAX];
    fold(name, wanted);
    DIR *directory = opendir(path);
    struct dirent *item = NULL;
    while (directory && (item = readdir(directory)) && strcmp(fold(item->d_name, found), wanted) != 0)
        continue;
    strcat(strcat(path, "/"), item ? item->d_name : name);
    if (directory)
        closedir(directory);
}

/* A path as the backing directory, which is the current one, spells it. */
static char *resolve(const char *path, char *real)
{
    char names[PATH_MAX];
    if (faccessat(AT_FDCWD, strcat(strcpy(real, "."), path), F_OK, AT_SYMLINK_NOFOLLOW) == 0)
        return real;
    strcpy(real, ".");
    for (char *name = strtok(strcpy(names, path), "/"); name; name = strtok(NULL, "/"))
        append(real, name);
    return real;
}

#define REAL(path) resolve(path, (char[PATH_MAX]){0})
#define FD ((int)file->fh)

static int checked(long result) { return result < 0 ? -errno : (int)result; }

static int do_rename(const char *from, const char *to, unsigned flags)
{
    char *source = REAL(from), *target = REAL(to), spelled[PATH_MAX];
    strcpy(strrchr(strcpy(spelled, target), '/'), strrchr(to, '/'));
    return flags ? -EINVAL : checked(rename(source, target) < 0 ? -1 : rename(target, spelled));
}

static int do_create(const char *path, mode_t mode, file_info *file)
{
    int fd = open(REAL(path), file->flags, mode);
    file->fh = (uint64_t)fd;
    return fd < 0 ? -errno : 0;
}

static int do_readdir(const char *path, void *out, fuse_fill_dir_t add, off_t offset, file_info *file,
                      enum fuse_readdir_flags flags)
{
    DIR *directory = fdopendir(openat(FD, ".", O_RDONLY));
    if (!directory)
        return -errno;
    for (struct dirent *item; (item = readdir(directory));)
        add(out, item->d_name, &(struct stat){.st_ino = item->d_ino, .st_mode = DTTOIF(item->d_type)}, 0, 0);
    return closedir(directory);
}

static int do_readlink(const char *path, char *out, size_t size)
{
    return readlink(REAL(path), memset(out, 0, size), size - 1) < 0 ? -errno : 0;
}

static int do_getattr(const char *path, struct stat *st, file_info *file)
{
    return checked(file ? fstat(FD, st) : lstat(REAL(path), st));
}

static int do_utimens(const char *path, const struct timespec times[2], file_info *file)
{
    return checked(file ? futimens(FD, times) : utimensat(AT_FDCWD, REAL(path), times, AT_SYMLINK_NOFOLLOW));
}

static int do_chmod(const char *path, mode_t mode, file_info *file)
{
    return checked(file ? fchmod(FD, mode) : chmod(REAL(path), mode));
}

static int do_truncate(const char *path, off_t size, file_info *file)
{
    return checked(file ? ftruncate(FD, size) : truncate(REAL(path), size));
}

static int do_read(const char *path, char *data, size_t size, off_t offset, file_info *file)
{
    return checked(pread(FD, data, size, offset));
}

static int do_write(const char *path, const char *data, size_t size, off_t offset, file_info *file)
{
    return checked(pwrite(FD, data, size, offset));
}

static int do_open(const char *path, file_info *file) { return do_create(path, 0, file); }
static int do_release(const char *path, file_info *file) { return checked(close(FD)); }
static int do_mkdir(const char *path, mode_t mode) { return checked(mkdir(REAL(path), mode)); }
static int do_unlink(const char *path) { return checked(unlink(REAL(path))); }
static int do_rmdir(const char *path) { return checked(rmdir(REAL(path))); }
static int do_symlink(const char *target, const char *path) { return checked(symlink(target, REAL(path))); }
static int do_statfs(const char *path, struct statvfs *st) { return checked(statvfs(".", st)); }

static const char *backing;

/* The kernel must cache nothing, because it takes each spelling for a file of its own. */
static void *do_init(struct fuse_conn_info *connection, struct fuse_config *config)
{
    config->entry_timeout = config->attr_timeout = config->negative_timeout = 0;
    config->use_ino = config->hard_remove = config->nullpath_ok = 1;
    umask(0);
    if (chdir(backing) < 0)
        _exit(1);
    return NULL;
}

int main(int count, char **words)
{
    const struct fuse_operations operations = {
        .init = do_init, .getattr = do_getattr, .readlink = do_readlink, .mkdir = do_mkdir, .unlink = do_unlink,
        .rmdir = do_rmdir, .symlink = do_symlink, .rename = do_rename, .chmod = do_chmod, .truncate = do_truncate,
        .open = do_open, .create = do_create, .read = do_read, .write = do_write, .release = do_release,
        .opendir = do_open, .readdir = do_readdir, .releasedir = do_release, .utimens = do_utimens, .statfs = do_statfs,
    };
    backing = words[1];
    char *single_threaded[] = {words[0], "-s", words[2], NULL};
    return fuse_main(3, single_threaded, &operations, NULL);
}
