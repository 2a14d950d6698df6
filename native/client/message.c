/* Messages, and reading one from a pipe. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client.h"

static char *grow(message *self, size_t more)
{
    self->data = realloc(self->data, self->size + more);
    if (!self->data)
        _exit(0); /* any other status could stop the command */
    return self->data + self->size;
}

void message_add(message *self, const char *key, const char *value)
{
    size_t size = strlen(key) + strlen(value) + 2;
    snprintf(grow(self, size), size, "%s=%s", key, value);
    self->size += size;
}

void message_add_bytes(message *self, const char *bytes, size_t size)
{
    memcpy(grow(self, size), bytes, size);
    self->size += size;
}

void message_add_number(message *self, const char *key, long long value)
{
    char digits[24];
    snprintf(digits, sizeof digits, "%lld", value);
    message_add(self, key, digits);
}

void message_add_environment(message *self)
{
    extern char **environ;
    message_add(self, "environment", "1");
    for (char **each = environ; *each; each++) {
        size_t size = strlen("env.") + strlen(*each) + 1;
        snprintf(grow(self, size), size, "env.%s", *each);
        self->size += size;
    }
}

const char *message_get(const message *self, const char *key)
{
    size_t length = strlen(key);
    for (size_t at = 0; at < self->size;) {
        const char *field = self->data + at, *end = memchr(field, '\0', self->size - at);
        if (!end)
            break;
        if (strncmp(field, key, length) == 0 && field[length] == '=')
            return field + length + 1;
        at += (size_t)(end - field) + 1;
    }
    return "";
}

int message_read_text(message *self, int fd, size_t most)
{
    char chunk[65536];
    int is_cut = 0;
    self->size = 0;
    for (;;) {
        ssize_t got = read(fd, chunk, sizeof chunk);
        if (got < 0 && errno == EINTR)
            continue;
        if (got <= 0)
            break;
        size_t room = most - self->size, kept = (size_t)got < room ? (size_t)got : room;
        is_cut |= kept < (size_t)got;
        memcpy(grow(self, kept + 1), chunk, kept);
        self->size += kept;
    }
    *grow(self, 1) = '\0';
    return is_cut || strlen(self->data) < self->size;
}

void message_free(message *self)
{
    free(self->data);
    *self = (message){0};
}
