/* The stand-in's GPUs, and the faults that are planted in them. The environment says what there is:
 *
 *   STAND_IN_GPUS        how many, up to 8 (default 1)
 *   STAND_IN_CAPABILITY  like 75 or 90 (default 90)
 *   STAND_IN_MODEL       their name (default NVIDIA H100 80GB HBM3)
 *   STAND_IN_MACHINE     a number that goes into the UUIDs (default 0)
 *   STAND_IN_PTX         the newest PTX that the driver takes, like 82 (default 88)
 *   STAND_IN_ROUND_MS    how long a kernel takes for one round (default 60)
 *   STAND_IN_FAULTS      words like 1:stuck_bit or 0:wrong_sm=fp32, each with its GPU's index
 *   STAND_IN_FOLDER      where faults that outlast a process are noted; its `kmsg` gets the Xids
 *
 *   stuck_bit            bit 17 of one word always reads 1
 *   alias                two blocks of addresses share their cells
 *   leak                 one bit is lost if its word is left alone for long
 *   wrong_sm=KERNEL      SM 1 flips the lowest bit of some results, in the same way each time
 *   wrong_card=KERNEL    so does every SM
 *   wrong_once=KERNEL    so does SM 1, in one launch
 *   wrong_low_bits       SM 1's tensor cores lose the lowest bit of an fp16 mantissa
 *   idle_sm              one SM gets no block
 *   blind_check          the kernel that checks memory finds nothing
 *   hoarded              a fifth of the memory that is free cannot be had
 *   slow=SHARE           arithmetic runs at that share of its speed; slow_memory, slow_host and slow_peer are alike
 *   hang, crash, error   the driver does not return, kills the process or fails, in the twelfth arithmetic launch
 *   bad_host, bad_peer   a copy from the host, or to a peer, changes a bit
 *   busy, joined         another process uses the GPU, from the start or from the first launch
 *   busy_unseen          a process that NVML does not list holds 8 GiB
 *   integrated           its memory is the host's, which is no fault
 *   not_ready            Fabric Manager is not running
 *   brake                the power brake is on under load
 *   corrected, uncorrected, xid   the load brings ECC errors, or Xid 48 */

enum { MOST_GPUS = 8, SMS = 3, MEMORY_BYTES = 512 << 10 };
/* Offsets in a GPU's memory, beyond the buffers of the arithmetic. */
enum { STUCK_AT = 300 << 10, LEAK_AT = 310 << 10, ALIAS_AT = 320 << 10, ALIAS_OF = 192 << 10, ALIAS_BYTES = 4 << 10 };

static struct Gpu {
    char memory[MEMORY_BYTES] __attribute__((aligned(256)));
    size_t used;
    int has_context;
    /* Its own clock. */
    double milliseconds;
    int launches;
    /* When the word that may leak was written: by the GPU's clock, and by the host's. */
    double written_ms;
    struct timespec written_at;
} gpus[MOST_GPUS];

static int current;

/* What is planted for the kernel that is running. */
static struct { int has_stuck_bit, has_alias, has_leaked, has_wrong_sm, has_wrong_card, has_wrong_low_bits, sms; } running;

static int setting(const char *name, int usual) {
    return getenv(name) ? atoi(getenv(name)) : usual;
}

/* What follows the fault's name and its =, or NULL if that GPU does not have it. */
static const char *fault(int gpu, const char *name) {
    char word[64];
    int length = snprintf(word, sizeof word, "%d:%s", gpu, name);
    for (const char *at = getenv("STAND_IN_FAULTS"); at && (at = strstr(at, word)); at += length) {
        if (strchr("= ", at[length])) {
            return at + length + (at[length] == '=');
        }
    }
    return NULL;
}

static int has_fault_in(const char *name, const char *kernel) {
    const char *value = fault(current, name);
    return value && strcspn(value, " ") == strlen(kernel) && !strncmp(value, kernel, strlen(kernel));
}

static double speed(const char *name) {
    return fault(current, name) ? atof(fault(current, name)) : 1;
}

static FILE *open_note(const char *name, int gpu, const char *mode) {
    char path[4096];
    snprintf(path, sizeof path, gpu < 0 ? "%s/%s" : "%s/%s-%d", getenv("STAND_IN_FOLDER"), name, gpu);
    return getenv("STAND_IN_FOLDER") ? fopen(path, mode) : NULL;
}

static int has_been_loaded(int gpu) {
    FILE *note = open_note("loaded", gpu, "r");
    return note && !fclose(note);
}

static void note_load(void) {
    FILE *note = open_note("loaded", current, "w");
    if (note) {
        fclose(note);
    }
    FILE *log = fault(current, "xid") ? open_note("kmsg", -1, "a") : NULL;
    if (log) {
        fprintf(log, "4,9,9,-;NVRM: Xid (PCI:0000:1%d:00): 48, An uncorrectable double bit error\n", current);
        fclose(log);
    }
}

static void uuid_bytes(int gpu, unsigned char bytes[16]) {
    memcpy(bytes, "\x1b\x2c\x3d\x4e\x5f\x60\x71\x82\x93\xa4\xb5\xc6\xd7\xe8", 14);
    bytes[14] = setting("STAND_IN_MACHINE", 0);
    bytes[15] = gpu;
}
