/* A growing run of bytes. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

int ckpt_buffer_add(ckpt_buffer *buffer, const void *data, size_t size)
{
    if (size == 0)
        return 0;
    if (size > buffer->capacity - buffer->size) {
        size_t capacity = 2 * (buffer->size + size);
        char *grown = realloc(buffer->data, capacity);
        if (!grown)
            return ENOMEM;
        buffer->data = grown;
        buffer->capacity = capacity;
    }
    memcpy(buffer->data + buffer->size, data, size);
    buffer->size += size;
    return 0;
}

void ckpt_buffer_free(ckpt_buffer *buffer)
{
    free(buffer->data);
    *buffer = (ckpt_buffer){0};
}
