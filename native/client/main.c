/* git-ckpt-hook PYTHON COMMAND [ARGUMENT...] */
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "client.h"

int main(int count, char **arguments)
{
    signal(SIGPIPE, SIG_IGN);
    if (count >= 3) {
        hook self = {arguments[0], arguments[1], now()};
        if (strcmp(arguments[2], "begin") == 0 || strcmp(arguments[2], "end") == 0)
            return shell_hook(&self, arguments + 2);
        if (strcmp(arguments[2], "agent") == 0)
            return agent_hook(&self, arguments + 2);
        if (strcmp(arguments[2], "relay") == 0 && count == 5)
            return start_relay(&self, arguments[4]);
        if (strcmp(arguments[2], "editor") == 0)
            return editor_hook(&self);
    }
    fputs("this program is run by the hooks that 'git ckpt init' and 'git ckpt install' set up\n", stderr);
    return 1; /* to an agent, 2 would mean "block the call" */
}
