/* Multiply-adds in the integer, fp32 and fp64 units, with full mantissas. IEEE 754 fixes each result to the bit. */
#include "job.h"

/* A thread has several chains so that it never waits for a result. */
enum { CHAINS = 8, CHAIN_STEPS = 32 };

enum Unit { INT32, FP32 };

DEVICE int operand(int word) {
    return word * THREADS + threadIdx.x;
}

DEVICE void run_chains(struct Job job, enum Unit unit) {
    u32 first[CHAINS], factor[CHAINS], x[CHAINS];
    UNROLL for (int i = 0; i < CHAINS; i++) {
        first[i] = job.a[operand(i)];
        factor[i] = job.b[operand(i)];
    }
    u64 digest = 0;
    for (u32 round = 0; round < job.rounds; round++) {
        UNROLL for (int i = 0; i < CHAINS; i++) {
            x[i] = first[i] ^ (round & job.zero);
        }
        UNROLL for (int step = 0; step < CHAINS * CHAIN_STEPS; step++) {
            int i = step % CHAINS;
            u32 next = x[(i + 1) % CHAINS];
            if (unit == INT32) {
                x[i] = multiply_add_int32(x[i], factor[i], next ^ (next >> 15));
            } else {
                x[i] = multiply_add_fp32(x[i], factor[i], next);
            }
        }
        UNROLL for (int i = 0; i < CHAINS; i++) {
            digest = fold(digest, x[i], i);
        }
    }
    report(&job, digest);
}

KERNEL(THREADS, BLOCKS_PER_SM) int32(struct Job job) {
    run_chains(job, INT32);
}

KERNEL(THREADS, BLOCKS_PER_SM) fp32(struct Job job) {
    run_chains(job, FP32);
}

KERNEL(THREADS, BLOCKS_PER_SM) fp64(struct Job job) {
    u64 first[CHAINS], factor[CHAINS], x[CHAINS];
    UNROLL for (int i = 0; i < CHAINS; i++) {
        first[i] = job.a[operand(2 * i)] | (u64)job.a[operand(2 * i + 1)] << 32;
        factor[i] = job.b[operand(2 * i)] | (u64)job.b[operand(2 * i + 1)] << 32;
    }
    u64 digest = 0;
    for (u32 round = 0; round < job.rounds; round++) {
        UNROLL for (int i = 0; i < CHAINS; i++) {
            x[i] = first[i] ^ (round & job.zero);
        }
        UNROLL for (int step = 0; step < CHAINS * CHAIN_STEPS; step++) {
            int i = step % CHAINS;
            x[i] = multiply_add_fp64(x[i], factor[i], x[(i + 1) % CHAINS]);
        }
        UNROLL for (int i = 0; i < CHAINS; i++) {
            digest = fold(digest, (u32)x[i], 2 * i);
            digest = fold(digest, (u32)(x[i] >> 32), 2 * i + 1);
        }
    }
    report(&job, digest);
}
