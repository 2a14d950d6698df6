/* The C core: the stat table, the threaded scan, batched reads and writes, the manifest diff.
 * It reports what it sees and decides nothing.
 *
 * Ownership: a table belongs to the caller, from ckpt_table_new to ckpt_table_free, and to
 * one thread at a time. A ckpt_buffer starts zeroed, is filled here, and is released with
 * ckpt_buffer_free, also after a failure. No other pointer is kept once a call returns.
 *
 * Errors: a function that returns int gives 0 or an errno value. Trouble with one directory
 * or one file is a result, not a failure, and is reported beside it.
 *
 * Paths are relative to the descriptor `root`; the root itself is "". A list of paths is
 * their concatenation, each ending in NUL.
 */
#ifndef CKPT_H
#define CKPT_H

#include <stddef.h>
#include <stdint.h>

/* cffi: begin */

typedef struct ckpt_table ckpt_table;

typedef struct {
    char *data;
    size_t size;
    size_t capacity;
} ckpt_buffer;

/* One lstat. Times are in nanoseconds. A directory has only its inode and mode, so that a
 * change inside it does not look like a change to its parent. */
typedef struct {
    uint64_t inode;
    uint64_t size;
    int64_t mtime;
    int64_t ctime;
    uint32_t mode;
    uint32_t racy; /* as new as the scan, so the same stat proves nothing next time */
} ckpt_stat;

/* A scan's output is a run of these, each followed, without padding, by the path, `count`
 * ckpt_stats, their names (a list) and `changed` uint32_t positions among them. */
typedef struct {
    int64_t ctime;  /* the directory's own, from after it was listed */
    uint32_t racy;  /* that ctime is as new as the scan, so a name may have come or gone meanwhile */
    uint32_t error; /* why the directory could not be listed, or 0 */
    uint32_t path_size;
    uint32_t count;
    uint32_t names_size;
    uint32_t changed;
} ckpt_report;

void ckpt_buffer_free(ckpt_buffer *buffer);

/* NULL when out of memory. */
ckpt_table *ckpt_table_new(void);
void ckpt_table_free(ckpt_table *table);
/* Lays what ckpt_table_dump wrote over the table. EINVAL for anything else: discard it then. */
int ckpt_table_load(ckpt_table *table, const char *data, size_t size);
/* Writes every directory, or only those that have changed since the last load or dump. */
int ckpt_table_dump(ckpt_table *table, int only_changed, ckpt_buffer *out);
/* Lists the paths of its directories. */
int ckpt_table_directories(const ckpt_table *table, ckpt_buffer *out);
/* Drops a directory and all those below it. */
void ckpt_table_forget(ckpt_table *table, const char *path);

/* Lists directories on threads and stores each listing in the table. Given `count` distinct
 * paths, it reports each of them. Given NULL, it lists every directory in the table and
 * reports those that differ or are racy; where a directory's own ctime shows that its names are
 * the same, it only lstats them. It never descends by itself, and omits the root's ".git".
 * `now` is the file system's clock, read before the call. After a failure the table may
 * hold listings that were not reported: discard it. */
int ckpt_scan(ckpt_table *table, int root, const char *paths, size_t count, int64_t now,
              int threads, ckpt_buffer *out);

/* Reads `count` regular files back to back into `out`, each into as many bytes as its entry
 * in `stats` expects. errors[i] is 0 only if the file matched that stat after it was read;
 * EAGAIN says that it did not, and EINVAL that the stat is no regular file's. */
void ckpt_read_files(int root, const char *paths, const ckpt_stat *stats, size_t count,
                     char *out, int *errors);

typedef struct {
    uint64_t size;
    int64_t mtime;
    uint32_t mode;
    uint32_t has_mtime; /* if not, the file gets the current time */
} ckpt_new_file;

/* Creates `count` files from contents that lie back to back, and reads each back: EIO if it
 * differs. It replaces nothing, and stops at the first error, leaving what it has made. */
int ckpt_write_files(int directory, const char *paths, const ckpt_new_file *files, size_t count,
                     const char *contents);

/* Compares two manifest nodes (docs/internals/formats.md). Appends a pair of int32_t positions for
 * each name whose record differs, in name order, with -1 on the side that lacks the name.
 * EINVAL if a node is malformed. */
int ckpt_manifest_diff(const char *old, size_t old_size, const char *new_, size_t new_size,
                       ckpt_buffer *out);

/* 0 if the node is well formed and its names are sorted, distinct and single path
 * components other than "." and "..". EINVAL otherwise. */
int ckpt_manifest_check(const char *node, size_t size);

/* inotify_init1 (non-blocking), inotify_add_watch and inotify_rm_watch. ENOSYS off Linux. */
int ckpt_watch_open(int *fd);
int ckpt_watch_add(int fd, const char *path, uint32_t mask, int *watch);
int ckpt_watch_remove(int fd, int watch);

/* The rest are calls of macOS, and give ENOSYS elsewhere. */

typedef struct {
    int64_t start; /* microseconds since 1970 */
    int32_t parent;
    int32_t session;
    int32_t terminal; /* the controlling terminal's device number, or 0 */
    char name[32];
} ckpt_process;

/* ESRCH for a process that has ended, also if it is yet to be waited for. */
int ckpt_darwin_process(int pid, ckpt_process *out);
/* Appends an int for each process. */
int ckpt_darwin_pids(ckpt_buffer *out);
/* Appends what the sysctl KERN_PROCARGS2 gives. */
int ckpt_darwin_arguments(int pid, ckpt_buffer *out);
/* Lists one path: the current directory. */
int ckpt_darwin_directory(int pid, ckpt_buffer *out);
/* Lists nothing for a process that has ended, or that we may not look into. */
int ckpt_darwin_open_files(int pid, int only_writable, ckpt_buffer *out);
/* A kqueue that becomes readable when the process ends. */
int ckpt_darwin_exit_descriptor(int pid, int *fd);
/* Lists each mount point, followed by the type of its file system. */
int ckpt_darwin_mounts(ckpt_buffer *out);
/* F_FULLFSYNC, or F_BARRIERFSYNC. */
int ckpt_darwin_flush(int fd, int only_barrier);
/* Like F_FULLFSYNC for every file on the descriptor's volume. */
int ckpt_darwin_flush_volume(int fd);
/* Creates `target`, sharing the blocks of `source`. */
int ckpt_darwin_clone(int source, const char *target);
/* Copies the extended attributes and the ACL. */
int ckpt_darwin_copy_attributes(int source, int target);

/* cffi: end */

#endif
