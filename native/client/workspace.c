/* Finds enabled workspaces, by the same files that git and git_ckpt/config/enabling.py go by. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client.h"

int join(char *out, const char *a, const char *b)
{
    size_t first = strlen(a), second = strlen(b);
    if (first + second + 2 > PATH_MAX)
        return 0;
    memmove(out, a, first);
    out[first] = '/';
    memmove(out + first + 1, b, second + 1);
    return 1;
}

static int exists_in(const char *directory, const char *name)
{
    char path[PATH_MAX];
    return join(path, directory, name) && access(path, F_OK) == 0;
}

int read_text(const char *directory, const char *name, char *out)
{
    char path[PATH_MAX];
    int fd = join(path, directory, name) ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    if (fd < 0)
        return 0;
    ssize_t size = read(fd, out, PATH_MAX - 1);
    close(fd);
    while (size > 0 && (out[size - 1] == '\n' || out[size - 1] == '\r'))
        size--;
    out[size > 0 ? size : 0] = '\0';
    return size > 0;
}

static int resolve(const char *base, const char *target, char *out)
{
    char path[PATH_MAX];
    return target[0] == '/' ? realpath(target, out) != NULL : join(path, base, target) && realpath(path, out);
}

static int user_path(const char *variable, const char *usual, const char *name, char *out)
{
    const char *set = getenv(variable), *home = getenv("HOME");
    if (set && *set)
        return join(out, set, name);
    return home && snprintf(out, PATH_MAX, "%s/%s/%s", home, usual, name) < PATH_MAX;
}

/* FNV-1a, as git_ckpt/git/shadow.py has it. */
static uint64_t hash_of_path(const char *path)
{
    uint64_t hash = 14695981039346656037u;
    for (const char *at = path; *at; at++)
        hash = (hash ^ (unsigned char)*at) * 1099511628211u;
    return hash;
}

/* A plain directory's private git directory is named by the hash of its real path. */
static int find_shadow(const char *shadows, const char *directory, char *git_dir)
{
    char real[PATH_MAX], name[17];
    if (!realpath(directory, real))
        return 0;
    snprintf(name, sizeof name, "%016" PRIx64, hash_of_path(real));
    return join(git_dir, shadows, name) && access(git_dir, F_OK) == 0;
}

static int has_spare(const char *git_dir, const char *id)
{
    char text[PATH_MAX];
    return read_text(git_dir, "ckpt/spare", text) && strcmp(text, id) == 0;
}

/* git_ckpt/spare/directory.py leaves a file for each repository's place: its spare's id and its host, and on a
 * second line its git directory. A home can be shared with a host that has other repositories. */
static void look_for_loss(workspaces *found, const char *places, const char *directory)
{
    char name[17], text[PATH_MAX];
    snprintf(name, sizeof name, "%016" PRIx64, hash_of_path(directory));
    if (*found->lost_root || !read_text(places, name, text) || strlen(text) < 18 || text[16] != ' ')
        return;
    char *host = text + 17, *git_dir = strchr(host, '\n');
    if (!git_dir)
        return;
    text[16] = *git_dir++ = '\0';
    if (has_spare(git_dir, text) && exists_in(git_dir, "HEAD") && exists_in(git_dir, "objects") &&
        exists_in(git_dir, "refs") && access(directory, F_OK) == 0)
        return;
    if (!is_our_host(host))
        return;
    strcpy(found->lost_root, directory);
    memcpy(found->lost_spare, text, sizeof found->lost_spare);
}

void mention_loss(const workspaces *found)
{
    char spares[PATH_MAX], spare[PATH_MAX], marker[PATH_MAX];
    if (!*found->lost_root)
        return;
    for (int i = 0; i < found->count; i++) /* it may only have been moved */
        if (strcmp(found->each[i].root, found->lost_root) != 0 && has_spare(found->each[i].common, found->lost_spare) &&
            access(found->lost_root, F_OK) != 0)
            return;
    if (!user_path("XDG_STATE_HOME", ".local/state", "git-ckpt/spares", spares) ||
        !join(spare, spares, found->lost_spare) || !join(marker, spare, "gone"))
        return;
    int fd = open(marker, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return;
    close(fd);
    fputs("warning: git ckpt: the repository at '", stderr);
    for (const unsigned char *at = (const unsigned char *)found->lost_root; *at; at++)
        fputc(*at < ' ' || *at == 127 ? '?' : *at, stderr);
    fputs("' is gone, but it has a spare\n", stderr);
    if (access(found->lost_root, F_OK) == 0)
        fprintf(stderr, "hint: 'git ckpt undo' there, or 'git ckpt recover %s', brings it back\n", found->lost_spare);
    else
        fprintf(stderr, "hint: 'git ckpt recover %s' brings it back\n", found->lost_spare);
}

static int find_git_dir(const char *directory, char *git_dir)
{
    char text[PATH_MAX];
    struct stat st;
    if (!join(text, directory, ".git") || stat(text, &st) < 0)
        return 0;
    if (S_ISDIR(st.st_mode))
        return realpath(text, git_dir) != NULL;
    return read_text(directory, ".git", text) && strncmp(text, "gitdir: ", 8) == 0 &&
           resolve(directory, text + 8, git_dir);
}

/* A copy of a linked worktree has its original's git directory, but it is another workspace.
 * git_ckpt/git/repository.py decides this in the same way. */
static int find_own_dir(workspace *self, const char *git_dir)
{
    char text[PATH_MAX], original[PATH_MAX], its_git_dir[PATH_MAX], of_copy[32];
    if (!read_text(git_dir, "gitdir", text))
        return join(self->own, git_dir, "ckpt");
    snprintf(of_copy, sizeof of_copy, "ckpt-copy-%016" PRIx64, hash_of_path(self->root));
    int is_copy = exists_in(git_dir, of_copy);
    if (!is_copy && resolve(git_dir, text, original)) { /* otherwise the original has been moved here */
        *strrchr(original, '/') = '\0';
        is_copy = strcmp(original, self->root) != 0 && find_git_dir(original, its_git_dir) &&
                  strcmp(its_git_dir, git_dir) == 0;
    }
    return join(self->own, git_dir, is_copy ? of_copy : "ckpt");
}

static int is_enabled(workspace *self)
{
    if (join(self->enabler, self->common, "ckpt/enabled") && access(self->enabler, F_OK) == 0)
        return 1;
    if (!user_path("XDG_CONFIG_HOME", ".config", "git-ckpt/enabled", self->enabler) ||
        access(self->enabler, F_OK) != 0 || exists_in(self->common, "ckpt/disabled"))
        return 0;
    /* "All repositories" is not a home directory full of dotfiles, nor one that a line only mentions. */
    char home[PATH_MAX];
    if (getenv("HOME") && realpath(getenv("HOME"), home) && strcmp(home, self->root) == 0)
        return 0;
    return !self->is_visited || exists_in(self->common, "ckpt/journal.db");
}

/* Another user's settings can name commands, so root acts there only after its own `git ckpt enable`. */
static int has_consent_of_root(const char *common)
{
    char name[64], path[PATH_MAX];
    snprintf(name, sizeof name, "git-ckpt/enabled-as-root/%016" PRIx64, hash_of_path(common));
    return geteuid() == 0 && user_path("XDG_CONFIG_HOME", ".config", name, path) && access(path, F_OK) == 0;
}

static void consider(workspaces *found, int inner, const char *directory, const char *git_dir, int is_visited)
{
    workspace *self = &found->each[found->count];
    char text[PATH_MAX];
    struct stat st;
    self->is_visited = is_visited;
    if (!realpath(directory, self->root) || !find_own_dir(self, git_dir) || !exists_in(git_dir, "HEAD") ||
        stat(git_dir, &st) < 0 ||
        !resolve(git_dir, read_text(git_dir, "commondir", text) ? text : ".", self->common) ||
        (st.st_uid != geteuid() && !has_consent_of_root(self->common)))
        return;
    for (int i = 0; i < found->count; i++) {
        /* A worktree inside another of the same repository is no part of that one. */
        if (strcmp(found->each[i].root, self->root) == 0 ||
            (i >= inner && strcmp(found->each[i].common, self->common) == 0))
            return;
    }
    found->count += is_enabled(self) && find_side(self);
}

void find_workspaces(workspaces *found, const char *path, int is_visited)
{
    char directory[PATH_MAX], git_dir[PATH_MAX], shadows[PATH_MAX], places[PATH_MAX];
    if (path[0] != '/' || strlen(path) >= PATH_MAX)
        return;
    if (!realpath(path, directory))
        strcpy(directory, path);
    int has_shadows = user_path("XDG_STATE_HOME", ".local/state", "git-ckpt/shadows", shadows) &&
                      access(shadows, F_OK) == 0;
    int has_places = user_path("XDG_STATE_HOME", ".local/state", "git-ckpt/places", places);
    /* The search goes on above a repository, which may be nested in an enabled one. */
    for (int inner = found->count; directory[0] && found->count < MOST_WORKSPACES; *strrchr(directory, '/') = '\0') {
        for (int i = 0; i < inner; i++)
            if (strcmp(found->each[i].root, directory) == 0)
                return;
        if (has_places)
            look_for_loss(found, places, directory);
        if (find_git_dir(directory, git_dir) || (has_shadows && find_shadow(shadows, directory, git_dir)))
            consider(found, inner, directory, git_dir, is_visited);
    }
}

long workspace_setting(const workspace *self, const char *key, long otherwise)
{
    char text[PATH_MAX];
    size_t length = strlen(key);
    if (read_text(self->side, "hook-settings", text) || read_text(self->own, "hook-settings", text))
        for (char *line = strtok(text, "\n"); line; line = strtok(NULL, "\n"))
            if (strncmp(line, key, length) == 0 && line[length] == '=')
                return strtol(line + length + 1, NULL, 10);
    return otherwise;
}

static int create(const char *directory, const char *name, int flags)
{
    char path[PATH_MAX];
    int fd = join(path, directory, name) ? open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | flags, 0600) : -1;
    return fd >= 0 && close(fd) == 0;
}

int note_outcome(const workspace *where, const char *failure)
{
    char path[PATH_MAX];
    if (!failure) {
        if (join(path, where->side, "warned"))
            unlink(path);
        return 0;
    }
    /* An empty file usually fits on a full disk. If not, hooks count as on only from now. */
    if (!create(where->own, "missed", O_TRUNC))
        utimensat(AT_FDCWD, where->enabler, NULL, 0);
    return create(where->side, "warned", O_EXCL) || !exists_in(where->side, "warned");
}
