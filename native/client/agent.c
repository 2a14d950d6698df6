/* An agent's hook:
 *   agent AGENT [EVENT]      the agent's payload on stdin
 * The daemon reads the payload and words the answer. Here we only find where to send it, and know what to say
 * when no answer comes: nothing, unless a call must not run unchecked.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client.h"
#include "gate.h"
#include "payload.h"

#define EACH(name, ...) for (const char *const *name = (const char *const[]){__VA_ARGS__, NULL}; *name; name++)
#define REFUSED 2 /* with the reason on stderr, every agent takes this status for a denial */

static int is_before_call(const char *agent, const char *event, const char *payload)
{
    EACH(name, "PreToolUse", "PreSkillShellCommand", "BeforeTool", "preToolUse", "beforeShellExecution",
         "beforeMCPExecution", "before")
        if (strcmp(event, *name) == 0)
            return 1;
    return !*event && strcmp(agent, "copilot") == 0 && payload_field(payload, "toolName", 1) &&
           !payload_field(payload, "toolResult", 1) && !payload_field(payload, "error", 1);
}

static const char *no_opinion(const char *agent, const char *event)
{
    EACH(name, "claude", "codex", "droid")
        if (strcmp(agent, *name) == 0)
            return "";
    return strcmp(event, "beforeSubmitPrompt") == 0 ? "{\"continue\": true}\n" : "{}\n";
}

static int absolute(char *out, const char *base, const char *path)
{
    return path[0] == '/' ? join(out, "", path + 1) : join(out, base, path);
}

/* If the agent was started in another worktree of the same repository, that is its home, and is asked first. */
static void put_home_first(workspaces *found, int started_in)
{
    static workspace home;
    if (started_in == 0 || started_in == found->count || strcmp(found->each[started_in].common, found->each[0].common) != 0)
        return;
    home = found->each[started_in];
    memmove(found->each + 1, found->each, (size_t)started_in * sizeof home);
    found->each[0] = home;
}

/* The workspace that the agent is in, the one that it was started in, and those that the call reaches into. */
static void find_concerned(workspaces *found, const char *payload, const char *here)
{
    char directory[PATH_MAX], text[PATH_MAX], path[PATH_MAX];
    if (!(payload_string(payload, "cwd", 1, text) || payload_string(payload, "workspace_roots", 1, text)))
        strcpy(directory, here);
    else if (!absolute(directory, here, text))
        return;
    find_workspaces(found, directory, 0);
    int started_in = found->count;
    if (getenv("CLAUDE_PROJECT_DIR")) /* most agents set it */
        find_workspaces(found, getenv("CLAUDE_PROJECT_DIR"), 0);
    put_home_first(found, started_in);
    EACH(key, "file_path", "filePath", "notebook_path", "path", "files")
        if (payload_string(payload, *key, 3, text) && absolute(path, directory, text))
            find_workspaces(found, path, 1);
    if (payload_string(payload, "command", 3, text))
        find_named(found, text, directory);
}

static int is_gated(const workspace *where)
{
    return workspace_setting(where, "gate_agents", 0) != 0;
}

/* Returns NULL, or why there is no answer. */
static const char *deliver(const hook *self, const workspace *where, message *fields, int is_before, message *reply)
{
    message_free(reply);
    const char *failure = request(self, where, fields, reply);
    /* Only a checkpoint before a call is worth less for being late. */
    if ((is_before || failure != TOO_SLOW) && note_outcome(where, failure))
        fprintf(stderr, "warning: git ckpt took no checkpoint: %s\n", failure);
    if (!failure)
        fputs(message_get(reply, "stderr"), stderr);
    if (failure && is_before && is_gated(where) && !workspace_setting(where, "required", 0)) {
        size_t size = fields->size; /* a slow checkpoint is no reason to deny a harmless call */
        message_add(fields, "only_review", "1");
        failure = request_patiently(self, where, fields, reply);
        fields->size = size;
    }
    return !failure && *message_get(reply, "unread") ? message_get(reply, "unread") : failure;
}

int agent_hook(hook *self, char **arguments)
{
    static workspaces found;
    const char *agent = arguments[1] ? arguments[1] : "", *given = arguments[1] && arguments[2] ? arguments[2] : "";
    char here[PATH_MAX] = "", event[PATH_MAX] = "";
    message payload = {0}, fields = {0}, reply = {0}, chosen = {0};
    int is_abridged = payload_read(&payload, STDIN_FILENO);
    self->started = now(); /* how long the agent took to write is not ours to answer for */
    if (!getcwd(here, sizeof here))
        *here = '\0';
    if (*given || !(payload_string(payload.data, "hook_event_name", 1, event) ||
                    payload_string(payload.data, "event", 1, event)))
        snprintf(event, sizeof event, "%s", given);
    int is_before = is_before_call(agent, event, payload.data), status = 0;
    find_concerned(&found, payload.data, here);
    mention_loss(&found);

    message_add(&fields, "verb", "agent");
    message_add(&fields, "agent", agent);
    message_add(&fields, "event", given);
    message_add(&fields, "directory", here);
    message_add_number(&fields, "parent", getppid());
    message_add_number(&fields, "abridged", is_abridged);
    EACH(name, "HOME", "PATH", "COPILOT_HOME", "COPILOT_CLI", "CLAUDE_CODE_SESSION_ATTENDED",
         "CLAUDE_CODE_SHELL_PREFIX")
        if (getenv(*name))
            message_add(&fields, *name, getenv(*name));
    message_add(&fields, "payload", payload.data);

    char home_turn[24] = "";
    int has_home = 0;
    for (const workspace *each = found.each; each < found.each + found.count && !status; each++) {
        size_t size = fields.size;
        if (has_home && strcmp(each->common, found.each->common) == 0) {
            message_add(&fields, "home", found.each->root);
            message_add(&fields, "home_turn", home_turn);
        }
        const char *failure = deliver(self, each, &fields, is_before, &reply);
        fields.size = size;
        if (each == found.each && !failure && !each->is_visited) {
            has_home = 1;
            snprintf(home_turn, sizeof home_turn, "%s", message_get(&reply, "turn"));
        }
        int is_required = workspace_setting(each, "required", 0) != 0;
        if (failure && is_before && (is_required || is_gated(each))) {
            fprintf(stderr, "git ckpt denied this: %s, and the call could not be checked: %s\n",
                    is_required ? "'hooks.required' is set" : "its gate is on", failure);
            status = REFUSED;
        } else if (!failure && *message_get(&reply, "output") && (!chosen.size || *message_get(&reply, "decision"))) {
            message_free(&chosen);
            chosen = reply;
            reply = (message){0};
            if (strcmp(message_get(&chosen, "decision"), "deny") == 0)
                break;
            message_add(&fields, "answered", "1");
        }
    }
    if (!status && chosen.size)
        puts(message_get(&chosen, "output"));
    else if (!status)
        fputs(no_opinion(agent, event), stdout);
    message_free(&payload);
    message_free(&fields);
    message_free(&reply);
    message_free(&chosen);
    return status;
}
