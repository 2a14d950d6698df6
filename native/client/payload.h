/* An agent's payload: JSON of any size, or garbage. It is skimmed, never checked; the daemon does the parsing. */
#ifndef CKPT_PAYLOAD_H
#define CKPT_PAYLOAD_H

#include "client.h"

/* Reads all of a descriptor into a string that fits in a request. Returns 1 if huge strings in it had to be cut. */
int payload_read(message *self, int fd);
/* Where the value of the first field with this key begins, at most `depth` objects deep; or NULL. */
const char *payload_field(const char *payload, const char *key, int depth);
/* Decodes that value, or its first element, into PATH_MAX bytes, cutting it to fit. Returns 0 if it is no text. */
int payload_string(const char *payload, const char *key, int depth, char *out);

#endif
