/* The hooks before and after a typed line:
 *   begin --session PID                           the line on stdin
 *   end --session PID --status N [--dir DIR]      the same, if the directory where it began is given
 * After the relay has tried, either also gets its `--call ID --started MILLISECONDS`, and repeats the same request.
 * `begin` exits with CANCELLED if the gate holds the line, and the shell's hook then runs none of it.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client.h"
#include "gate.h"

#define MOST_LINE (1 << 20) /* more than the classifier reads */
#define MOST_WORDS 64
#define CANCELLED 77
#define UNCHECKED "GIT_CKPT_UNCHECKED=1 "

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

static int starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* The lines that run even when the gate is broken, so that a person can always mend it or leave. */
static int is_way_out(const char *line)
{
    static const char *const commands[] = {"git ckpt", "git-ckpt", "cd", "exit", "logout"};
    line += strspn(line, " \t");
    if (starts_with(line, UNCHECKED))
        return 1;
    const char *rest = line + strcspn(line, ";&|<>`(\n");
    if (rest[strspn(rest, "\n")] || strstr(line, "ckpt push"))
        return 0;
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++)
        if (starts_with(line, commands[i]) && strchr(" \n", line[strlen(commands[i])]))
            return 1;
    return 0;
}

/* Sends the common fields with a verb and one more field, by `request` or one like it. */
static const char *send_with(const char *(*send)(const hook *, const workspace *, const message *, message *),
                             const hook *self, const workspace *where, message *fields, const char *verb,
                             const char *key, const char *value, message *reply)
{
    size_t common = fields->size;
    message_add(fields, "verb", verb);
    message_add(fields, key, value);
    const char *failure = send(self, where, fields, reply);
    fields->size = common;
    return failure;
}

/* The rest of a paste must neither answer the gate nor run without the line that the gate held. */
static void drop_typed_ahead(int terminal)
{
    int lines = terminal < 0 ? 0 : discard_input(terminal);
    if (lines)
        dprintf(terminal, "\r\nwarning: git ckpt stopped at this line, and dropped %d more typed or pasted after it\r\n",
                lines);
}

static const char *ask(hook *self, int terminal, const char *question)
{
    drop_typed_ahead(terminal);
    int is_yes = confirm(terminal, question);
    self->started = now(); /* a person's time to think is not the checkpoint's */
    return is_yes ? "confirmed" : "declined";
}

/* What the gate decides in one workspace, as git_ckpt/shells.py names it. `earlier` is what it decided in the last. */
static const char *decide(hook *self, const workspace *where, message *fields, const char *earlier)
{
    message reply = {0};
    int terminal = open_terminal();
    const char *failure = send_with(request_patiently, self, where, fields, "review", "can_ask",
                                    terminal < 0 ? "0" : "1", &reply);
    const char *line = message_get(fields, "line"), *action = message_get(&reply, "action"), *decision;
    int is_whole = strcmp(message_get(fields, "cut"), "0") == 0;
    if (failure && is_whole && is_way_out(line)) {
        decision = "unchecked";
    } else if (failure) {
        fprintf(stderr, "git ckpt denied this: its gate is on, and could not check the line: %s\n", failure);
        decision = "failed";
        if (!line[strspn(line, "\n")] && terminal >= 0) /* no way out can be seen in a line that is kept private */
            decision = ask(self, terminal, "git ckpt: the shell kept this line private");
        else
            fputs("hint: 'git ckpt' commands still run, and so does a line that begins with " UNCHECKED "\n", stderr);
    } else if (strcmp(action, "run") == 0) {
        decision = *message_get(&reply, "decision") ? "approved" : "passed";
    } else if (strcmp(action, "ask") == 0) {
        decision = strcmp(earlier, "confirmed") == 0 ? earlier : ask(self, terminal, message_get(&reply, "message"));
    } else {
        drop_typed_ahead(terminal);
        fprintf(stderr, "%s\n", message_get(&reply, "message"));
        decision = "denied";
    }
    if (terminal >= 0)
        close(terminal);
    message_free(&reply);
    return decision;
}

static int is_refusal(const char *decision)
{
    return strcmp(decision, "denied") == 0 || strcmp(decision, "declined") == 0 || strcmp(decision, "failed") == 0;
}

static void warn_of(const workspace *where, const char *failure)
{
    if (note_outcome(where, failure) && failure)
        fprintf(stderr, "warning: git ckpt took no checkpoint: %s\n", failure);
}

/* Begins the line in one workspace, and returns the gate's decision, or "" if it is off there. */
static const char *begin(hook *self, const workspace *where, message *fields, const char *earlier)
{
    message reply = {0};
    const char *decision = "", *failure = NULL;
    int is_gated = workspace_setting(where, "gate_shell", 0) != 0;
    if (!is_gated) {
        failure = send_with(request, self, where, fields, "begin", "decision", "", &reply);
        is_gated = !failure && *message_get(&reply, "gated"); /* it has only just been turned on */
    }
    if (is_gated) {
        decision = decide(self, where, fields, earlier);
        failure = send_with(request, self, where, fields, "begin", "decision", decision, &reply);
    }
    if (!is_refusal(decision))
        warn_of(where, failure);
    if (!failure)
        fputs(message_get(&reply, "stderr"), stderr);
    message_free(&reply);
    return decision;
}

static int begin_everywhere(hook *self, const workspaces *found, message *fields)
{
    const char *decision = "";
    for (int i = 0; i < found->count; i++) {
        decision = begin(self, &found->each[i], fields, decision);
        if (is_refusal(decision)) {
            while (i--)
                send_with(request, self, &found->each[i], fields, "end", "cancelled", "1", NULL);
            return CANCELLED;
        }
    }
    return 0;
}

/* Finds the workspaces that a line concerns, and adds the fields that say what it is and where it began. */
static void describe(const char *line, const char *began_in, const char *here, workspaces *found, message *fields)
{
    const char *directory = *began_in ? began_in : here;
    find_workspaces(found, directory, 0);
    find_named(found, line, directory);
    if (strcmp(here, directory) != 0)
        find_workspaces(found, here, 1);
    message_add(fields, "directory", directory);
    message_add(fields, "line", line);
}

int shell_hook(hook *self, char **arguments)
{
    static workspaces found;
    char here[PATH_MAX] = "";
    if (!getcwd(here, sizeof here))
        snprintf(here, sizeof here, "%s", getenv("PWD") ? getenv("PWD") : "");
    int is_begin = strcmp(arguments[0], "begin") == 0;
    const char *began_in = option(arguments, "--dir");
    message line = {0}, fields = {0};
    int is_cut = message_read_text(&line, is_begin || *began_in ? STDIN_FILENO : -1, MOST_LINE);
    describe(line.data, began_in, here, &found, &fields);
    mention_loss(&found);

    if (*option(arguments, "--started"))
        self->started = atoll(option(arguments, "--started"));
    if (*option(arguments, "--call"))
        message_add(&fields, "call", option(arguments, "--call"));
    else
        message_add_number(&fields, "call", getpid());
    message_add(&fields, "session", option(arguments, "--session"));
    message_add(&fields, "status", option(arguments, "--status"));
    message_add_number(&fields, "cut", is_cut);
    message_add(&fields, "path", getenv("PATH") ? getenv("PATH") : "");
    int status = is_begin ? begin_everywhere(self, &found, &fields) : 0;
    for (const workspace *each = found.each; !is_begin && each < found.each + found.count; each++) {
        const char *failure = send_with(request, self, each, &fields, "end", "cancelled", "", NULL);
        if (failure)
            warn_of(each, failure);
    }
    message_free(&line);
    message_free(&fields);
    return status;
}

int relay_shell_hook(const hook *self, const message *call, const char *session)
{
    static workspaces found;
    char here[PATH_MAX];
    if (!getcwd(here, sizeof here))
        return 0;
    message fields = {0}, reply = {0};
    found.count = 0;
    found.lost_root[0] = '\0';
    describe(message_get(call, "line"), message_get(call, "dir"), here, &found, &fields);
    static const char *const passed_on[] = {"verb", "call", "status", "path"};
    for (size_t i = 0; i < sizeof passed_on / sizeof *passed_on; i++)
        message_add(&fields, passed_on[i], message_get(call, passed_on[i]));
    message_add(&fields, "session", session);
    message_add(&fields, "relayed", "1");

    int is_begin = strcmp(message_get(call, "verb"), "begin") == 0;
    int is_done = !*found.lost_root && found.count <= 1;
    if (is_done && found.count) /* a reply with any field needs the client */
        is_done = request_briefly(self, found.each, &fields, is_begin ? &reply : NULL) && !reply.size;
    if (is_done && found.count && is_begin)
        note_outcome(found.each, NULL);
    message_free(&fields);
    message_free(&reply);
    return is_done;
}
