/* The part of CUDA's driver API that `burn` calls. A device pointer is a pointer into `gpus`. */

#ifdef WITH_CUDA_H
#include <cuda.h>
#undef cuEventElapsedTime
#else
typedef int CUresult, CUdevice, CUdevice_attribute;
typedef unsigned long long CUdeviceptr;
typedef void *CUcontext, *CUmodule, *CUfunction, *CUstream, *CUevent;
typedef struct { char bytes[16]; } CUuuid;
#endif

/* Each with its name in cuda.h, which -DWITH_CUDA_H checks. */
#define ERRORS(each) \
    each(INVALID_VALUE, 1) each(OUT_OF_MEMORY, 2) each(INVALID_CONTEXT, 201) each(NO_BINARY_FOR_GPU, 209) \
    each(UNSUPPORTED_PTX_VERSION, 222) each(NOT_FOUND, 500) each(ILLEGAL_ADDRESS, 700) each(SYSTEM_NOT_READY, 802)
#define DEFINE(name, number) name = number,
enum { ERRORS(DEFINE) SM_COUNT = 16, INTEGRATED = 18, MAJOR = 75, MINOR = 76 };
#ifdef WITH_CUDA_H
#define COMPARE(name, number) _Static_assert(CUDA_ERROR_##name == number, #name);
ERRORS(COMPARE)
_Static_assert(CU_DEVICE_ATTRIBUTE_INTEGRATED == 18, "");
_Static_assert(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT == 16 && CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR == 75, "");
#endif

static const struct { const char *name; void (*run)(struct Job); } ARITHMETIC[] = {
#define NAMED(kernel) {#kernel, kernel}
    NAMED(int32), NAMED(fp32), NAMED(fp64), NAMED(turing_fp16), NAMED(turing_int8), NAMED(ampere_fp16),
    NAMED(ampere_bf16), NAMED(ampere_tf32), NAMED(ampere_int8), NAMED(ampere_fp64), NAMED(ada_fp8),
    NAMED(hopper_bf16), NAMED(hopper_fp8),
};

/* In bytes a millisecond. */
static const double MEMORY_RATE = 4e7, HOST_RATE = 4e6, PEER_RATE = 2e7;
/* One pass of `fill` or `check` over all the memory. */
static const double SWEEP_MS = 10;

CUresult cuGetErrorName(CUresult error, const char **name) {
#define TELL(known, number) if (error == number) { *name = "CUDA_ERROR_" #known; return 0; }
    ERRORS(TELL)
    return INVALID_VALUE;
}

CUresult cuInit(unsigned flags) {
    return flags ? INVALID_VALUE : fault(0, "not_ready") ? SYSTEM_NOT_READY : 0;
}

CUresult cuDeviceGetCount(int *count) {
    *count = getenv("CUDA_VISIBLE_DEVICES") ? 1 : setting("STAND_IN_GPUS", 1);
    return 0;
}

/* CUDA's order need not be NVML's, so here it is the reverse. */
CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = setting("CUDA_VISIBLE_DEVICES", setting("STAND_IN_GPUS", 1) - 1 - ordinal);
    return 0;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    uuid_bytes(device, (unsigned char *)uuid->bytes);
    return 0;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    int capability = setting("STAND_IN_CAPABILITY", 90), which = attribute;
    if (which == INTEGRATED) {
        *value = fault(device, "integrated") != 0;
        return 0;
    }
    *value = which == SM_COUNT ? SMS : which == MAJOR ? capability / 10 : capability % 10;
    return device < MOST_GPUS && (which == SM_COUNT || which == MAJOR || which == MINOR) ? 0 : INVALID_VALUE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    gpus[device].has_context = 1;
    *context = (CUcontext)&gpus[device];
    return 0;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    current = (struct Gpu *)context - gpus;
    return 0;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer) {
    *can = device != peer;
    return 0;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
    return flags || (struct Gpu *)peer == &gpus[current] ? INVALID_VALUE : 0;
}

CUresult cuMemGetInfo_v2(size_t *available, size_t *total) {
    *total = MEMORY_BYTES + (fault(current, "busy_unseen") ? 8ull << 30 : 0);
    *available = MEMORY_BYTES - gpus[current].used;
    return 0;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) {
    struct Gpu *gpu = &gpus[current];
    if (gpu->used + bytes > (fault(current, "hoarded") ? MEMORY_BYTES / 5 * 4 : MEMORY_BYTES)) {
        return OUT_OF_MEMORY;
    }
    *address = (CUdeviceptr)(gpu->memory + gpu->used);
    gpu->used += (bytes + 255) / 256 * 256;
    return bytes ? 0 : INVALID_VALUE;
}

CUresult cuMemAllocHost_v2(void **address, size_t bytes) {
    *address = malloc(bytes);
    return *address ? 0 : OUT_OF_MEMORY;
}

static int is_allocated(const struct Gpu *gpu, CUdeviceptr address, size_t bytes) {
    size_t offset = (char *)address - gpu->memory;
    return offset < gpu->used && offset + bytes <= gpu->used;
}

static CUresult copy(void *to, const void *from, size_t bytes, double rate, const char *bad) {
    memcpy(to, from, bytes);
    if (bad && fault(current, bad) && !gpus[current].launches && bytes > 1024 && gpus[current].used == bytes) {
        ((char *)to)[1000] ^= 1;
    }
    gpus[current].milliseconds += bytes / rate;
    return 0;
}

CUresult cuMemsetD8_v2(CUdeviceptr address, unsigned char value, size_t bytes) {
    if (!is_allocated(&gpus[current], address, bytes)) return INVALID_VALUE;
    memset((void *)address, value, bytes);
    return 0;
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t bytes) {
    if (!is_allocated(&gpus[current], to, bytes)) return INVALID_VALUE;
    return copy((void *)to, from, bytes, HOST_RATE * speed("slow_host"), "bad_host");
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t bytes) {
    if (!is_allocated(&gpus[current], from, bytes)) return INVALID_VALUE;
    return copy(to, (void *)from, bytes, HOST_RATE * speed("slow_host"), NULL);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    if (stream || !is_allocated(&gpus[current], to, bytes) || !is_allocated(&gpus[current], from, bytes)) return INVALID_VALUE;
    return copy((void *)to, (void *)from, bytes, MEMORY_RATE / 2 * speed("slow_memory"), NULL);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext peer, CUdeviceptr from, CUcontext own, size_t bytes, CUstream stream) {
    if (stream || !is_allocated((struct Gpu *)peer, to, bytes) || !is_allocated((struct Gpu *)own, from, bytes)) return INVALID_VALUE;
    return copy((void *)to, (void *)from, bytes, PEER_RATE * speed("slow_peer"), "bad_peer");
}

/* An event belongs to the context that made it. */
struct Event { int gpu; double milliseconds; };

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    struct Event *made = calloc(1, sizeof *made);
    made->gpu = current;
    *event = (CUevent)made;
    return flags > 1 ? INVALID_VALUE : 0;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    ((struct Event *)event)->milliseconds = gpus[current].milliseconds;
    return stream || ((struct Event *)event)->gpu != current ? INVALID_CONTEXT : 0;
}

CUresult cuEventSynchronize(CUevent event) {
    return event ? 0 : INVALID_VALUE;
}

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    *milliseconds = ((struct Event *)end)->milliseconds - ((struct Event *)start)->milliseconds;
    return 0;
}

/* It reads the PTX only for its version, its target and the names of its kernels. */
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    int major, minor, target, capability = setting("STAND_IN_CAPABILITY", 90);
    char suffix;
    if (sscanf(strstr(image, ".version"), ".version %d.%d .target sm_%d%c", &major, &minor, &target, &suffix) != 4) return INVALID_VALUE;
    if (10 * major + minor > setting("STAND_IN_PTX", 88)) return UNSUPPORTED_PTX_VERSION;
    if (target > capability || (suffix == 'a' && target != capability)) return NO_BINARY_FOR_GPU;
    *module = (CUmodule)strdup(image);
    return 0;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    char entry[64];
    snprintf(entry, sizeof entry, ".entry %s(", name);
    *function = (CUfunction)strdup(name);
    return strstr((char *)module, entry) ? 0 : NOT_FOUND;
}

static int has_leaked(void) {
    struct Gpu *gpu = &gpus[current];
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    double waited_ms = (now.tv_sec - gpu->written_at.tv_sec) * 1e3 + (now.tv_nsec - gpu->written_at.tv_nsec) / 1e6;
    /* The host's clock counts only once the GPU has been under load, so that a busy host brings no leak before then. */
    return fault(current, "leak") && (gpu->milliseconds - gpu->written_ms > 100 || (gpu->launches && waited_ms > 100));
}

static void sweep_memory(const char *name, unsigned blocks, struct Sweep sweep) {
    running.has_stuck_bit = fault(current, "stuck_bit") != NULL;
    running.has_alias = fault(current, "alias") != NULL;
    running.has_leaked = has_leaked();
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
        for (threadIdx.x = 0; threadIdx.x < MEMORY_THREADS; threadIdx.x++) {
            (strcmp(name, "fill") ? check : fill)(sweep);
        }
    }
    if (fault(current, "blind_check")) {
        sweep.tally->wrong_words = 0;
    }
    gpus[current].milliseconds += SWEEP_MS * sweep.count * sizeof(struct Pair) / MEMORY_BYTES;
}

static void run_block(void (*kernel)(struct Job), struct Job job) {
    shared_base = NULL;
    for (is_collecting = 1; is_collecting >= 0; is_collecting--) {
        for (threadIdx.x = 0; threadIdx.x < THREADS; threadIdx.x++) {
            call_count = 0;
            kernel(job);
        }
        if (call_count == 0) {
            break;
        }
    }
}

static CUresult compute(const char *name, void (*kernel)(struct Job), unsigned blocks, struct Job job) {
    static int has_gone_wrong_once;
    struct Gpu *gpu = &gpus[current];
    if (++gpu->launches == 1) note_load();
    if (gpu->launches == 12) {
        while (fault(current, "hang")) pause();
        if (fault(current, "crash")) raise(SIGKILL);
        if (fault(current, "error")) return ILLEGAL_ADDRESS;
    }
    running.has_wrong_card = has_fault_in("wrong_card", name);
    running.has_wrong_sm = has_fault_in("wrong_sm", name) || (has_fault_in("wrong_once", name) && !has_gone_wrong_once++);
    running.has_wrong_low_bits = fault(current, "wrong_low_bits") != NULL;
    running.sms = SMS - (fault(current, "idle_sm") != NULL);
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
        /* Blocks differ only by their SM, so each SM runs one, and its others are copies. */
        if ((int)blockIdx.x < running.sms) {
            run_block(kernel, job);
        } else {
            memcpy(job.digests + blockIdx.x * THREADS, job.digests + sm_id() * THREADS, THREADS * sizeof(u64));
            job.sms[blockIdx.x] = job.sms[sm_id()];
        }
    }
    gpu->milliseconds += job.rounds * setting("STAND_IN_ROUND_MS", 60) / speed("slow");
    return 0;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads, unsigned block_y,
                        unsigned block_z, unsigned shared_bytes, CUstream stream, void **arguments, void **extra) {
    const char *name = (const char *)function;
    if (grid_y * grid_z * block_y * block_z != 1 || shared_bytes || stream || extra) return INVALID_VALUE;
    gridDim.x = blocks;
    for (size_t i = 0; i < sizeof ARITHMETIC / sizeof *ARITHMETIC; i++) {
        if (!strcmp(name, ARITHMETIC[i].name)) {
            return threads == THREADS ? compute(name, ARITHMETIC[i].run, blocks, *(struct Job *)arguments[0]) : INVALID_VALUE;
        }
    }
    if (threads != MEMORY_THREADS) return INVALID_VALUE;
    sweep_memory(name, blocks, *(struct Sweep *)arguments[0]);
    return 0;
}
