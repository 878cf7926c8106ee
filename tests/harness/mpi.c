/* An MPI program whose ranks report their own use, and wait without spinning.

   mpi FOLDER: rank N holds 16(N+1) MiB, writes N+1 MiB and computes for 0.1(N+1) s. It then logs
   its use in FOLDER/rankN, and obeys each file that appears: FOLDER/crashN, FOLDER/leakN, and
   FOLDER/end, at which it computes for 0.2 s more, logs again and exits. */
#include <fcntl.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define MIB (1L << 20)
static int rank;
char *volatile held;

static double cpu_time(void) {
    struct rusage own;
    getrusage(RUSAGE_SELF, &own);
    return own.ru_utime.tv_sec + own.ru_stime.tv_sec +
           (own.ru_utime.tv_usec + own.ru_stime.tv_usec) / 1e6;
}

static void compute(double seconds) {
    for (double until = cpu_time() + seconds; cpu_time() < until;)
        for (volatile int i = 0; i < 100000; i++) {}
}

static void hold(long size) { memset(held = malloc(size), 1, size); }

static char *own(const char *name) {
    static char path[32];
    snprintf(path, sizeof path, "%s%d", name, rank);
    return path;
}

static void report(void) {
    char host[256];
    gethostname(host, sizeof host);
    FILE *log = fopen(own("rank"), "a");
    fprintf(log, "{\"host\": \"%s\", \"cpu\": %f}\n", host, cpu_time());
    fclose(log);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (argc != 2 || chdir(argv[1])) MPI_Abort(MPI_COMM_WORLD, 2);
    hold(16 * MIB * (rank + 1));
    if (write(open("/dev/null", O_WRONLY), held, MIB * (rank + 1)) < 0) return 1;
    compute(0.1 * (rank + 1));
    report();
    while (access("end", F_OK)) {
        if (!access(own("crash"), F_OK)) raise(SIGSEGV);
        while (!access(own("leak"), F_OK)) hold(16 * MIB);
        usleep(50000);
    }
    compute(0.2);
    MPI_Finalize();
    report();
    return 0;
}
