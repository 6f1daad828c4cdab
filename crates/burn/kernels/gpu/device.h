/* The instructions that the kernels use, for a real GPU. Values travel as their bits. */
#pragma once
#include "../types.h"

#define DEVICE static __device__ __forceinline__
#define KERNEL(threads, blocks_per_sm) extern "C" __global__ void __launch_bounds__(threads, blocks_per_sm)
#define SHARED __shared__ __align__(128)
#define UNROLL _Pragma("unroll")
#define BUILT_FOR(architecture) (__CUDA_ARCH__ == architecture)

DEVICE u32 sm_id(void) {
    u32 id;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
    return id;
}

/* Both go past the SM's own cache. */
DEVICE struct Pair load(const struct Pair *address) {
    struct Pair pair;
    asm volatile("ld.global.cg.v2.u64 {%0, %1}, [%2];"
                 : "=l"(pair.low), "=l"(pair.high)
                 : "l"(__cvta_generic_to_global(address)));
    return pair;
}

DEVICE void store(struct Pair *address, struct Pair pair) {
    asm volatile("st.global.cg.v2.u64 [%0], {%1, %2};"
                 :
                 : "l"(__cvta_generic_to_global(address)), "l"(pair.low), "l"(pair.high)
                 : "memory");
}

DEVICE u32 multiply_add_int32(u32 a, u32 b, u32 c) {
    return a * b + c;
}

DEVICE u32 multiply_add_fp32(u32 a, u32 b, u32 c) {
    asm("fma.rn.f32 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

DEVICE u64 multiply_add_fp64(u64 a, u64 b, u64 c) {
    asm("fma.rn.f64 %0, %0, %1, %2;" : "+l"(a) : "l"(b), "l"(c));
    return a;
}

#define MMA(text) \
    asm volatile(text \
                 : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3]) \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
#define ALL_WORDS " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"

/* d += a * b, by the whole warp. The smaller shapes leave some of the words alone. */
DEVICE void mma(enum Instruction instruction, u32 d[4], const u32 a[4], const u32 b[2]) {
    switch (instruction) {
    case FP16_M16_K8:
        MMA("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%8}, {%0, %1, %2, %3};");
        break;
    case INT8_M8_K16:
        MMA("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%4}, {%8}, {%0, %1};");
        break;
    case FP16_M16_K16:
        MMA("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32" ALL_WORDS);
        break;
    case BF16_M16_K16:
        MMA("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32" ALL_WORDS);
        break;
    case TF32_M16_K8:
        MMA("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32" ALL_WORDS);
        break;
    case INT8_M16_K32:
        MMA("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32" ALL_WORDS);
        break;
    case FP8_M16_K32:
        MMA("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32" ALL_WORDS);
        break;
    case FP64_M8_K4:
        MMA("{ .reg .f64 a, b, d0, d1;\n"
            "mov.b64 d0, {%0, %1}; mov.b64 d1, {%2, %3}; mov.b64 a, {%4, %5}; mov.b64 b, {%8, %9};\n"
            "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {d0, d1}, {a}, {b}, {d0, d1};\n"
            "mov.b64 {%0, %1}, d0; mov.b64 {%2, %3}, d1; }");
        break;
    }
}

DEVICE u32 shared_address(const u32 *shared) {
    return (u32)__cvta_generic_to_shared(shared);
}

/* `wgmma` reads shared memory by another path than that by which the threads wrote it. */
DEVICE void share_with_tensor_cores(void) {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
}

#define FOUR(i) "+r"(d[i]), "+r"(d[i + 1]), "+r"(d[i + 2]), "+r"(d[i + 3])
#define SIXTEEN(i) FOUR(i), FOUR(i + 4), FOUR(i + 8), FOUR(i + 12)
#define ACCUMULATORS SIXTEEN(0), SIXTEEN(16), SIXTEEN(32), SIXTEEN(48)
#define ACCUMULATOR_NAMES \
    "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
    "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, " \
    "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
    "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}"
#define WGMMA(shape, options) \
    asm volatile("wgmma.mma_async.sync.aligned." shape " " ACCUMULATOR_NAMES ", {%64, %65, %66, %67}, %68, " options ";" \
                 : ACCUMULATORS \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))

/* These two name the accumulators, so that the compiler moves no use of them in between. */
DEVICE void wgmma_begin(u32 d[64]) {
    asm volatile("wgmma.fence.sync.aligned;" : ACCUMULATORS : : "memory");
}

DEVICE void wgmma_end(u32 d[64]) {
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" : ACCUMULATORS : : "memory");
}

/* d += a * b, by the four warps of a block, for 128 columns. The options keep `d`, and negate and transpose nothing. */
DEVICE void wgmma(enum Instruction instruction, u32 d[64], const u32 a[4], u64 b) {
    if (instruction == BF16_M16_K16) {
        WGMMA("m64n128k16.f32.bf16.bf16", "1, 1, 1, 0");
    } else {
        WGMMA("m64n128k32.f32.e4m3.e4m3", "1, 1, 1");
    }
}
