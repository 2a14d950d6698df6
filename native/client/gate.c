/* Gets a verdict whatever the daemon is doing, and asks a person. */
#define _GNU_SOURCE
#include "gate.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <termios.h>
#include <unistd.h>

#define PATIENCE 8000 /* milliseconds, beyond the usual deadline */
#define PASTE_GAP 2   /* tenths of a second without input, after which a paste is taken to be over */

const char *request_patiently(const hook *self, const workspace *where, const message *fields, message *reply)
{
    int has_daemon = uses_daemon();
    if (has_daemon && !request(self, where, fields, reply))
        return NULL;
    hook alone = *self;
    alone.started = now() + PATIENCE;
    setenv("GIT_CKPT_DAEMON", "0", 1);
    const char *failure = request(&alone, where, fields, reply);
    if (has_daemon)
        unsetenv("GIT_CKPT_DAEMON");
    return failure;
}

int open_terminal(void)
{
    int terminal = open("/dev/tty", O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (terminal < 0 || tcgetpgrp(terminal) == getpgrp())
        return terminal;
    close(terminal); /* reading it from the background would stop us */
    return -1;
}

int discard_input(int terminal)
{
    struct termios before, raw;
    if (tcgetattr(terminal, &before) < 0)
        return 0;
    raw = before;
    raw.c_lflag &= ~(tcflag_t)(ICANON | ECHO | ISIG);
    raw.c_cc[VMIN] = 0;
    raw.c_cc[VTIME] = PASTE_GAP;
    tcsetattr(terminal, TCSANOW, &raw);
    char chunk[4096];
    int lines = 0, is_in_line = 0;
    ssize_t size;
    while ((size = read(terminal, chunk, sizeof chunk)) > 0 && !memchr(chunk, '\003', (size_t)size))
        for (ssize_t i = 0; i < size; i++) {
            int is_text = chunk[i] != '\r' && chunk[i] != '\n';
            lines += is_text && !is_in_line;
            is_in_line = is_text;
        }
    tcsetattr(terminal, TCSANOW, &before);
    return lines;
}

int confirm(int terminal, const char *question)
{
    struct termios before, asking;
    if (tcgetattr(terminal, &before) < 0)
        return 0;
    /* A line editor may hold the terminal. Ctrl-C ends the answer, so that we live to put the modes back. */
    asking = before;
    asking.c_iflag = (asking.c_iflag | ICRNL) & ~(tcflag_t)(INLCR | IGNCR);
    asking.c_oflag |= OPOST | ONLCR;
    asking.c_lflag = (asking.c_lflag | ICANON | ECHO | ECHOE) & ~(tcflag_t)ISIG;
    asking.c_cc[VEOL] = '\003';
    tcsetattr(terminal, TCSAFLUSH, &asking);
    dprintf(terminal, "%s%s\nRun it? [y/N] ", before.c_lflag & ICANON ? "" : "\n", question);

    char answer[4097];
    ssize_t size;
    while ((size = read(terminal, answer, sizeof answer - 1)) < 0 && errno == EINTR)
        continue;
    answer[size > 0 ? size : 0] = '\0';
    if (!strchr(answer, '\n'))
        dprintf(terminal, "\n");
    tcsetattr(terminal, TCSADRAIN, &before);
    return strcasecmp(answer, "y\n") == 0 || strcasecmp(answer, "yes\n") == 0;
}
