/* The caller's lists and limits, from the command line or from a file. */
#include "observer.h"

#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define FILE_HEADER "git-ckpt-observer-options 1"
#define MOST_WORDS 4096

typedef struct {
    const char *each[MOST_WORDS / 2];
    size_t count;
} list;

settings options = {.budget = 1LL << 30, .deadline = 5000};
static list prefixes[SKIP + 1], private_names, skipped_names, our_programs;

static bool add(list *to, const char *value)
{
    if (to->count == COUNT(to->each))
        return false;
    to->each[to->count++] = value;
    return true;
}

static long long number(const char *text)
{
    char *end;
    long long value = strtoll(text, &end, 10);
    return *text && !*end ? value : -1;
}

static bool set_option(const char *name, const char *value)
{
    static const char *const ZONES[] = {
        [INSIDE] = "--inside", [SAVE] = "--save", [PRIVATE] = "--private", [SKIP] = "--skip"};
    for (size_t i = 0; i < COUNT(ZONES); i++)
        if (strcmp(name, ZONES[i]) == 0)
            return value[0] == '/' && add(&prefixes[i], value);
    if (strcmp(name, "--private-name") == 0)
        return add(&private_names, value);
    if (strcmp(name, "--skip-name") == 0)
        return add(&skipped_names, value);
    if (strcmp(name, "--ours") == 0)
        return add(&our_programs, value);
    if (strcmp(name, "--log") == 0)
        options.log = value;
    else if (strcmp(name, "--logs") == 0)
        options.logs = value;
    else if (strcmp(name, "--budget") == 0 && number(value) >= 0)
        options.budget = number(value);
    else if (strcmp(name, "--deadline") == 0 && number(value) >= 20 && number(value) <= INT_MAX)
        options.deadline = (int)number(value);
    else
        return false;
    return true;
}

char **parse_options(char **words)
{
    for (; *words && strcmp(*words, "--") != 0; words += 2)
        if (!words[1] || !set_option(words[0], words[1]))
            return NULL;
    return *words ? words + 1 : words;
}

bool load_options(const char *path)
{
    static char text[1 << 18], *words[MOST_WORDS + 1];
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    size_t size = fread(text, 1, sizeof text - 1, file), count = 0;
    fclose(file);
    for (char *at = text; at < text + size && count < MOST_WORDS; at += strlen(at) + 1)
        words[count++] = at;
    bool is_whole = count > 0 && count < MOST_WORDS && size < sizeof text - 1 && text[size - 1] == '\0';
    return is_whole && strcmp(words[0], FILE_HEADER) == 0 && parse_options(words + 1);
}

/* The length of the longest prefix that holds the path, or 0. */
static size_t longest_match(const list *among, const char *path)
{
    size_t longest = 0;
    for (size_t i = 0; i < among->count; i++) {
        size_t length = strlen(among->each[i]);
        if (length > longest && strncmp(path, among->each[i], length) == 0 &&
            (length == 1 || path[length] == '/' || path[length] == '\0'))
            longest = length;
    }
    return longest;
}

/* A glob that ends in a slash matches only a name that is not the last. */
static bool has_name(const list *among, const char *path)
{
    char name[PATH_MAX];
    for (size_t size; *(path += strspn(path, "/")); path += size) {
        size = strcspn(path, "/");
        for (size_t i = 0; i < among->count; i++) {
            const char *glob = among->each[i];
            bool wants_slash = glob[0] && glob[strlen(glob) - 1] == '/' && path[size];
            *(char *)mempcpy(name, path, size + wants_slash) = '\0';
            if (fnmatch(glob, name, 0) == 0)
                return true;
        }
    }
    return false;
}

zone zone_of(const char *path)
{
    if (longest_match(&prefixes[INSIDE], path))
        return INSIDE;
    zone found = SAVE;
    size_t longest = 0;
    for (zone each = SAVE; each <= SKIP; each++) {
        size_t length = longest_match(&prefixes[each], path);
        if (length && length >= longest) {
            longest = length;
            found = each;
        }
    }
    if (found == SAVE && has_name(&skipped_names, path))
        return SKIP;
    return found == SAVE && has_name(&private_names, path) ? PRIVATE : found;
}

bool is_our_program(const struct stat *program)
{
    struct stat st;
    for (size_t i = 0; i < our_programs.count; i++)
        if (stat(our_programs.each[i], &st) == 0 && st.st_dev == program->st_dev && st.st_ino == program->st_ino)
            return true;
    return false;
}
