/* Drives every function of the C core, for a sanitizer to watch: exercise EMPTY-DIRECTORY SEED ROUNDS
 *
 * The scan runs on threads while another thread changes the tree. Each parser gets ROUNDS mutations of a
 * valid input, in a block of just that size, so that reading one byte too far is caught.
 */
#define _GNU_SOURCE
#undef NDEBUG
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "internal.h"

#define DIRECTORIES 300 /* enough for every thread, and for the table to grow */
#define THREADS 8

static int root;
static atomic_int is_done;
static unsigned seed;

static size_t below(size_t limit)
{
    return (size_t)rand_r(&seed) % limit;
}

static size_t count_reports(const ckpt_buffer *out)
{
    size_t count = 0, at = 0;
    for (ckpt_report head; at < out->size; count++) {
        memcpy(&head, out->data + at, sizeof head);
        at += sizeof head + head.path_size + head.count * sizeof(ckpt_stat) + head.names_size + 4 * head.changed;
    }
    assert(at == out->size);
    return count;
}

static size_t scan(ckpt_table *table, const char *paths, size_t count)
{
    ckpt_buffer out = {0};
    assert(ckpt_scan(table, root, paths, count, INT64_MAX, THREADS, &out) == 0);
    size_t reports = count_reports(&out);
    ckpt_buffer_free(&out);
    return reports;
}

static void write_and_read(const char *name)
{
    const ckpt_new_file files[] = {{5, -1, 0644, 1}, {0, 0, 0600, 0}};
    int directory = openat(root, name, O_RDONLY | O_DIRECTORY), errors[3];
    assert(ckpt_write_files(directory, "a\0b", files, 2, "hello") == 0);
    assert(ckpt_write_files(directory, "a", files, 1, "again") == EEXIST);
    struct stat st;
    assert(fstatat(directory, "a", &st, 0) == 0);
    ckpt_stat stats[] = {ckpt_stat_from(&st), ckpt_stat_from(&st), ckpt_stat_from(&st)};
    char *out = malloc(15);
    ckpt_read_files(directory, "a\0b\0c", stats, 3, out, errors);
    assert(!errors[0] && errors[1] == EAGAIN && errors[2] == ENOENT && memcmp(out, "hello", 5) == 0);
    free(out);
    close(directory);
}

static void *disturb(void *unused)
{
    for (int step = 0; !is_done; step++) {
        char name[32], moved[32];
        snprintf(name, sizeof name, "%d/%s", step * 7 % DIRECTORIES, step % 50 ? "a" : "");
        snprintf(moved, sizeof moved, "%d/moved-%d", step * 11 % DIRECTORIES, step);
        renameat(root, name, root, moved);
    }
    return unused;
}

static char *mutated(const ckpt_buffer *valid, size_t *size)
{
    static const uint32_t edges[] = {0, 1, 0x7fffffff, 0x80000000, 0xffffffff, 0x06666667, 0x2e2e, 0x2f};
    *size = below(4) ? valid->size : below(valid->size + 1);
    char *data = malloc(*size);
    memcpy(data, valid->data, *size);
    for (size_t edits = below(4); edits && *size >= 4; edits--) {
        size_t at = below(3) ? below(*size - 3) : below(2) ? *size - 4 : 4 * below(*size < 12 ? 1 : 3);
        if (below(2))
            data[at + below(4)] ^= (char)(1 << below(8));
        else
            memcpy(data + at, &edges[below(sizeof edges / sizeof *edges)], 4);
    }
    return data;
}

static void fuzz_table(const ckpt_buffer *valid, int rounds)
{
    int accepted = 0;
    for (int round = 0; round < rounds; round++) {
        size_t size;
        char *data = mutated(valid, &size);
        ckpt_table *table = ckpt_table_new();
        ckpt_buffer out = {0};
        if (ckpt_table_load(table, data, size) == 0) {
            accepted++;
            assert(ckpt_table_dump(table, 0, &out) == 0 && out.size <= size);
            if (round % 16 == 0)
                scan(table, "\0" "1\0" "2", 3);
        }
        ckpt_buffer_free(&out);
        ckpt_table_free(table);
        free(data);
    }
    assert(accepted && accepted < rounds);
}

static void fuzz_manifest(int rounds)
{
    static const char names[] = "a\0b.c\0dd\0e\xff";
    char records[80 + 4 * 84] = "CKN1\4";
    ckpt_buffer valid = {0};
    assert(!ckpt_buffer_add(&valid, records, sizeof records) && !ckpt_buffer_add(&valid, names, sizeof names));
    int accepted = 0;
    for (int round = 0; round < rounds; round++) {
        size_t size;
        char *data = mutated(&valid, &size);
        ckpt_buffer out = {0};
        int verdict = ckpt_manifest_check(data, size);
        assert(ckpt_manifest_diff(valid.data, valid.size, data, size, &out) == verdict);
        assert(verdict || !out.size == (size == valid.size && !memcmp(data + 80, valid.data + 80, size - 80)));
        assert(ckpt_manifest_diff(data, size, valid.data, valid.size, &out) == verdict);
        accepted += !verdict;
        ckpt_buffer_free(&out);
        free(data);
    }
    assert(accepted && accepted < rounds);
    ckpt_buffer_free(&valid);
}

static void watch(const char *path)
{
    int fd, id;
    assert(ckpt_watch_open(&fd) == 0 && ckpt_watch_add(fd, path, IN_CREATE, &id) == 0);
    assert(ckpt_watch_remove(fd, id) == 0 && ckpt_watch_remove(fd, id) == EINVAL);
    close(fd);
}

int main(int count, char **arguments)
{
    assert(count == 4 && (root = open(arguments[1], O_RDONLY | O_DIRECTORY)) >= 0);
    seed = (unsigned)atoi(arguments[2]);
    ckpt_buffer paths = {0}, dump = {0}, listed = {0};
    for (int i = 0; i < DIRECTORIES; i++) {
        char name[16];
        assert(ckpt_buffer_add(&paths, name, (size_t)sprintf(name, "%d", i) + 1) == 0 && mkdirat(root, name, 0700) == 0);
        write_and_read(name);
    }

    ckpt_table *table = ckpt_table_new(), *small = ckpt_table_new();
    assert(scan(table, paths.data, DIRECTORIES) == DIRECTORIES && scan(table, NULL, 0) == 0);
    assert(unlinkat(root, "7/b", 0) == 0 && scan(table, NULL, 0) == 1);
    ckpt_table_forget(table, "7");
    assert(ckpt_table_directories(table, &listed) == 0 && listed.size == paths.size - 2);
    assert(scan(small, paths.data, 4) == 4 && ckpt_table_dump(small, 1, &dump) == 0);

    pthread_t thread;
    assert(pthread_create(&thread, NULL, disturb, NULL) == 0);
    for (int round = 0; round < 10; round++) {
        scan(table, NULL, 0);
        assert(scan(table, paths.data, DIRECTORIES) == DIRECTORIES);
    }
    is_done = 1;
    pthread_join(thread, NULL);

    fuzz_table(&dump, atoi(arguments[3]));
    fuzz_manifest(atoi(arguments[3]));
    watch(arguments[1]);
    ckpt_table_free(table);
    ckpt_table_free(small);
    ckpt_buffer_free(&paths);
    ckpt_buffer_free(&dump);
    ckpt_buffer_free(&listed);
    puts("done");
    return 0;
}
