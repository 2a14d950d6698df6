/* The stat table: a hash map from a directory's path to its last listing. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

/* In a dump, this precedes each directory's path (with its NUL), stats and names. */
typedef struct {
    ckpt_stamp stamp;
    uint32_t path_size, count, names_size, unused;
} dumped;

static size_t hash(const char *path)
{
    uint64_t value = 14695981039346656037u; /* FNV-1a */
    for (; *path; path++)
        value = (value ^ (unsigned char)*path) * 1099511628211u;
    return (size_t)(value ^ value >> 32);
}

static int resize(ckpt_table *table, size_t bucket_count)
{
    ckpt_directory **buckets = calloc(bucket_count, sizeof *buckets);
    if (!buckets)
        return ENOMEM;
    for (size_t i = 0; i < table->bucket_count; i++) {
        for (ckpt_directory *directory = table->buckets[i], *next; directory; directory = next) {
            ckpt_directory **bucket = &buckets[hash(directory->path) & (bucket_count - 1)];
            next = directory->next;
            directory->next = *bucket;
            *bucket = directory;
        }
    }
    free(table->buckets);
    table->buckets = buckets;
    table->bucket_count = bucket_count;
    return 0;
}

ckpt_table *ckpt_table_new(void)
{
    ckpt_table *table = calloc(1, sizeof *table);
    if (table && resize(table, 256)) {
        free(table);
        return NULL;
    }
    return table;
}

ckpt_directory *ckpt_table_get(ckpt_table *table, const char *path)
{
    if (table->count >= table->bucket_count && resize(table, 4 * table->bucket_count))
        return NULL;
    ckpt_directory **bucket = &table->buckets[hash(path) & (table->bucket_count - 1)];
    for (ckpt_directory *known = *bucket; known; known = known->next)
        if (strcmp(known->path, path) == 0)
            return known;

    size_t size = strlen(path) + 1;
    ckpt_directory *directory = calloc(1, sizeof *directory + size);
    if (!directory)
        return NULL;
    memcpy(directory->path, path, size);
    directory->next = *bucket;
    *bucket = directory;
    table->count++;
    return directory;
}

int ckpt_directory_set(ckpt_directory *directory, const void *stats, uint32_t count,
                       const char *names, uint32_t names_size)
{
    size_t stats_size = count * sizeof(ckpt_stat);
    ckpt_stat *copy = malloc(stats_size + names_size + 1);
    if (!copy)
        return ENOMEM;
    if (count) {
        memcpy(copy, stats, stats_size);
        memcpy(copy + count, names, names_size);
    }
    free(directory->stats);
    directory->stats = copy;
    directory->count = count;
    directory->names_size = names_size;
    return 0;
}

static void drop_where(ckpt_table *table, int (*matches)(const ckpt_directory *, const char *),
                       const char *argument)
{
    for (size_t i = 0; i < table->bucket_count; i++) {
        for (ckpt_directory **link = &table->buckets[i]; *link;) {
            ckpt_directory *directory = *link;
            if (matches(directory, argument)) {
                *link = directory->next;
                free(directory->stats);
                free(directory);
                table->count--;
            } else {
                link = &directory->next;
            }
        }
    }
}

static int is_within(const ckpt_directory *directory, const char *top)
{
    size_t size = strlen(top);
    return size == 0 || (strncmp(directory->path, top, size) == 0 &&
                         (directory->path[size] == '\0' || directory->path[size] == '/'));
}

static int is_unlisted(const ckpt_directory *directory, const char *unused)
{
    (void)unused;
    return !directory->stats;
}

void ckpt_table_forget(ckpt_table *table, const char *path)
{
    drop_where(table, is_within, path);
}

void ckpt_table_drop_unlisted(ckpt_table *table)
{
    drop_where(table, is_unlisted, NULL);
}

void ckpt_table_free(ckpt_table *table)
{
    if (!table)
        return;
    ckpt_table_forget(table, "");
    free(table->buckets);
    free(table);
}

int ckpt_table_dump(ckpt_table *table, int only_changed, ckpt_buffer *out)
{
    for (size_t i = 0; i < table->bucket_count; i++) {
        for (ckpt_directory *each = table->buckets[i]; each; each = each->next) {
            if (only_changed && !each->is_unsaved)
                continue;
            each->is_unsaved = 0;
            dumped head = {each->stamp, (uint32_t)strlen(each->path) + 1, each->count, each->names_size, 0};
            if (ckpt_buffer_add(out, &head, sizeof head) ||
                ckpt_buffer_add(out, each->path, head.path_size) ||
                ckpt_buffer_add(out, each->stats, head.count * sizeof(ckpt_stat) + head.names_size))
                return ENOMEM;
        }
    }
    return 0;
}

int ckpt_table_directories(const ckpt_table *table, ckpt_buffer *out)
{
    for (size_t i = 0; i < table->bucket_count; i++)
        for (const ckpt_directory *each = table->buckets[i]; each; each = each->next)
            if (ckpt_buffer_add(out, each->path, strlen(each->path) + 1))
                return ENOMEM;
    return 0;
}

static int is_list_of(const char *list, size_t size, uint32_t count)
{
    const char *end = list + size;
    for (; count; count--, list++)
        if (!(list = memchr(list, '\0', (size_t)(end - list))))
            return 0;
    return list == end;
}

int ckpt_table_load(ckpt_table *table, const char *data, size_t size)
{
    while (size) {
        dumped head;
        if (size < sizeof head)
            return EINVAL;
        memcpy(&head, data, sizeof head);
        uint64_t stats_size = (uint64_t)head.count * sizeof(ckpt_stat);
        uint64_t total = sizeof head + stats_size + head.path_size + head.names_size;
        if (total > size)
            return EINVAL;
        const char *path = data + sizeof head, *stats = path + head.path_size;
        const char *names = stats + stats_size;
        if (!is_list_of(path, head.path_size, 1) || !is_list_of(names, head.names_size, head.count))
            return EINVAL;
        ckpt_directory *directory = ckpt_table_get(table, path);
        if (!directory || ckpt_directory_set(directory, stats, head.count, names, head.names_size))
            return ENOMEM;
        directory->stamp = head.stamp;
        data += total;
        size -= (size_t)total;
    }
    return 0;
}
