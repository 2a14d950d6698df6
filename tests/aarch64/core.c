/* The C core as a program. Its standard output is what the function put in its buffer.
 *
 *     core machine                       prints the page size, and the least value of a char
 *     core scan ROOT NOW TABLE [DIR...]  scans those directories, or all that are known, and updates the file TABLE
 *     core diff OLD NEW                  compares the manifest nodes in two files, and exits with the errno value
 */
#include <assert.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "internal.h"

#define THREADS 4

static ckpt_buffer read_file(const char *path)
{
    ckpt_buffer content = {0};
    char chunk[4096];
    FILE *file = fopen(path, "r");
    assert(file);
    for (size_t size; (size = fread(chunk, 1, sizeof chunk, file));)
        assert(ckpt_buffer_add(&content, chunk, size) == 0);
    fclose(file);
    return content;
}

static void write_all(const ckpt_buffer *content, FILE *file)
{
    assert(file && fwrite(content->data, 1, content->size, file) == content->size && fclose(file) == 0);
}

static int scan(const char *root, int64_t now, const char *table_path, char **directories)
{
    ckpt_buffer before = read_file(table_path), paths = {0}, reports = {0}, after = {0};
    ckpt_table *table = ckpt_table_new();
    assert(table && ckpt_table_load(table, before.data, before.size) == 0);
    size_t count = 0;
    for (; directories[count]; count++)
        assert(ckpt_buffer_add(&paths, directories[count], strlen(directories[count]) + 1) == 0);
    assert(ckpt_scan(table, open(root, O_RDONLY | O_DIRECTORY), paths.data, count, now, THREADS, &reports) == 0);
    assert(ckpt_table_dump(table, 0, &after) == 0);
    write_all(&after, fopen(table_path, "w"));
    write_all(&reports, stdout);
    return 0;
}

static int diff(const char *old_path, const char *new_path)
{
    ckpt_buffer old = read_file(old_path), new = read_file(new_path), positions = {0};
    int error = ckpt_manifest_diff(old.data, old.size, new.data, new.size, &positions);
    write_all(&positions, stdout);
    return error;
}

int main(int count, char **arguments)
{
    if (count >= 5 && strcmp(arguments[1], "scan") == 0)
        return scan(arguments[2], atoll(arguments[3]), arguments[4], arguments + 5);
    if (count == 4 && strcmp(arguments[1], "diff") == 0)
        return diff(arguments[2], arguments[3]);
    assert(count == 2 && strcmp(arguments[1], "machine") == 0);
    printf("%ld %d\n", sysconf(_SC_PAGESIZE), CHAR_MIN);
    return 0;
}
