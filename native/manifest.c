/* Checks and compares manifest nodes. docs/internals/formats.md gives their layout. */
#include <errno.h>
#include <string.h>

#include "internal.h"

#define MAGIC "CKN1"
#define HEADER_SIZE 80
#define RECORD_SIZE 84

typedef struct {
    const char *record, *name, *end;
    int32_t position, count;
} cursor;

static int open_node(cursor *node, const char *data, size_t size)
{
    if (size < HEADER_SIZE || memcmp(data, MAGIC, 4) != 0)
        return EINVAL;
    const unsigned char *bytes = (const unsigned char *)data + 4;
    uint32_t count = bytes[0] | bytes[1] << 8 | bytes[2] << 16 | (uint32_t)bytes[3] << 24;
    if (count > INT32_MAX || count > (size - HEADER_SIZE) / RECORD_SIZE)
        return EINVAL;
    const char *records = data + HEADER_SIZE;
    *node = (cursor){records, records + (size_t)count * RECORD_SIZE, data + size, 0, (int32_t)count};

    const char *name = node->name, *previous = "";
    for (; count; count--) {
        const char *end = memchr(name, '\0', (size_t)(node->end - name));
        if (!end || strcmp(previous, name) >= 0 || strchr(name, '/') || strcmp(name, ".") == 0 ||
            strcmp(name, "..") == 0)
            return EINVAL;
        previous = name;
        name = end + 1;
    }
    return name == node->end ? 0 : EINVAL;
}

static void advance(cursor *node)
{
    node->record += RECORD_SIZE;
    node->name += strlen(node->name) + 1;
    node->position++;
}

int ckpt_manifest_check(const char *node, size_t size)
{
    cursor unused;
    return open_node(&unused, node, size);
}

int ckpt_manifest_diff(const char *old, size_t old_size, const char *new_, size_t new_size,
                       ckpt_buffer *out)
{
    cursor a, b;
    if (open_node(&a, old, old_size) || open_node(&b, new_, new_size))
        return EINVAL;
    while (a.position < a.count || b.position < b.count) {
        int order = a.position == a.count ? 1 : b.position == b.count ? -1 : strcmp(a.name, b.name);
        int32_t pair[2] = {order <= 0 ? a.position : -1, order >= 0 ? b.position : -1};
        if ((order || memcmp(a.record, b.record, RECORD_SIZE)) && ckpt_buffer_add(out, pair, sizeof pair))
            return ENOMEM;
        if (order <= 0)
            advance(&a);
        if (order >= 0)
            advance(&b);
    }
    return 0;
}
