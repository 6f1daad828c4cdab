/* Fills memory with a pattern, and checks it. A word's value follows from its place among all the words under test. */
#include <device.h>

enum { MEMORY_THREADS = 256 };
enum Kind { CONSTANT, ADDRESS, RANDOM };

/* src/memory.rs has the same two structs. */
struct Tally {
    u64 checked_words;
    u64 wrong_words;
    u64 wrong_bits;
    /* Of one of the wrong words. */
    u64 place;
    u64 found;
};

struct Sweep {
    struct Pair *pairs;
    struct Tally *tally;
    u64 count;
    /* The place of its first word. */
    u64 first;
    u64 key;
    /* These bits are inverted in every word. */
    u64 flip;
    u64 kind;
};

DEVICE u64 pattern(const struct Sweep *sweep, u64 place) {
    u64 x = 0;
    if (sweep->kind == ADDRESS) {
        x = place;
    } else if (sweep->kind == RANDOM) {
        /* SplitMix64. */
        x = sweep->key + place * 0x9E3779B97F4A7C15ull;
        x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ull;
        x = (x ^ (x >> 27)) * 0x94D049BB133111EBull;
        x = x ^ (x >> 31);
    }
    return x ^ sweep->flip;
}

DEVICE u64 first_pair(void) {
    return (u64)blockIdx.x * MEMORY_THREADS + threadIdx.x;
}

DEVICE u64 all_threads(void) {
    return (u64)gridDim.x * MEMORY_THREADS;
}

KERNEL(MEMORY_THREADS, 1) fill(struct Sweep sweep) {
    for (u64 i = first_pair(); i < sweep.count; i += all_threads()) {
        u64 place = sweep.first + 2 * i;
        struct Pair pair = {pattern(&sweep, place), pattern(&sweep, place + 1)};
        store(sweep.pairs + i, pair);
    }
}

/* It reads from the end to the start, so that no word is read in the order in which it was written. */
KERNEL(MEMORY_THREADS, 1) check(struct Sweep sweep) {
    u64 checked_words = 0, wrong_words = 0, wrong_bits = 0, wrong_place = 0, wrong_word = 0;
    for (u64 from_end = first_pair(); from_end < sweep.count; from_end += all_threads()) {
        u64 i = sweep.count - 1 - from_end;
        struct Pair pair = load(sweep.pairs + i);
        UNROLL for (int half = 0; half < 2; half++) {
            u64 place = sweep.first + 2 * i + half;
            u64 word = half ? pair.high : pair.low;
            u64 difference = word ^ pattern(&sweep, place);
            if (difference) {
                wrong_words++;
                wrong_bits |= difference;
                wrong_place = place;
                wrong_word = word;
            }
            checked_words++;
        }
    }
    atomicAdd(&sweep.tally->checked_words, checked_words);
    if (wrong_words) {
        atomicOr(&sweep.tally->wrong_bits, wrong_bits);
        if (atomicAdd(&sweep.tally->wrong_words, wrong_words) == 0) {
            sweep.tally->place = wrong_place;
            sweep.tally->found = wrong_word;
        }
    }
}
