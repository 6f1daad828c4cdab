/* A stand-in for libnvidia-ml with two GPUs. FAULT in the environment says what is wrong. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SUCCESS, NOT_SUPPORTED = 3, INSUFFICIENT_SIZE = 7, GPU_IS_LOST = 15, VERSION_MISMATCH = 18 };
enum { REMAPPED_PENDING = 144, REMAPPED_FAILURE = 145, RECOVERY_ACTION = 230, UNSIGNED_INT = 1 };

typedef struct { unsigned id, scope; long long time, latency; int type, status; unsigned long long value; } Field;
typedef struct { char legacy[16]; unsigned domain, bus, device, device_id, subsystem; char bus_id[32]; } Pci;

static int has(const char *fault) { return getenv("FAULT") && !strcmp(getenv("FAULT"), fault); }

int nvmlInit_v2(void) { return has("mismatch") ? VERSION_MISMATCH : SUCCESS; }
int nvmlShutdown(void) { return SUCCESS; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { return snprintf(text, size, "570.1.2") < 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return SUCCESS; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, size_t *device) {
    while (has("hung")) pause();
    *device = index + 1;
    return index == 1 && has("lost") ? GPU_IS_LOST : SUCCESS;
}

int nvmlDeviceGetName(size_t device, char *text, unsigned size) { return !device || snprintf(text, size, "NVIDIA H100") < 0; }
int nvmlDeviceGetSerial(size_t device, char *text, unsigned size) { return snprintf(text, size, "165000000010%zu", device) < 0; }

int nvmlDeviceGetUUID(size_t device, char *text, unsigned size) {
    return snprintf(text, size, "GPU-1b2c3d4e-5f60-7182-93a4-b5c6d7e8f90%zu", device) < 0;
}

int nvmlDeviceGetPciInfo_v3(size_t device, Pci *pci) {
    memset(pci, 0, sizeof *pci);
    return snprintf(pci->bus_id, sizeof pci->bus_id, "00000000:1%zu:00.0", device) < 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(size_t device, unsigned *count, void *processes) {
    *count = device == 1 && has("busy");
    return *count && !processes ? INSUFFICIENT_SIZE : SUCCESS;
}

int nvmlDeviceGetFieldValues(size_t device, int count, Field *fields) {
    for (Field *field = fields; field < fields + count; field++) {
        int is_known = field->id == REMAPPED_PENDING || field->id == REMAPPED_FAILURE || field->id == RECOVERY_ACTION;
        field->type = UNSIGNED_INT;
        field->status = is_known ? SUCCESS : NOT_SUPPORTED;
        field->value = device != 2 ? 0 : field->id == REMAPPED_FAILURE ? has("remap") : field->id == RECOVERY_ACTION ? 2 * has("reboot") : 0;
    }
    return SUCCESS;
}
