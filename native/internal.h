/* What the core's files share among themselves. */
#ifndef CKPT_INTERNAL_H
#define CKPT_INTERNAL_H

#include <sys/stat.h>

#include "ckpt.h"

/* A directory's own inode and ctime, from before it was listed. While they stay, so do its
 * names. All zero where that cannot be relied on. */
typedef struct {
    uint64_t inode;
    int64_t ctime;
} ckpt_stamp;

/* One directory as it was last listed, in the order that the kernel gave. */
typedef struct ckpt_directory {
    struct ckpt_directory *next; /* in its hash bucket */
    ckpt_stat *stats;            /* `count` stats, then their names; NULL until listed */
    uint32_t count;
    uint32_t names_size;
    ckpt_stamp stamp;
    int is_unsaved; /* it has changed since it was loaded or dumped */
    char path[];
} ckpt_directory;

struct ckpt_table {
    ckpt_directory **buckets;
    size_t bucket_count; /* a power of two */
    size_t count;
};

/* Where and when a scan takes place. */
typedef struct {
    int root;
    int64_t now;
    dev_t device;          /* the root's */
    int64_t stamps_before; /* a directory there whose ctime is older gets a stamp */
} ckpt_ground;

/* One directory as it is now. Its buffers serve one directory after another. */
typedef struct {
    const ckpt_ground *ground;
    ckpt_buffer stats, names;
    ckpt_stamp stamp;
    int64_t ctime; /* as in ckpt_report */
    int is_racy;
    int failure; /* ENOMEM, which is no fault of the directory's */
} ckpt_listing;

ckpt_ground ckpt_ground_of(int root, int64_t now);
/* Returns why the directory could not be listed, or 0. With `may_skip`, it is not read if its
 * stamp shows that its names are as known. */
int ckpt_list(ckpt_listing *listing, const ckpt_directory *known, int may_skip);
int ckpt_stamp_same(ckpt_stamp a, ckpt_stamp b);

/* Returns 0 or ENOMEM. */
int ckpt_buffer_add(ckpt_buffer *buffer, const void *data, size_t size);

/* Finds a directory, or adds it unlisted. NULL when out of memory. */
ckpt_directory *ckpt_table_get(ckpt_table *table, const char *path);
void ckpt_table_drop_unlisted(ckpt_table *table);
/* Replaces a directory's listing with a copy of this one. Returns 0 or ENOMEM. */
int ckpt_directory_set(ckpt_directory *directory, const void *stats, uint32_t count,
                       const char *names, uint32_t names_size);

/* Converts an lstat; `racy` is left 0. */
ckpt_stat ckpt_stat_from(const struct stat *st);
/* Whether two stats agree in all but `racy`. */
int ckpt_stat_same(const ckpt_stat *a, const ckpt_stat *b);

#endif
