/* An SM's memory accesses and its scalar arithmetic, with their faults. */

static u32 sm_id(void) {
    return blockIdx.x % running.sms;
}

/* Only one thread's results go wrong, as with one bad lane. */
static u32 error_bit(void) {
    return threadIdx.x == 37 && (running.has_wrong_card || (running.has_wrong_sm && sm_id() == 1));
}

static size_t offset_of(const struct Pair *address) {
    size_t offset = (const char *)address - gpus[current].memory;
    if (offset >= MEMORY_BYTES || offset % sizeof *address) {
        abort();
    }
    return running.has_alias && offset - ALIAS_AT < ALIAS_BYTES ? offset - ALIAS_AT + ALIAS_OF : offset;
}

static struct Pair load(const struct Pair *address) {
    size_t offset = offset_of(address);
    struct Pair pair;
    memcpy(&pair, gpus[current].memory + offset, sizeof pair);
    if (running.has_stuck_bit && offset == STUCK_AT) {
        pair.low |= 1ull << 17;
    }
    if (running.has_leaked && offset == LEAK_AT) {
        pair.low ^= 1ull << 5;
    }
    return pair;
}

static void store(struct Pair *address, struct Pair pair) {
    struct Gpu *gpu = &gpus[current];
    size_t offset = offset_of(address);
    memcpy(gpu->memory + offset, &pair, sizeof pair);
    if (offset == LEAK_AT) {
        gpu->written_ms = gpu->milliseconds;
        clock_gettime(CLOCK_MONOTONIC, &gpu->written_at);
    }
}

static u64 atomicAdd(u64 *address, u64 value) {
    u64 old = *address;
    *address += value;
    return old;
}

static u64 atomicOr(u64 *address, u64 value) {
    u64 old = *address;
    *address |= value;
    return old;
}

union Float { u32 bits; float value; };
union Double { u64 bits; double value; };

static u32 multiply_add_int32(u32 a, u32 b, u32 c) {
    return (a * b + c) ^ error_bit();
}

static u32 multiply_add_fp32(u32 a, u32 b, u32 c) {
    union Float x = {a}, y = {b}, z = {c};
    return (union Float){.value = fmaf(x.value, y.value, z.value)}.bits ^ error_bit();
}

static u64 multiply_add_fp64(u64 a, u64 b, u64 c) {
    union Double x = {a}, y = {b}, z = {c};
    return (union Double){.value = fma(x.value, y.value, z.value)}.bits ^ error_bit();
}
