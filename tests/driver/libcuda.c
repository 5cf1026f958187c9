// A stand-in for NVIDIA's driver that runs the kernels' own source on the CPU.
//
// It tests our host code and the kernels' logic, not a GPU. It aborts where a real driver would
// fail or race: on a thread with no context, a copy out of bounds or from memory that is not
// pinned, or a read before the stream is finished. "Device" memory is unreadable by the host,
// starts out as garbage, and ends at a guard page.
//
// STAND_IN_FAULT names a fault to inject. STAND_IN_LOG names a file that gets a line for each call.

#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// What CUDA gives a kernel. Threads run one after another, so atomics are plain.
static struct { unsigned x, y; } gridDim, blockDim, blockIdx, threadIdx;
#define KERNEL static
#define HELPER static
#define atomicAdd(at, value) (*(at) += (value))
#define atomicMin(at, value) (*(at) = *(at) < (value) ? *(at) : (value))
#define atomicMax(at, value) (*(at) = *(at) > (value) ? *(at) : (value))
#define BITS_AS(From, To, value) (((union { From from; To to; }){.from = (value)}).to)
#define __uint_as_float(bits) BITS_AS(unsigned, float, bits)
#define __longlong_as_double(bits) BITS_AS(long long, double, bits)
#define __double_as_longlong(value) BITS_AS(double, long long, value)
#include "../../assets/kernels/batch.cu"

enum { OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NO_DEVICE = 100, BAD_PTX = 218, NOT_FOUND = 500, ILLEGAL_ADDRESS = 700, LAUNCH_FAILED = 719 };
enum { MAX_BLOCKS = 64, MAX_QUEUED = 8 };

typedef struct { u8 *start; size_t size; int is_pinned; } Block;
typedef struct {
    const char *kernel; // NULL for an upload
    u8 *addresses[2];
    u32 numbers[3];
    unsigned grid[2], block;
    size_t size;
} Work;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local void *current;
static Block blocks[MAX_BLOCKS];
static Work queue[MAX_QUEUED];
static int queued, launches, broken;

#define REQUIRE(holds) ((holds) ? (void)0 : (fprintf(stderr, "%s needs %s\n", __func__, #holds), abort()))

static int fault(const char *name) {
    const char *wanted = getenv("STAND_IN_FAULT");
    return wanted && !strcmp(wanted, name);
}

static void record(const char *call, size_t size) {
    FILE *log = getenv("STAND_IN_LOG") ? fopen(getenv("STAND_IN_LOG"), "a") : NULL;
    if (log) fprintf(log, "%s %zu\n", call, size), fclose(log);
}

static void enter(void) { REQUIRE(current), pthread_mutex_lock(&mutex); }
static int leave(int status) { return pthread_mutex_unlock(&mutex), status; }

static Block *holding(const u8 *start, size_t size, int is_pinned) {
    for (Block *b = blocks; b < blocks + MAX_BLOCKS; b++)
        if (b->start && b->is_pinned == is_pinned && start >= b->start && start + size <= b->start + b->size) return b;
    return NULL;
}

static void expose_device_memory(int protection) {
    for (Block *b = blocks; b < blocks + MAX_BLOCKS; b++)
        if (b->start && !b->is_pinned) mprotect(b->start, b->size, protection);
}

static int allocate(u8 **start, size_t size, int is_pinned) {
    enter();
    if (size == 0) return leave(INVALID_VALUE);
    if (fault(is_pinned ? "pinned-memory" : "memory")) return leave(OUT_OF_MEMORY);
    Block *b = blocks;
    while (b->start) REQUIRE(++b < blocks + MAX_BLOCKS);
    *b = (Block){mmap(NULL, size + getpagesize(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), size, is_pinned};
    mprotect(b->start, size, PROT_READ | PROT_WRITE);
    *start = memset(b->start, 0xab, size);
    expose_device_memory(PROT_NONE);
    record(is_pinned ? "pin" : "allocate", size);
    return leave(OK);
}

static int release(u8 *start, int is_pinned) {
    enter();
    Block *b = holding(start, 1, is_pinned);
    REQUIRE(b && b->start == start && !queued);
    record(is_pinned ? "unpin" : "free", b->size);
    munmap(start, b->size + getpagesize());
    b->start = NULL;
    return leave(OK);
}

static int enqueue(Work work) {
    REQUIRE(queued < MAX_QUEUED);
    if (!broken) queue[queued++] = work;
    return leave(broken);
}

static void perform(const Work *w) {
    if (!w->kernel) return (void)memcpy(w->addresses[0], w->addresses[1], w->size);
    gridDim.x = w->grid[0], gridDim.y = w->grid[1], blockDim.x = w->block;
    const int stacks = !strcmp(w->kernel, "stack");
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
        for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++)
            for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) {
                if (stacks) stack(w->addresses[0], w->addresses[1]);
                else summarize(w->addresses[0], (Summary *)w->addresses[1], w->numbers[0], w->numbers[1], w->numbers[2]);
            }
    if (fault(stacks ? "wrong-values" : "wrong-statistics")) w->addresses[1][0] ^= 1;
    if (fault("crash")) broken = ILLEGAL_ADDRESS;
}

int cuStreamSynchronize(void *stream) {
    enter();
    expose_device_memory(PROT_READ | PROT_WRITE);
    for (int i = 0; i < queued; i++) perform(queue + i);
    expose_device_memory(PROT_NONE);
    queued = 0;
    return leave(broken);
}

int cuMemcpyHtoDAsync_v2(u8 *to, u8 *from, size_t size, void *stream) {
    enter();
    REQUIRE(holding(to, size, 0) && holding(from, size, 1));
    record("upload", size);
    return enqueue((Work){.addresses = {to, from}, .size = size});
}

int cuMemcpyDtoH_v2(u8 *to, u8 *from, size_t size) {
    enter();
    REQUIRE(holding(from, size, 0) && !queued);
    record("download", size);
    expose_device_memory(PROT_READ);
    memcpy(to, from, size);
    expose_device_memory(PROT_NONE);
    return leave(broken);
}

int cuLaunchKernel(const char *kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, void *stream, void **parameters, void **extra) {
    enter();
    if (!gx || !gy || gy > 65535 || gz != 1 || !bx || bx > 1024 || by != 1 || bz != 1) return leave(INVALID_VALUE);
    if (fault(launches++ ? "later-launches" : "first-launch")) return leave(LAUNCH_FAILED);
    Work work = {kernel, {*(u8 **)parameters[0], *(u8 **)parameters[1]}, .grid = {gx, gy}, .block = bx};
    if (!strcmp(kernel, "summarize"))
        for (int i = 0; i < 3; i++) work.numbers[i] = *(u32 *)parameters[2 + i];
    record(kernel, gy);
    return enqueue(work);
}

int cuModuleLoadData(const char **module, const char *ptx) {
    REQUIRE(current && strstr(ptx, ".target sm_75"));
    *module = ptx;
    return fault("ptx") ? (*module = NULL, BAD_PTX) : OK;
}

int cuModuleGetFunction(const char **kernel, const char *ptx, const char *name) {
    char entry[64];
    snprintf(entry, sizeof entry, ".entry %s(", name);
    *kernel = strcmp(name, "stack") ? "summarize" : "stack";
    return strstr(ptx, entry) ? OK : NOT_FOUND;
}

int cuInit(unsigned flags) {
    record("init", 0);
    while (fault("hang")) pause();
    return fault("no-device") ? NO_DEVICE : OK;
}

int cuGetErrorString(int status, const char **text) {
    *text = status == OUT_OF_MEMORY ? "out of memory" : status == NO_DEVICE ? "no device is detected" : "failure";
    return OK;
}

int cuDeviceGetAttribute(int *value, int attribute, int card) {
    if (attribute == 20) return *value = fault("exclusive") ? 3 : 0, OK; // the compute mode
    REQUIRE(attribute == 75 || attribute == 76);                        // compute capability, major and minor
    return *value = attribute == 76 ? 0 : fault("old-card") ? 7 : 9, OK;
}

int cuDriverGetVersion(int *version) {
    if (fault("stub")) return 34; // as the toolkit's stub answers every call
    return *version = fault("old-driver") ? 11080 : 12000, OK;
}

int cuDeviceGetCount(int *count) { return *count = 2, OK; }
int cuDeviceGet(int *card, int ordinal) { return *card = ordinal, OK; }
int cuDeviceGetName(char *name, int size, int card) { return snprintf(name, size, "Stand-in %d", card), OK; }
int cuDeviceTotalMem_v2(size_t *bytes, int card) { return *bytes = (size_t)8 << 30, OK; }
int cuDevicePrimaryCtxRetain(void **context, int card) { return *context = blocks, fault("busy") ? OUT_OF_MEMORY : OK; }
int cuDevicePrimaryCtxRelease_v2(int card) { return record("release", 0), OK; }
int cuCtxSetCurrent(void *context) { return current = context, OK; }
int cuStreamCreate(void **stream, unsigned flags) { return REQUIRE(current), *stream = queue, OK; }
int cuStreamDestroy_v2(void *stream) { return REQUIRE(stream == queue), OK; }
int cuModuleUnload(void *module) { return REQUIRE(module), OK; }
int cuMemAlloc_v2(u8 **start, size_t size) { return allocate(start, size, 0); }
int cuMemHostAlloc(u8 **start, size_t size, unsigned flags) { return allocate(start, size, 1); }
int cuMemFree_v2(u8 *start) { return release(start, 0); }
int cuMemFreeHost(u8 *start) { return release(start, 1); }
