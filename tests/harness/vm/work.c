/* work MIB CPU_SECONDS WAIT_SECONDS
 *
 * Holds that memory, uses that much more CPU time, and waits. It prints what the kernel says of it:
 * `held KIB` once it has the memory, and `cpu SECONDS` at its end. It is C because Python takes
 * seconds to start under emulation.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static void work(size_t bytes, double cpu, int wait) {
    char line[256];
    long held;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
    if (bytes && mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, -1, 0) == MAP_FAILED) exit(1);
    FILE *rollup = fopen("/proc/self/smaps_rollup", "r");
    while (fgets(line, sizeof line, rollup))
        if (sscanf(line, "Anonymous: %ld", &held) == 1) dprintf(1, "held %ld\n", held);
    for (clock_t end = clock() + cpu * CLOCKS_PER_SEC; clock() < end;)
        for (volatile int i = 0; i < 100000; i++) continue;
    sleep(wait);
    exit(0);
}

static double cpu_time(int who) {
    struct rusage used;
    getrusage(who, &used);
    return used.ru_utime.tv_sec + used.ru_stime.tv_sec +
           (used.ru_utime.tv_usec + used.ru_stime.tv_usec) / 1e6;
}

int main(int argc, char **argv) {
    int status;
    if (argc != 4) return 2;
    /* A child does the work, so that its end is counted too, even if the kernel kills it. */
    if (fork() == 0) work((size_t)atol(argv[1]) << 20, atof(argv[2]), atoi(argv[3]));
    wait(&status);
    dprintf(1, "cpu %f\n", cpu_time(RUSAGE_SELF) + cpu_time(RUSAGE_CHILDREN));
    if (WIFSIGNALED(status)) raise(WTERMSIG(status));
    return WEXITSTATUS(status);
}
