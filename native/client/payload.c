/* Reads and skims an agent's payload. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "payload.h"

#define MOST_PAYLOAD (MOST_MESSAGE - (1 << 20))
#define MOST_STRING (4 << 20)
#define MOST_LATE_STRING 4096 /* once the payload is half full */
#define SPACE " \t\r\n"

int payload_read(message *self, int fd)
{
    char chunk[65536];
    size_t length = 0; /* of the string that we are in */
    int in_string = 0, escaped = 0, digits = 0, is_cutting = 0, was_cut = 0;
    if (!(self->data = malloc(MOST_PAYLOAD + 1))) /* only the pages that get used cost anything */
        _exit(0);
    self->size = 0;
    for (ssize_t got; (got = read(fd, chunk, sizeof chunk)) > 0 || (got < 0 && errno == EINTR);) {
        for (ssize_t i = 0; i < got; i++) {
            char c = chunk[i];
            if (escaped) {
                escaped = 0;
                digits = c == 'u' ? 4 : 0;
            } else if (digits) {
                digits--;
            } else if (c == '"') {
                in_string = !in_string;
                length = is_cutting = 0;
            } else if (in_string) {
                escaped = c == '\\';
                is_cutting |= length > (self->size < MOST_PAYLOAD / 2 ? MOST_STRING : MOST_LATE_STRING);
            }
            if (is_cutting || self->size == MOST_PAYLOAD) {
                was_cut = 1;
            } else {
                self->data[self->size++] = c;
                length++;
            }
        }
    }
    self->data[self->size] = '\0';
    return was_cut;
}

const char *payload_field(const char *at, const char *key, int depth)
{
    size_t length = strlen(key);
    for (int level = 0; (at = strpbrk(at, "\"{}"));) {
        if (*at != '"') {
            level += *at++ == '{' ? 1 : -1;
            continue;
        }
        const char *start = ++at;
        while ((at = strpbrk(at, "\"\\")) && *at == '\\' && at[1])
            at += 2;
        if (!at || *at != '"')
            break;
        int matches = level <= depth && (size_t)(at - start) == length && memcmp(start, key, length) == 0;
        at += 1 + strspn(at + 1, SPACE);
        if (matches && *at == ':')
            return at + 1 + strspn(at + 1, SPACE);
    }
    return NULL;
}

/* The code unit of a \uXXXX, or -1. */
static long code_unit(const char *at)
{
    char digits[5] = "";
    if (at[0] != '\\' || at[1] != 'u' || strspn(at + 2, "0123456789abcdefABCDEF") < 4)
        return -1;
    return strtol(memcpy(digits, at + 2, 4), NULL, 16);
}

static char *put_utf8(char *out, long code)
{
    int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    *out++ = (char)((more ? 0xFF << (7 - more) : 0) | code >> 6 * more);
    while (more--)
        *out++ = (char)(0x80 | (code >> 6 * more & 0x3F));
    return out;
}

int payload_string(const char *payload, const char *key, int depth, char *out)
{
    const char *at = payload_field(payload, key, depth);
    char *end = out;
    if (at && *at == '[')
        at += 1 + strspn(at + 1, SPACE);
    if (!at || *at++ != '"')
        return 0;
    while (*at && *at != '"' && end - out < PATH_MAX - 5) {
        long code = code_unit(at);
        if (code >= 0) {
            long low = code_unit(at += 6);
            if (code >> 10 == 0x36 && low >> 10 == 0x37) {
                code = 0x10000 + ((code & 0x3FF) << 10 | (low & 0x3FF));
                at += 6;
            }
            end = put_utf8(end, code);
        } else if (*at == '\\' && at[1]) {
            const char *letters = "bfnrt", *letter = strchr(letters, at[1]);
            *end++ = letter ? "\b\f\n\r\t"[letter - letters] : at[1];
            at += 2;
        } else {
            *end++ = *at++;
        }
    }
    *end = '\0';
    return *out != '\0';
}
