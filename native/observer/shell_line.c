/* git-ckpt-observe --shell-line LINE, for Claude Code's CLAUDE_CODE_SHELL_PREFIX.
 * Claude Code hands over every line that it runs. Only a tool call's is observed, and only in an enabled workspace
 * for which Python has left options. Hooks, the status line and MCP servers run as they would without us.
 */
#include "observer.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "../client/client.h"

/* A tool call's line evaluates the command, then writes down the directory that it ended in. */
static bool is_tool_call(const char *line)
{
    const char *eval = strstr(line, "eval ");
    return eval && strstr(eval, "pwd -P >");
}

/* A tool call's line is written for the shell in SHELL, which is bash or zsh. */
static char *tool_shell(void)
{
    char *shell = getenv("SHELL");
    if (!shell)
        return "bash";
    const char *slash = strrchr(shell, '/'), *name = slash ? slash + 1 : shell;
    return strstr(name, "bash") || strstr(name, "zsh") ? shell : "bash";
}

static bool load_workspace_options(void)
{
    static workspaces found;
    char path[PATH_MAX];
    if (getcwd(path, sizeof path))
        find_workspaces(&found, path, 0);
    if (getenv("CLAUDE_PROJECT_DIR"))
        find_workspaces(&found, getenv("CLAUDE_PROJECT_DIR"), 0);
    for (int i = 0; i < found.count; i++)
        if (join(path, found.each[i].own, "observer-options") && access(path, F_OK) == 0)
            return load_options(path) && options.logs;
    return false;
}

/* Before a call that names a setuid program, the daemon leaves a symlink whose target is that program's name. */
static bool find_exemption(const char *line, char program[PATH_MAX])
{
    DIR *listing = join(program, options.logs, "exempt") ? opendir(program) : NULL;
    bool is_found = false;
    if (!listing)
        return false;
    for (struct dirent *entry; !is_found && (entry = readdir(listing));) {
        ssize_t size = readlinkat(dirfd(listing), entry->d_name, program, PATH_MAX - 1);
        program[size > 0 ? size : 0] = '\0';
        is_found = size > 0 && strstr(line, program);
    }
    closedir(listing);
    return is_found;
}

static bool create_log(void)
{
    char name[64], directory[PATH_MAX];
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    snprintf(name, sizeof name, "%lld%09ld-%d", (long long)time.tv_sec, time.tv_nsec, getpid());
    mkdir(options.logs, 0700);
    return join(directory, options.logs, name) && log_create(directory);
}

void run_shell_line(char *line)
{
    char *command[] = {is_tool_call(line) ? tool_shell() : "/bin/sh", "-c", line, NULL}, program[PATH_MAX];
    if (is_tool_call(line) && load_workspace_options() && create_log()) {
        log_record("line", "%s", line);
        if (!find_exemption(line, program))
            run_observed(command);
        log_record("blind", "setuid %s", program);
    }
    run_unobserved(command);
}
