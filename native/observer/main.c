#include "observer.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static const char USAGE[] =
    "usage: git-ckpt-observe --log DIR [--inside|--save|--private|--skip PREFIX]...\n"
    "                        [--private-name|--skip-name GLOB]... [--ours PROGRAM]...\n"
    "                        [--budget BYTES] [--deadline MILLISECONDS] -- COMMAND...\n"
    "   or: git-ckpt-observe --shell-line LINE\n";

int main(int count, char **arguments)
{
    if (count == 3 && strcmp(arguments[1], "--shell-line") == 0)
        run_shell_line(arguments[2]);
    char **command = count > 1 ? parse_options(arguments + 1) : NULL;
    if (!command || !*command || !options.log) {
        fputs(USAGE, stderr);
        return OBSERVER_FAILED;
    }
    if (log_create(options.log))
        run_observed(command);
    fprintf(stderr, "warning: git ckpt cannot observe this command: '%s': %s\n", options.log, strerror(errno));
    run_unobserved(command);
}
