/* Stands in for libnvidia-ml.so.1 under the real Python binding. At each call it reads the file
 * $NVML_DEVICES, which has a line for each GPU:
 *     MIG PERCENT MILLIWATTS [PID BYTES]...
 * A negative PERCENT or MILLIWATTS is the error to return, and BYTES of -1 is "not available".
 * A negative PID is a process that only draws, and one over 2^30 is an MPS client.
 * With no such file there is no driver.
 * As NVIDIA documents it, a device is opened with its handle and closed at the shutdown. The file
 * $NVML_DEVICES.open has the number of starts, then a bit for each open device. */
#include <stdio.h>
#include <stdlib.h>

enum { UNINITIALIZED = 1, INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9, LOST = 15, MOST = 64 };
enum { MIG, PERCENT, MILLIWATTS, PROCESSES };
enum { COMPUTE, GRAPHICS, MPS };
typedef unsigned long long bytes;
typedef struct { unsigned pid; bytes memory; unsigned instance[2]; } process;
static const bytes TOTAL = 80ULL << 30;
static unsigned starts, running, opened;

static int tell(void) {
    char path[1024];
    snprintf(path, sizeof path, "%s.open", getenv("NVML_DEVICES"));
    FILE *file = fopen(path, "w");
    fprintf(file, "%u %u", starts, opened);
    return fclose(file);
}

/* A handle is its line's number, from 1. Returns how many values the line has. */
static int line_of(long handle, long long *values) {
    char text[1024], *at = text, *end;
    FILE *file = fopen(getenv("NVML_DEVICES"), "r");
    int count = 0;
    if (!file) return 0;
    while (handle && fgets(text, sizeof text, file)) handle--;
    fclose(file);
    while (!handle && count < MOST && (values[count] = strtoll(at, &end, 10), end != at))
        at = end, count++;
    return count;
}

static int figure(long handle, int which, unsigned *result) {
    long long values[MOST];
    if (!(opened & 1 << (handle - 1))) return UNINITIALIZED;
    if (!line_of(handle, values)) return LOST;
    *result = values[which];
    return values[which] < 0 ? -values[which] : 0;
}

int nvmlInitWithFlags(unsigned flags) {
    long long values[MOST];
    return line_of(1, values) ? starts++, running++, tell() : DRIVER_NOT_LOADED;
}

int nvmlShutdown(void) {
    if (!--running) opened = 0;
    return tell();
}

const char *nvmlErrorString(int code) { return "a stand-in's error"; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    long long values[MOST];
    for (*count = 0; line_of(*count + 1, values);) ++*count;
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *handle) {
    if (!running) return UNINITIALIZED;
    return *handle = index + 1, opened |= 1 << index, tell();
}

int nvmlDeviceGetMinorNumber(long handle, unsigned *minor) { return *minor = handle - 1, 0; }
int nvmlDeviceGetUUID(long handle, char *text, unsigned size) {
    return snprintf(text, size, "GPU-0000000%ld", handle - 1), 0;
}
int nvmlDeviceGetName(long handle, char *text, unsigned size) {
    return snprintf(text, size, "Stand-in"), 0;
}
int nvmlDeviceGetMigMode(long h, unsigned *now, unsigned *next) { return figure(h, MIG, now); }
int nvmlDeviceGetUtilizationRates(long h, unsigned *rates) { return figure(h, PERCENT, rates); }
int nvmlDeviceGetPowerUsage(long h, unsigned *power) { return figure(h, MILLIWATTS, power); }
int nvmlDeviceGetMemoryInfo(long handle, bytes *memory) { return memory[0] = TOTAL, 0; }

int nvmlDeviceGetMemoryInfo_v2(long handle, bytes *memory) {
    long long values[MOST];
    int count = line_of(handle, values);
    memory[1] = TOTAL, memory[4] = 0;
    for (int i = PROCESSES + 1; i < count; i += 2) memory[4] += values[i] < 0 ? 0 : values[i];
    return count ? 0 : LOST;
}

static int processes(long handle, unsigned *room, process *list, int kind) {
    long long values[MOST];
    int count = line_of(handle, values);
    unsigned given = *room;
    if (!count) return LOST;
    *room = 0;
    for (int i = PROCESSES; i < count; i += 2)
        if ((values[i] >> 30 > 0 ? kind == MPS : kind == GRAPHICS || (!kind && values[i] > 0)) &&
            ++*room <= given)
            list[*room - 1] = (process){llabs(values[i]), values[i + 1]};
    return *room > given ? INSUFFICIENT_SIZE : 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(long handle, unsigned *room, process *list) {
    return processes(handle, room, list, COMPUTE);
}

/* Each process draws too, so that one counted for both lists would show. */
int nvmlDeviceGetGraphicsRunningProcesses_v3(long handle, unsigned *room, process *list) {
    return processes(handle, room, list, GRAPHICS);
}

int nvmlDeviceGetMPSComputeRunningProcesses_v3(long handle, unsigned *room, process *list) {
    return processes(handle, room, list, MPS);
}
