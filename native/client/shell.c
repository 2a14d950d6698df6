/* The hooks before and after a typed line:
 *   begin --session PID                           the line on stdin
 *   end --session PID --status N [--dir DIR]      the same, if the directory where it began is given
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client.h"

#define MOST_LINE (128 << 10)
#define MOST_WORDS 64

static const char *option(char **arguments, const char *name)
{
    for (; arguments[0] && arguments[1]; arguments++)
        if (strcmp(arguments[0], name) == 0)
            return arguments[1];
    return "";
}

/* Where a word would lead if it were a path, worked out from its text: the line may remove any of it. */
static int as_path(const char *word, const char *directory, char *out)
{
    char joined[PATH_MAX];
    const char *home = getenv("HOME");
    int is_home = home && word[0] == '~' && (!word[1] || word[1] == '/');
    if (!join(joined, is_home ? home : word[0] == '/' ? "" : directory, word + is_home))
        return 0;
    char *end = out, *rest;
    for (char *name = strtok_r(joined, "/", &rest); name; name = strtok_r(NULL, "/", &rest)) {
        if (strcmp(name, "..") == 0)
            while (end > out && *--end != '/')
                continue;
        else if (strcmp(name, ".") != 0 && (size_t)(end - out) + strlen(name) + 2 <= PATH_MAX)
            end += sprintf(end, "/%s", name);
    }
    *end = '\0';
    return end > out;
}

/* Adds the workspaces that a line's words point into, as in `cd ../other && make`. Each is only a guess,
 * which costs that workspace an idle entry if it is wrong. */
void find_named(workspaces *found, const char *line, const char *directory)
{
    char word[PATH_MAX], path[PATH_MAX];
    for (int words = 0; *line && words < MOST_WORDS; words++) {
        size_t size = 0;
        line += strspn(line, " \t\n;&|()<>=`");
        for (char quote = 0; *line && (quote || !strchr(" \t\n;&|()<>=`", *line)); line++) {
            if (quote ? *line == quote : *line == '"' || *line == '\'') {
                quote = quote ? 0 : *line;
                continue;
            }
            line += *line == '\\' && line[1] && quote != '\'';
            if (size < sizeof word - 1)
                word[size++] = *line;
        }
        word[size] = '\0';
        if (size && word[0] != '-' && as_path(word, directory, path) && (strchr(word, '/') || access(path, F_OK) == 0))
            find_workspaces(found, path, 1);
    }
}

int shell_hook(hook *self, char **arguments)
{
    static workspaces found;
    char here[PATH_MAX] = "";
    if (!getcwd(here, sizeof here))
        snprintf(here, sizeof here, "%s", getenv("PWD") ? getenv("PWD") : "");
    int is_begin = strcmp(arguments[0], "begin") == 0;
    const char *began_in = option(arguments, "--dir"), *directory = *began_in ? began_in : here;
    message line = {0}, fields = {0}, reply = {0};
    message_slurp(&line, is_begin || *began_in ? STDIN_FILENO : -1, MOST_LINE);

    find_workspaces(&found, directory, 0);
    find_named(&found, line.data, directory);
    if (strcmp(here, directory) != 0)
        find_workspaces(&found, here, 1);

    message_add(&fields, "verb", arguments[0]);
    message_add(&fields, "session", option(arguments, "--session"));
    message_add(&fields, "status", option(arguments, "--status"));
    message_add(&fields, "directory", directory);
    message_add(&fields, "line", line.data);
    message_add_number(&fields, "call", getpid());
    for (const workspace *each = found.each; each < found.each + found.count; each++) {
        const char *failure = request(self, each, &fields, is_begin ? &reply : NULL);
        if ((is_begin || failure) && note_outcome(each, failure))
            fprintf(stderr, "warning: git ckpt took no checkpoint: %s\n", failure);
        if (!failure)
            fputs(message_get(&reply, "stderr"), stderr);
    }
    message_free(&line);
    message_free(&fields);
    message_free(&reply);
    return 0;
}
