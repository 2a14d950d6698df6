/* Writes the observer's filter to standard output, in place of installing it. */
#include "observer/observer.h"

#include <linux/filter.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

static long print_filter(const struct sock_fprog *program)
{
    return (long)fwrite(program->filter, sizeof *program->filter, program->len, stdout);
}

#define syscall(number, operation, flags, program) ((void)(flags), print_filter(program))
#include "observer/calls.c"

int main(void)
{
    return install_filter() <= 0;
}
