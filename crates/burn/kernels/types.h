/* What gpu/device.h and the stand-in's device.h have in common. */
#pragma once

typedef unsigned int u32;
typedef unsigned long long u64;

/* What one load or store moves. */
struct Pair {
    u64 low;
    u64 high;
};

/* A type, and the rows and the depth that one warp multiplies. Each has 8 columns. */
enum Instruction {
    FP16_M16_K8,
    INT8_M8_K16,
    FP16_M16_K16,
    BF16_M16_K16,
    TF32_M16_K8,
    INT8_M16_K32,
    FP64_M8_K4,
    FP8_M16_K32,
};
