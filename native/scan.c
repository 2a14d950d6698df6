/* The scan: threads take directories in turn, list them, and compare them with the table. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

#define MOST_THREADS 16
#define DIRECTORIES_PER_THREAD 16 /* fewer are listed sooner than a thread starts */

typedef struct {
    ckpt_directory **directories;
    size_t count;
    atomic_size_t next;
    ckpt_ground ground;
    int report_all;
} scan_job;

typedef struct {
    scan_job *job;
    pthread_t thread;
    ckpt_listing seen;   /* the directory in hand, */
    ckpt_buffer changed; /* and positions in it */
    ckpt_buffer out;
    int failure;
    int met_unlistable;
} worker;

typedef struct {
    const char *name;
    const ckpt_stat *stat;
} named;

static int is_trusted(const ckpt_stat *known, const ckpt_stat *seen)
{
    return !known->racy && !seen->racy && ckpt_stat_same(known, seen);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const named *)a)->name, ((const named *)b)->name);
}

/* Notes which of the listed entries the table does not vouch for. Returns 0 or ENOMEM. */
static int find_changed(worker *self, const ckpt_directory *known, int same_names)
{
    const ckpt_stat *seen = (const ckpt_stat *)self->seen.stats.data;
    uint32_t count = (uint32_t)(self->seen.stats.size / sizeof *seen);
    named *sorted = NULL;
    if (!same_names && known->count) {
        if (!(sorted = malloc(known->count * sizeof *sorted)))
            return ENOMEM;
        const char *name = (const char *)(known->stats + known->count);
        for (uint32_t i = 0; i < known->count; i++, name += strlen(name) + 1)
            sorted[i] = (named){name, &known->stats[i]};
        qsort(sorted, known->count, sizeof *sorted, by_name);
    }

    int error = 0;
    named key = {self->seen.names.data, NULL};
    for (uint32_t i = 0; i < count && !error; i++) {
        const ckpt_stat *before = same_names ? &known->stats[i] : NULL;
        if (sorted) {
            const named *match = bsearch(&key, sorted, known->count, sizeof key, by_name);
            before = match ? match->stat : NULL;
            key.name += strlen(key.name) + 1;
        }
        if (!before || !is_trusted(before, &seen[i]))
            error = ckpt_buffer_add(&self->changed, &i, sizeof i);
    }
    free(sorted);
    return error;
}

static int report(worker *self, const char *path, int error)
{
    ckpt_report head = {
        .ctime = self->seen.ctime,
        .racy = (uint32_t)self->seen.is_racy,
        .error = (uint32_t)error,
        .path_size = (uint32_t)strlen(path),
        .count = (uint32_t)(self->seen.stats.size / sizeof(ckpt_stat)),
        .names_size = (uint32_t)self->seen.names.size,
        .changed = (uint32_t)(self->changed.size / sizeof(uint32_t)),
    };
    int failed = ckpt_buffer_add(&self->out, &head, sizeof head) ||
                 ckpt_buffer_add(&self->out, path, head.path_size) ||
                 ckpt_buffer_add(&self->out, self->seen.stats.data, self->seen.stats.size) ||
                 ckpt_buffer_add(&self->out, self->seen.names.data, self->seen.names.size) ||
                 ckpt_buffer_add(&self->out, self->changed.data, self->changed.size);
    return failed ? ENOMEM : 0;
}

static int visit(worker *self, ckpt_directory *known)
{
    self->changed.size = 0;
    int error = ckpt_list(&self->seen, known, !self->job->report_all);
    if (self->seen.failure)
        return self->seen.failure;
    if (error) {
        free(known->stats);
        known->stats = NULL;
        self->met_unlistable = 1;
        self->seen.stats.size = self->seen.names.size = 0;
        return report(self, known->path, error);
    }

    /* The kernel lists an unchanged directory in the same order, so one memcmp usually does. */
    uint32_t count = (uint32_t)(self->seen.stats.size / sizeof(ckpt_stat));
    int same_names = known->stats && known->count == count && known->names_size == self->seen.names.size &&
                     (!count || memcmp(known->stats + count, self->seen.names.data, self->seen.names.size) == 0);
    if (find_changed(self, known, same_names))
        return ENOMEM;
    int differs = !same_names || self->changed.size;
    if (differs && ckpt_directory_set(known, self->seen.stats.data, count, self->seen.names.data,
                                      (uint32_t)self->seen.names.size))
        return ENOMEM;
    known->is_unsaved |= differs || !ckpt_stamp_same(self->seen.stamp, known->stamp);
    known->stamp = self->seen.stamp;
    return differs || self->seen.is_racy || self->job->report_all ? report(self, known->path, 0) : 0;
}

static void *work(void *argument)
{
    worker *self = argument;
    self->seen.ground = &self->job->ground;
    size_t next;
    while (!self->failure && (next = atomic_fetch_add(&self->job->next, 1)) < self->job->count)
        self->failure = visit(self, self->job->directories[next]);
    return NULL;
}

static int by_path(const void *a, const void *b)
{
    return strcmp((*(ckpt_directory *const *)a)->path, (*(ckpt_directory *const *)b)->path);
}

/* Fills the job with the given directories, or with all those in the table. */
static int choose(scan_job *job, ckpt_table *table, const char *paths, size_t count)
{
    job->directories = malloc(((paths ? count : table->count) + 1) * sizeof *job->directories);
    if (!job->directories)
        return ENOMEM;
    for (; paths && job->count < count; paths += strlen(paths) + 1)
        if (!(job->directories[job->count++] = ckpt_table_get(table, paths)))
            return ENOMEM;
    for (size_t i = 0; !paths && i < table->bucket_count; i++)
        for (ckpt_directory *each = table->buckets[i]; each; each = each->next)
            job->directories[job->count++] = each;
    if (!paths) /* the kernel is quicker with neighbours in a row */
        qsort(job->directories, job->count, sizeof *job->directories, by_path);
    return 0;
}

int ckpt_scan(ckpt_table *table, int root, const char *paths, size_t count, int64_t now,
              int threads, ckpt_buffer *out)
{
    scan_job job = {.ground = ckpt_ground_of(root, now), .report_all = paths != NULL};
    int failure = choose(&job, table, paths, count);
    if (failure) {
        free(job.directories);
        return failure;
    }

    worker workers[MOST_THREADS] = {{.job = &job}};
    size_t started = 1; /* the calling thread is the first worker */
    for (; (int)started < threads && started < MOST_THREADS &&
           started * DIRECTORIES_PER_THREAD < job.count; started++) {
        workers[started].job = &job;
        if (pthread_create(&workers[started].thread, NULL, work, &workers[started]))
            break;
    }
    work(&workers[0]);

    int met_unlistable = 0;
    for (worker *each = workers; each < workers + started; each++) {
        if (each != workers)
            pthread_join(each->thread, NULL);
        if (!failure)
            failure = each->failure ? each->failure : ckpt_buffer_add(out, each->out.data, each->out.size);
        met_unlistable |= each->met_unlistable;
        ckpt_buffer_free(&each->seen.stats);
        ckpt_buffer_free(&each->seen.names);
        ckpt_buffer_free(&each->changed);
        ckpt_buffer_free(&each->out);
    }
    free(job.directories);
    if (met_unlistable)
        ckpt_table_drop_unlisted(table);
    return failure;
}
