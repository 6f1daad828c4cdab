/* The part of NVML that `check` and `burn` call. A device is its index plus one. */

enum { NVML_NOT_FOUND = 6, NVML_INSUFFICIENT_SIZE = 7, NVML_POWER_CAP = 0x4, NVML_POWER_BRAKE = 0x80 };

struct Pci { char legacy[16]; unsigned domain, bus, device, device_id, subsystem; char bus_id[32]; };
struct Process { unsigned pid; u64 memory; unsigned gpu_instance, compute_instance; };

static int is_under_load(size_t device) {
    return gpus[device - 1].launches > 0;
}

int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }

int nvmlSystemGetDriverVersion(char *text, unsigned size) {
    return snprintf(text, size, "580.1.2") < 0;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    *count = setting("STAND_IN_GPUS", 1);
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, size_t *device) {
    *device = index + 1;
    return 0;
}

int nvmlDeviceGetUUID(size_t device, char *text, unsigned size) {
    unsigned char bytes[16];
    uuid_bytes(device - 1, bytes);
    int length = snprintf(text, size, "GPU");
    for (int i = 0; i < 16; i++) {
        length += snprintf(text + length, size - length, i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-%02x" : "%02x", bytes[i]);
    }
    return 0;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, size_t *device) {
    for (*device = 1; *device <= MOST_GPUS; ++*device) {
        char text[96];
        nvmlDeviceGetUUID(*device, text, sizeof text);
        if (!strcmp(text, uuid)) return 0;
    }
    return NVML_NOT_FOUND;
}

int nvmlDeviceGetName(size_t device, char *text, unsigned size) {
    return !device || snprintf(text, size, "%s", getenv("STAND_IN_MODEL") ? getenv("STAND_IN_MODEL") : "NVIDIA H100 80GB HBM3") < 0;
}

int nvmlDeviceGetPciInfo_v3(size_t device, struct Pci *pci) {
    memset(pci, 0, sizeof *pci);
    return snprintf(pci->bus_id, sizeof pci->bus_id, "00000000:1%d:00.0", (int)device - 1) < 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(size_t device, unsigned *count, struct Process *processes) {
    int gpu = device - 1;
    *count = gpus[gpu].has_context + (fault(gpu, "busy") || (fault(gpu, "joined") && is_under_load(device)));
    if (processes) {
        memset(processes, 0, *count * sizeof *processes);
    }
    return *count && !processes ? NVML_INSUFFICIENT_SIZE : 0;
}

int nvmlDeviceGetTotalEccErrors(size_t device, int is_uncorrected, int counter, u64 *count) {
    *count = fault(device - 1, is_uncorrected ? "uncorrected" : "corrected") && has_been_loaded(device - 1) ? 2 : 0;
    return counter != 0;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(size_t device, u64 *reasons) {
    *reasons = !is_under_load(device) ? 0 : fault(device - 1, "brake") ? NVML_POWER_BRAKE : NVML_POWER_CAP;
    return 0;
}

int nvmlDeviceGetEnforcedPowerLimit(size_t device, unsigned *milliwatts) {
    *milliwatts = 700000;
    return !device;
}

int nvmlDeviceGetPowerUsage(size_t device, unsigned *milliwatts) {
    *milliwatts = is_under_load(device) ? 690000 : 70000;
    return 0;
}

int nvmlDeviceGetTemperature(size_t device, int sensor, unsigned *degrees) {
    *degrees = is_under_load(device) ? 70 : 35;
    return sensor != 0;
}

int nvmlDeviceGetClockInfo(size_t device, int clock, unsigned *mhz) {
    *mhz = is_under_load(device) ? 1700 : 345;
    return clock != 1;
}
