/* What every arithmetic kernel takes, and how it reports.
 *
 * Each block computes the same thing from the same operands, `rounds` times over. So the CPU needs to compute it only
 * once, and a block that differs names its SM. The source is also plain C, which the stand-in driver runs on the CPU. */
#pragma once
#include <device.h>

enum { THREADS = 128, BLOCKS_PER_SM = 4 };

/* src/arithmetic/mod.rs has the same struct. */
struct Job {
    const u32 *a;
    const u32 *b;
    /* One for each thread. */
    u64 *digests;
    /* One for each block. */
    u32 *sms;
    /* What the accumulators begin with: the low half for the even words, and the high half for the odd ones. */
    u64 start;
    u32 rounds;
    /* The compiler cannot know that this is zero, so it cannot compute one round and reuse it. */
    u32 zero;
};

/* Adds the word at this place of a result to a digest. The weights are odd and differ, and the sum has 64 bits, so
 * the same error in every round does not cancel out. */
DEVICE u64 fold(u64 digest, u32 word, int place) {
    return digest + (u64)word * (0x9E3779B1u * (2u * place + 1u));
}

DEVICE void report(const struct Job *job, u64 digest) {
    job->digests[blockIdx.x * THREADS + threadIdx.x] = digest;
    if (threadIdx.x == 0) {
        job->sms[blockIdx.x] = sm_id();
    }
}

DEVICE u32 start_word(const struct Job *job, u32 round, int place) {
    return (u32)(job->start >> (place % 2 * 32)) ^ (round & job->zero);
}
