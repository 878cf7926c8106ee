/* A job's program that reports what it uses, by the kernel's own counts.
 *
 *   work ACTION...
 *
 *   burn S        use S seconds of CPU          hold MIB     hold that much more memory
 *   sleep S       wait                          free         let go of it
 *   await FILE    wait until it exists          cache MIB    write a file and read it back
 *   exit N        end with that status          share MIB S  four workers fill one shared
 *   signal N      end by that signal                         mapping, and hold it for S seconds
 *   run CMD...    become that command
 *
 * It appends lines of JSON to $WORK_LOG: before each action, every second while it waits, every
 * 20 ms of CPU while it burns, and every 2 MiB while it grows, so that a kill loses next to nothing.
 * The actions run in a child, and the parent adds a last line, which has the cost of the exit too.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MIB (1L << 20)
#define WORKERS 4

static int log_file, run;
static char host[64];
static long table_bytes;

static void check(int fine, const char *what) {
    if (!fine) {
        perror(what);
        _exit(70);
    }
}

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static long count(const char *path, const char *key) {
    char text[8192] = "";
    int file = open(path, O_RDONLY);
    check(read(file, text, sizeof text - 1) > 0 && strstr(text, key), path);
    close(file);
    return atol(strstr(text, key) + strlen(key));
}

static void report(const char *action, int status) {
    struct rusage reaped;
    getrusage(RUSAGE_CHILDREN, &reaped);
    double cpu = seconds(CLOCK_PROCESS_CPUTIME_ID) + reaped.ru_utime.tv_sec +
                 reaped.ru_stime.tv_sec + (reaped.ru_utime.tv_usec + reaped.ru_stime.tv_usec) / 1e6;
    const char *step = getenv("SLURM_STEP_ID");
    dprintf(log_file,
            "{\"host\": \"%s\", \"pid\": %d, \"step\": \"%s\", \"action\": \"%s\", \"time\": %.3f, "
            "\"cpu\": %.4f, \"held\": %ld, \"read\": %ld, \"written\": %ld, \"status\": %d}\n",
            host, run, step ? step : "batch", action, seconds(CLOCK_REALTIME), cpu,
            count("/proc/self/status", "RssAnon:") * 1024 + table_bytes,
            count("/proc/self/io", "rchar:"), count("/proc/self/io", "wchar:"), status);
}

static void *map(long size, int sharing) {
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    check(start != MAP_FAILED, "mmap");
    return start;
}

static void pause_for(double duration, const char *gate, const char *action) {
    double end = seconds(CLOCK_MONOTONIC) + duration;
    for (int tick = 1; gate ? access(gate, F_OK) : seconds(CLOCK_MONOTONIC) < end; tick++) {
        usleep(250000);
        if (tick % 4 == 0) report(action, 0);
    }
}

/* A byte in FILE.waiting tells the test that one more program has come this far. */
static void await(const char *gate) {
    char path[4096];
    snprintf(path, sizeof path, "%s.waiting", gate);
    check(write(open(path, O_WRONLY | O_CREAT | O_APPEND, 0644), ".", 1) == 1, path);
    pause_for(0, gate, "await");
}

static void burn(double duration) {
    double now = seconds(CLOCK_PROCESS_CPUTIME_ID), end = now + duration;
    while (now < end) {
        for (double next = now + 0.02; now < next; now = seconds(CLOCK_PROCESS_CPUTIME_ID))
            for (volatile int i = 0; i < 100000; i++) continue;
        report("burn", 0);
    }
}

static void cache(long mib) {
    static char block[MIB / 16];
    char path[128];
    snprintf(path, sizeof path, "cache.%s.%d", host, run);
    int file = open(path, O_RDWR | O_CREAT | O_TRUNC, 0600);
    for (long i = 0; i < 16 * mib; i++) check(write(file, block, sizeof block) > 0, path);
    lseek(file, 0, SEEK_SET);
    while (read(file, block, sizeof block) > 0) continue;
    close(file);
}

static void share(long size, double duration) {
    long page = getpagesize(), part = size / WORKERS;
    char *table = map(size, MAP_SHARED), byte;
    int filled[2], finish[2];
    check(!pipe(filled) && !pipe(finish), "pipe");
    for (int worker = 0; worker < WORKERS; worker++) {
        if (fork()) continue;
        memset(table + worker * part, 1, part);
        close(filled[1]);
        close(finish[1]);
        _exit(read(finish[0], &byte, 1));
    }
    close(filled[1]);
    check(read(filled[0], &byte, 1) == 0, "pipe");
    unsigned char *resident = malloc(size / page);
    check(!mincore(table, size, resident), "mincore");
    for (long i = 0; i < size / page; i++) table_bytes += (resident[i] & 1) * page;
    report("share", 0);
    pause_for(duration, NULL, "share");
    close(finish[1]);
    while (wait(NULL) > 0) continue;
    munmap(table, size);
    table_bytes = 0;
}

static int act(char **words) {
    char *held = NULL;
    long size = 0;
    while (*words) {
        const char *action = *words++;
        report(action, 0);
        if (!strcmp(action, "burn")) {
            burn(atof(*words++));
        } else if (!strcmp(action, "hold")) {
            long grown = size + atol(*words++) * MIB;
            held = held ? mremap(held, size, grown, MREMAP_MAYMOVE) : map(grown, MAP_PRIVATE);
            check(held != MAP_FAILED, "mremap");
            for (; size < grown; size += MIB) {
                memset(held + size, 1, MIB);
                if (size / MIB % 2) report(action, 0);
            }
        } else if (!strcmp(action, "free")) {
            munmap(held, size);
            held = NULL;
            size = 0;
        } else if (!strcmp(action, "sleep")) {
            pause_for(atof(*words++), NULL, action);
        } else if (!strcmp(action, "await")) {
            await(*words++);
        } else if (!strcmp(action, "cache")) {
            cache(atol(*words++));
        } else if (!strcmp(action, "share")) {
            share(atol(words[0]) * MIB, atof(words[1]));
            words += 2;
        } else if (!strcmp(action, "exit")) {
            return atoi(*words);
        } else if (!strcmp(action, "signal")) {
            raise(atoi(*words++));
        } else {
            check(!strcmp(action, "run") && execvp(*words, words) == 0, action);
        }
    }
    report("exit", 0);
    return 0;
}

int main(int argc, char **argv) {
    int status;
    check(argc > 1 && getenv("WORK_LOG"), "no action or no WORK_LOG");
    log_file = open(getenv("WORK_LOG"), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    check(log_file >= 0, "WORK_LOG");
    gethostname(host, sizeof host);
    run = getpid();
    if (!fork()) return act(argv + 1);
    wait(&status);
    report("ended", status);
    if (WIFSIGNALED(status)) raise(WTERMSIG(status));
    return WEXITSTATUS(status);
}
