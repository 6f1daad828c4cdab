/* The instructions that the kernels use, on the CPU. It takes the place of kernels/gpu/device.h. */
#pragma once
#include "../kernels/types.h"

#define DEVICE static inline
#define KERNEL(threads, blocks_per_sm) static void
#define SHARED static __attribute__((aligned(128)))
#define UNROLL
#define BUILT_FOR(architecture) 1

static struct { unsigned x; } threadIdx, blockIdx, gridDim;

static u32 sm_id(void);
static struct Pair load(const struct Pair *address);
static void store(struct Pair *address, struct Pair pair);
static u64 atomicAdd(u64 *address, u64 value);
static u64 atomicOr(u64 *address, u64 value);
static u32 multiply_add_int32(u32 a, u32 b, u32 c);
static u32 multiply_add_fp32(u32 a, u32 b, u32 c);
static u64 multiply_add_fp64(u64 a, u64 b, u64 c);
static void mma(enum Instruction instruction, u32 d[4], const u32 a[4], const u32 b[2]);
static void wgmma(enum Instruction instruction, u32 d[64], const u32 a[4], u64 b);
static u32 shared_address(const u32 *shared);

/* One thread runs at a time, so there is nothing to wait for. */
#define share_with_tensor_cores()
#define wgmma_begin(d)
#define wgmma_end(d)
