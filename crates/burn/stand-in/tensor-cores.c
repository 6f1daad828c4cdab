/* `mma.sync` and `wgmma`. An instruction takes operands from other threads, so a block is run twice: first to collect
 * the operands, and then to compute. No kernel's operands depend on a result.
 *
 * Which thread holds which element is written as CUTLASS gives it in its MMA traits, and not as the CPU's reference has it. */

enum { MOST_CALLS = 256, MOST_ROWS = 64, MOST_COLUMNS = 128, MOST_DEPTH = 32 };

/* A number is split into digits of these sizes, lowest first. Each digit counts by its stride. */
struct Digits { int sizes[3], strides[3]; };
/* Gives an element's index in a matrix that is stored by columns. B is stored with its N as the rows. */
struct Layout { struct Digits thread, value; };

enum Type { INT8, E4M3, FP16, BF16, TF32, FP64 };
static const int BITS[] = {[INT8] = 8, [E4M3] = 8, [FP16] = 16, [BF16] = 16, [TF32] = 32, [FP64] = 64};

struct Atom { enum Type type; int rows, depth; struct Layout a, b, c; };

#define ROWS_8X4 {{{4, 8, 1}, {8, 1}}, {{1, 1, 1}, {0}}}
#define ROWS_8X8 {{{4, 8, 1}, {16, 1}}, {{2, 1, 1}, {8}}}
#define ROWS_8X16 {{{4, 8, 1}, {32, 1}}, {{4, 1, 1}, {8}}}
#define ROWS_16X8 {{{4, 8, 1}, {32, 1}}, {{2, 2, 1}, {16, 8}}}
#define OF_16_BITS 16, 16, {{{4, 8, 1}, {32, 1}}, {{2, 2, 2}, {16, 8, 128}}}, {{{4, 8, 1}, {16, 1}}, {{2, 2, 1}, {8, 64}}}, ROWS_16X8
#define OF_8_BITS 16, 32, {{{4, 8, 1}, {64, 1}}, {{4, 2, 2}, {16, 8, 256}}}, {{{4, 8, 1}, {32, 1}}, {{4, 2, 1}, {8, 128}}}, ROWS_16X8

static const struct Atom WARP_ATOMS[] = {
    [FP16_M16_K8] = {FP16, 16, 8, ROWS_16X8, ROWS_8X8, ROWS_16X8},
    [INT8_M8_K16] = {INT8, 8, 16, ROWS_8X16, ROWS_8X16, ROWS_8X8},
    [FP16_M16_K16] = {FP16, OF_16_BITS},
    [BF16_M16_K16] = {BF16, OF_16_BITS},
    [TF32_M16_K8] = {TF32, 16, 8, {{{4, 8, 1}, {16, 1}}, {{2, 2, 1}, {8, 64}}}, {{{4, 8, 1}, {8, 1}}, {{2, 1, 1}, {32}}}, ROWS_16X8},
    [INT8_M16_K32] = {INT8, OF_8_BITS},
    [FP64_M8_K4] = {FP64, 8, 4, ROWS_8X4, ROWS_8X4, ROWS_8X8},
    [FP8_M16_K32] = {E4M3, OF_8_BITS},
};

#define ROWS_64X128 {{{4, 8, 4}, {128, 1, 16}}, {{2, 2, 16}, {64, 8, 512}}}
static const struct Atom WARPGROUP_ATOMS[] = {
    [BF16_M16_K16] = {BF16, 64, 16, {{{4, 8, 4}, {128, 1, 16}}, {{2, 2, 2}, {64, 8, 512}}}, .c = ROWS_64X128},
    [FP8_M16_K32] = {E4M3, 64, 32, {{{4, 8, 4}, {256, 1, 16}}, {{4, 2, 2}, {64, 8, 1024}}}, .c = ROWS_64X128},
};

/* The operands of each call that a thread makes. Under `mma`, each warp has 16 rows and 8 columns of its own. */
static struct Call { double a[MOST_ROWS][MOST_DEPTH], b[MOST_COLUMNS][MOST_DEPTH]; } calls[MOST_CALLS];
static int call_count, is_collecting;
/* A shared address is an offset from here. */
static const char *shared_base;

static int index_of(const struct Digits *digits, int number) {
    int index = 0;
    for (int digit = 0; digit < 3; digit++) {
        index += number % digits->sizes[digit] * digits->strides[digit];
        number /= digits->sizes[digit];
    }
    return index;
}

static int value_count(const struct Layout *layout) {
    return layout->value.sizes[0] * layout->value.sizes[1] * layout->value.sizes[2];
}

static double small_float(u32 bits, int exponent_bits, int mantissa_bits) {
    int exponent = bits >> mantissa_bits & ((1 << exponent_bits) - 1);
    int mantissa = (bits & ((1 << mantissa_bits) - 1)) | (exponent != 0) << mantissa_bits;
    double size = ldexp(mantissa, exponent + (exponent == 0) - ((1 << (exponent_bits - 1)) - 1) - mantissa_bits);
    return bits >> (exponent_bits + mantissa_bits) & 1 ? -size : size;
}

static double element(enum Type type, const void *packed, int place) {
    u64 bits = 0;
    memcpy(&bits, (const char *)packed + place * BITS[type] / 8, BITS[type] / 8);
    switch (type) {
    case INT8: return (signed char)bits;
    case E4M3: return small_float(bits, 4, 3);
    case FP16: return small_float(running.has_wrong_low_bits && sm_id() == 1 ? bits & ~1 : bits, 5, 10);
    case BF16: return (union Float){bits << 16}.value;
    case TF32: return (union Float){bits & 0xFFFFE000}.value;
    default: return (union Double){bits}.value;
    }
}

static void collect(enum Type type, const struct Layout *layout, int thread, const u32 *words, int rows, double into[][MOST_DEPTH]) {
    int first = index_of(&layout->thread, thread);
    for (int value = 0; value < value_count(layout); value++) {
        int index = first + index_of(&layout->value, value);
        into[index % rows][index / rows] = element(type, words, value);
    }
}

static void accumulate(const struct Atom *atom, int thread, double a[][MOST_DEPTH], double b[][MOST_DEPTH], u32 *d) {
    int first = index_of(&atom->c.thread, thread);
    for (int value = 0; value < value_count(&atom->c); value++) {
        int index = first + index_of(&atom->c.value, value);
        const double *row = a[index % atom->rows], *column = b[index / atom->rows];
        double sum = 0;
        for (int k = 0; k < atom->depth; k++) {
            sum += row[k] * column[k];
        }
        if (atom->type == INT8) {
            d[value] += (int)sum;
        } else if (atom->type == FP64) {
            sum += element(FP64, d, value);
            memcpy(d + 2 * value, &sum, sizeof sum);
        } else {
            d[value] = (union Float){.value = (union Float){d[value]}.value + sum}.bits;
        }
    }
    d[0] += error_bit();
}

static struct Call *next_call(void) {
    if (call_count == MOST_CALLS) {
        abort();
    }
    return &calls[call_count++];
}

static void mma(enum Instruction instruction, u32 d[4], const u32 a[4], const u32 b[2]) {
    const struct Atom *atom = &WARP_ATOMS[instruction];
    struct Call *call = next_call();
    int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    if (is_collecting) {
        collect(atom->type, &atom->a, lane, a, atom->rows, call->a + 16 * warp);
        collect(atom->type, &atom->b, lane, b, 8, call->b + 8 * warp);
    } else {
        accumulate(atom, lane, call->a + 16 * warp, call->b + 8 * warp, d);
    }
}

static u32 shared_address(const u32 *shared) {
    if (!shared_base) {
        shared_base = (const char *)shared - 1024;
    }
    return (const char *)shared - shared_base;
}

static void wgmma(enum Instruction instruction, u32 d[64], const u32 a[4], u64 b) {
    const struct Atom *atom = &WARPGROUP_ATOMS[instruction];
    struct Call *call = next_call();
    if (is_collecting) {
        collect(atom->type, &atom->a, threadIdx.x, a, atom->rows, call->a);
        return;
    }
    /* Without swizzling, and in units of 16 bytes, B is ((8, n), 2) : ((1, stride offset), leading offset). */
    int start = b & 0x3FFF, leading = b >> 16 & 0x3FFF, stride = b >> 32 & 0x3FFF, half = atom->depth / 2;
    for (int n = 0; threadIdx.x == 0 && n < MOST_COLUMNS; n++) {
        for (int k = 0; k < atom->depth; k++) {
            call->b[n][k] = element(atom->type, shared_base + 16 * (start + n % 8 + n / 8 * stride + k / half * leading), k % half);
        }
    }
    accumulate(atom, threadIdx.x, call->a, call->b, d);
}
