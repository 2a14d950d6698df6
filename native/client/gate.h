/* The client's side of the approval gate. The verdict itself is Python's: see git_ckpt/gate.py. */
#ifndef CKPT_GATE_H
#define CKPT_GATE_H

#include "client.h"

/* As `request`, for one that takes no lock. If the daemon is busy with a checkpoint or cannot answer, a process
 * of its own is asked, with a deadline of its own. */
const char *request_patiently(const hook *self, const workspace *where, const message *fields, message *reply);

/* Returns a descriptor of the terminal where a person can be asked, or -1 if nobody is there. */
int open_terminal(void);
/* Discards what was typed or pasted ahead, including the part of a paste that is still on its way.
 * Returns the number of lines. */
int discard_input(int terminal);
/* Returns 1 for a yes. What was typed before the question is no answer to it. */
int confirm(int terminal, const char *question);

#endif
