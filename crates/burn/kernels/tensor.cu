/* A matrix product on the tensor cores, with `mma.sync`. Each warp multiplies rows of its own by the same columns.
 *
 * The operands stay in registers. The CPU has packed them, so this code is the same for every type:
 *   a[step][word][thread]
 *   b[step][tile][word][lane] */
#include "job.h"

enum { STEPS = 8, TILES = 4 };

DEVICE void multiply(struct Job job, enum Instruction instruction) {
    u32 a[STEPS][4], b[STEPS][TILES][2], d[TILES][4];
    UNROLL for (int step = 0; step < STEPS; step++) {
        UNROLL for (int word = 0; word < 4; word++) {
            a[step][word] = job.a[(step * 4 + word) * THREADS + threadIdx.x];
        }
        UNROLL for (int word = 0; word < 2 * TILES; word++) {
            b[step][word / 2][word % 2] = job.b[(step * 2 * TILES + word) * 32 + threadIdx.x % 32];
        }
    }
    u64 digest = 0;
    for (u32 round = 0; round < job.rounds; round++) {
        UNROLL for (int place = 0; place < 4 * TILES; place++) {
            d[place / 4][place % 4] = start_word(&job, round, place);
        }
        UNROLL for (int step = 0; step < STEPS; step++) {
            UNROLL for (int tile = 0; tile < TILES; tile++) {
                mma(instruction, d[tile], a[step], b[step][tile]);
            }
        }
        UNROLL for (int place = 0; place < 4 * TILES; place++) {
            digest = fold(digest, d[place / 4][place % 4], place);
        }
    }
    report(&job, digest);
}

/* The operands take too many registers for four blocks to share an SM. Two keep its tensor cores busy. */
#define TENSOR_KERNEL(name, instruction) \
    KERNEL(THREADS, 2) name(struct Job job) { multiply(job, instruction); }

#if BUILT_FOR(750)
TENSOR_KERNEL(turing_fp16, FP16_M16_K8)
TENSOR_KERNEL(turing_int8, INT8_M8_K16)
#endif

#if BUILT_FOR(800)
TENSOR_KERNEL(ampere_fp16, FP16_M16_K16)
TENSOR_KERNEL(ampere_bf16, BF16_M16_K16)
TENSOR_KERNEL(ampere_tf32, TF32_M16_K8)
TENSOR_KERNEL(ampere_int8, INT8_M16_K32)
TENSOR_KERNEL(ampere_fp64, FP64_M8_K4)
#endif

#if BUILT_FOR(890)
TENSOR_KERNEL(ada_fp8, FP8_M16_K32)
#endif
