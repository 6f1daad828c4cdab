/* The product of tensor.cu with `wgmma`, which is how libraries use Hopper's tensor cores.
 *
 * A block is one warpgroup. `a` stays in registers, and `b` in shared memory, in the layouts of tensor.cu. */
#include "job.h"

enum { WIDE_STEPS = 8, WIDE_TILES = 16, WORDS_PER_STEP = WIDE_TILES * 2 * 32 };

/* Where a step's part of `b` is. It is not swizzled. A core matrix is 8 rows of 16 bytes, and takes 128 bytes. The next
 * one along K follows it, and the next one along N follows that. Each field counts in units of 16 bytes. */
DEVICE u64 describe(const u32 *shared) {
    u64 start = (shared_address(shared) & 0x3FFFF) >> 4;
    u64 along_k = 128 >> 4;
    u64 along_n = 256 >> 4;
    return start | along_k << 16 | along_n << 32;
}

DEVICE void multiply_wide(struct Job job, enum Instruction instruction) {
    SHARED u32 b[WIDE_STEPS * WORDS_PER_STEP];
    u32 a[WIDE_STEPS][4], d[4 * WIDE_TILES];
    for (int word = threadIdx.x; word < WIDE_STEPS * WORDS_PER_STEP; word += THREADS) {
        b[word] = job.b[word];
    }
    UNROLL for (int word = 0; word < 4 * WIDE_STEPS; word++) {
        a[word / 4][word % 4] = job.a[word * THREADS + threadIdx.x];
    }
    share_with_tensor_cores();
    u64 digest = 0;
    for (u32 round = 0; round < job.rounds; round++) {
        UNROLL for (int place = 0; place < 4 * WIDE_TILES; place++) {
            d[place] = start_word(&job, round, place);
        }
        wgmma_begin(d);
        UNROLL for (int step = 0; step < WIDE_STEPS; step++) {
            wgmma(instruction, d, a[step], describe(b + step * WORDS_PER_STEP));
        }
        wgmma_end(d);
        UNROLL for (int place = 0; place < 4 * WIDE_TILES; place++) {
            digest = fold(digest, d[place], place);
        }
    }
    report(&job, digest);
}

KERNEL(THREADS, BLOCKS_PER_SM) hopper_bf16(struct Job job) {
    multiply_wide(job, BF16_M16_K16);
}

KERNEL(THREADS, BLOCKS_PER_SM) hopper_fp8(struct Job job) {
    multiply_wide(job, FP8_M16_K32);
}
