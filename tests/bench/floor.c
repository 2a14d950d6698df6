/*
 * The floor for a scan: list and lstat a tree on THREADS threads, and keep nothing.
 *
 * usage: floor ROOT THREADS
 * Prints the number of paths that are not directories, and the seconds that the walk took.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

struct job {
    struct job *next;
    char path[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wake = PTHREAD_COND_INITIALIZER;
static struct job *jobs;
static long unfinished, files;

static void push(const char *parent, const char *name)
{
    struct job *job = malloc(sizeof *job + strlen(parent) + strlen(name) + 2);
    if (!job)
        err(1, "malloc");
    sprintf(job->path, "%s/%s", parent, name);
    pthread_mutex_lock(&lock);
    job->next = jobs;
    jobs = job;
    unfinished++;
    pthread_cond_signal(&wake);
    pthread_mutex_unlock(&lock);
}

static long list(const char *path)
{
    DIR *dir = opendir(path);
    if (!dir)
        err(1, "%s", path);
    long found = 0;
    for (struct dirent *entry; (entry = readdir(dir));) {
        const char *name = entry->d_name;
        struct stat st;
        if (!strcmp(name, ".") || !strcmp(name, "..") || !strcmp(name, ".git"))
            continue;
        if (fstatat(dirfd(dir), name, &st, AT_SYMLINK_NOFOLLOW))
            err(1, "%s/%s", path, name);
        if (S_ISDIR(st.st_mode))
            push(path, name);
        else
            found++;
    }
    closedir(dir);
    return found;
}

static void *work(void *unused)
{
    pthread_mutex_lock(&lock);
    while (unfinished) {
        struct job *job = jobs;
        if (!job) {
            pthread_cond_wait(&wake, &lock);
            continue;
        }
        jobs = job->next;
        pthread_mutex_unlock(&lock);
        long found = list(job->path);
        free(job);
        pthread_mutex_lock(&lock);
        files += found;
        unfinished--;
    }
    pthread_cond_broadcast(&wake);
    pthread_mutex_unlock(&lock);
    return unused;
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
    int count = argc == 3 ? atoi(argv[2]) : 0;
    if (count < 1)
        errx(2, "usage: floor ROOT THREADS");
    if (chdir(argv[1]))
        err(1, "%s", argv[1]);

    pthread_t threads[count];
    double start = now();
    push(".", "");
    for (int i = 0; i < count; i++)
        if (pthread_create(&threads[i], NULL, work, NULL))
            errx(1, "cannot start a thread");
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    printf("%ld %f\n", files, now() - start);
    return 0;
}
