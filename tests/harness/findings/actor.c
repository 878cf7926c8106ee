/* A job's program that goes through the phases on its command line. Built with -DMPI, it is an
 * MPI program.
 *
 *   actor PHASE...                            every rank does the same
 *   actor @RANK PHASE... [...] @ PHASE...     ranks that are not named take the last part
 *
 *   work S DUTY     compute for that part of the time    sleep S      wait, with no use of anything
 *   steps N S DUTY  N times: work, then meet             block FIFO   the same, until it is opened
 *   meet            wait for all ranks, under MPI        deadlock     lock a mutex twice
 *   threads N S     compute in N threads                 stop         raise SIGSTOP
 *   write S, read S a scratch file, at 1 MiB a second    crash        write through a null pointer
 *   send S, take    lines to stdout, and from stdin      exit N       end with that status
 *   direct FILE     read it past the page cache          hold MIB     take that much more memory
 *   page FILE       touch its mapped pages at random     grow RATE    from now on, MiB a second
 *   pin CPU         run only there                       free         let go of all memory
 *
 * Times are by the wall clock, so a busy machine does not stretch them. Every phase but a wait
 * ends once the file $ACTOR_FILES.release exists, and S may be `inf`. A line of JSON goes to
 * $ACTOR_FILES.log before each phase, and whenever `grow` takes memory.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>
#ifdef MPI
#include <mpi.h>
#endif

#define MIB (1L << 20)
#define PAGE 4096
#define TICK 0.25
/* However busy the machine is, `work` takes this part of a CPU, unless it asks for less. */
#define LEAST_DUTY 0.04

static char **words, host[64], release[4096], block[MIB / 4];
static int rank, log_file;
static char *memory;
static long held;
static double rate, grown_at, owed;

static void check(int fine, const char *what) {
    if (!fine) {
        perror(what);
        _exit(70);
    }
}

static double seconds_of(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static double now(void) { return seconds_of(CLOCK_REALTIME); }
static double used(void) { return seconds_of(CLOCK_PROCESS_CPUTIME_ID); }

static void report(const char *phase) {
    const char *step = getenv("SLURM_STEP_ID"), *spool = getenv("SGE_JOB_SPOOL_DIR");
    dprintf(log_file,
            "{\"phase\": \"%s\", \"time\": %.3f, \"rank\": %d, \"host\": \"%s\", \"pid\": %d, "
            "\"step\": \"%s\", \"spool\": \"%s\", \"held\": %ld}\n",
            phase, now(), rank, host, getpid(), step ? step : "batch", spool ? spool : "", held);
}

static double number(void) { return atof(*words++); }
static int before(double end) { return now() < end && access(release, F_OK); }

static void nap(double seconds) {
    if (seconds > 0) usleep(seconds * 1e6);
}

static void hold(long bytes) {
    if (bytes < PAGE) return;
    long size = held + bytes / PAGE * PAGE;
    memory = held ? mremap(memory, held, size, MREMAP_MAYMOVE)
                  : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    check(memory != MAP_FAILED, "out of memory");
    for (; held < size; held += PAGE) memory[held] = 1;
}

static void grow(void) {
    double time = now();
    owed += rate * MIB * (time - grown_at);
    grown_at = time;
    if (owed < PAGE) return;
    hold(owed);
    owed = fmod(owed, PAGE);
    report("grown");
}

static void work(double seconds, double duty) {
    for (double end = now() + seconds; before(end);) {
        double start = now(), tick = fmin(TICK, end - start);
        double least = used() + tick * fmin(duty, LEAST_DUTY);
        grow();
        do {
            for (volatile int i = 0; i < 20000; i++) continue;
        } while (now() < start + tick * duty || used() < least);
        nap(start + tick - now());
    }
}

/* Says whether any rank has been released, so that all leave a loop together. */
static int meet(void) {
    int released = !before(INFINITY);
#ifdef MPI
    MPI_Allreduce(MPI_IN_PLACE, &released, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
#endif
    return released;
}

static void *spin(void *end) {
    while (before(*(double *)end))
        for (volatile int i = 0; i < 1000000; i++) continue;
    return NULL;
}

static void threads(int count, double seconds) {
    pthread_t all[count];
    double end = now() + seconds;
    for (int i = 0; i < count; i++) check(!pthread_create(&all[i], NULL, spin, &end), "thread");
    for (int i = 0; i < count; i++) pthread_join(all[i], NULL);
}

static void use_scratch(int writing, double seconds) {
    static int file;
    static long size;
    if (!file) check((file = open(".", O_TMPFILE | O_RDWR, 0600)) > 0, "scratch");
    for (double end = now() + seconds; before(end); nap(TICK)) {
        grow();
        if (writing || !size) size += write(file, block, sizeof block);
        else check(pread(file, block, sizeof block, random() % size) > 0, "read");
    }
    if (writing) fdatasync(file);
}

static void read_at_random(const char *path, int mapped) {
    static char buffer[PAGE] __attribute__((aligned(PAGE)));
    int file = open(path, mapped ? O_RDONLY : O_RDONLY | O_DIRECT);
    check(file >= 0, path);
    long size = lseek(file, 0, SEEK_END);
    char *pages = mapped ? mmap(NULL, size, PROT_READ, MAP_SHARED, file, 0) : NULL;
    while (before(INFINITY)) {
        long at = random() % (size / PAGE) * PAGE;
        if (mapped) *(volatile char *)buffer = pages[at];
        else check(pread(file, buffer, PAGE, at) == PAGE, path);
    }
}

static void act(const char *phase) {
#define IS(name) !strcmp(phase, name)
    if (IS("work")) {
        double seconds = number();
        work(seconds, number());
    } else if (IS("steps")) {
        double count = number(), seconds = number(), duty = number();
        for (int released = 0; count-- > 0 && !released; released = meet()) work(seconds, duty);
    } else if (IS("meet")) {
        meet();
    } else if (IS("threads")) {
        int count = number();
        threads(count, number());
    } else if (IS("write") || IS("read")) {
        use_scratch(IS("write"), number());
    } else if (IS("send")) {
        for (double end = now() + number(); before(end); work(TICK, 0.03)) dprintf(1, "%2000d\n", 1);
    } else if (IS("take")) {
        while (read(0, block, sizeof block) > 0) work(0.005, 1);
    } else if (IS("direct") || IS("page")) {
        read_at_random(*words++, IS("page"));
    } else if (IS("pin")) {
        cpu_set_t cpus;
        CPU_ZERO(&cpus);
        CPU_SET(number(), &cpus);
        check(!sched_setaffinity(0, sizeof cpus, &cpus), phase);
    } else if (IS("sleep")) {
        nap(number());
    } else if (IS("block")) {
        check(open(*words++, O_RDONLY) >= 0, phase);
    } else if (IS("deadlock")) {
        static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
        for (;;) pthread_mutex_lock(&mutex);
    } else if (IS("stop")) {
        raise(SIGSTOP);
    } else if (IS("crash")) {
        *(volatile int *)NULL = 1;
    } else if (IS("exit")) {
        exit(number());
    } else if (IS("hold")) {
        hold(number() * MIB);
    } else if (IS("grow")) {
        rate = number();
        grown_at = now();
    } else {
        check(IS("free"), phase);
        munmap(memory, held);
        held = 0;
    }
}

int main(int argc, char **argv) {
    char log[4096];
    const char *files = getenv("ACTOR_FILES");
    const char *given =
        getenv("OMPI_COMM_WORLD_RANK") ?: getenv("ACTOR_RANK") ?: getenv("SLURM_PROCID");
    check(files != NULL, "no ACTOR_FILES");
    snprintf(release, sizeof release, "%s.release", files);
    snprintf(log, sizeof log, "%s.log", files);
    check((log_file = open(log, O_WRONLY | O_CREAT | O_APPEND, 0644)) >= 0, log);
    gethostname(host, sizeof host);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    rank = given ? atoi(given) : 0;
#ifdef MPI
    MPI_Init(&argc, &argv);
#endif
    /* Agents and daemons share the same few CPUs, and must not starve. */
    setpriority(PRIO_PROCESS, 0, 5);
    words = argv + 1;
    if (**words == '@') {
        while (**words != '@' || ((*words)[1] && atoi(*words + 1) != rank)) words++;
        words++;
    }
    while (*words && **words != '@') {
        report(*words);
        act(*words++);
    }
    report("end");
#ifdef MPI
    MPI_Finalize();
#endif
    return 0;
}
