/* Two H200s behind the real bindings. Variables named NVML_* say what is wrong with the second. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, INVALID = 2, UNSUPPORTED = 3, TOO_SMALL = 7, LOST = 15, MISMATCH = 18, BAD_VERSION = 25 };
typedef unsigned long long u64;
typedef size_t gpu;

static int setting(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }
static int fault(gpu g, const char *name) { return g == 2 ? setting(name) : 0; }
#define GIVE(value) { *out = (value); return OK; }
#define TEXT(value) { strcpy(out, value); return OK; }
#define HEALTH(value) { if (setting("NVML_BARE")) return UNSUPPORTED; GIVE(value) }

int nvmlInitWithFlags(int flags) { sleep(setting("NVML_HANG")); return setting("NVML_BROKEN") ? MISMATCH : OK; }
int nvmlSystemGetDriverVersion(char *out, int size) TEXT(getenv("NVML_DRIVER") ?: "580.65.06")
int nvmlSystemGetCudaDriverVersion_v2(int *out) GIVE(12080)
int nvmlDeviceGetCount_v2(int *out) GIVE(2)
int nvmlDeviceGetHandleByIndex_v2(int index, gpu *out) { if (fault(index + 1, "NVML_LOST")) return LOST; GIVE(index + 1) }
int nvmlDeviceGetUUID(gpu g, char *out, int size) TEXT(g == 1 ? "GPU-a" : "GPU-b")
int nvmlDeviceGetName(gpu g, char *out, int size) TEXT("NVIDIA H200")
int nvmlDeviceGetComputeMode(gpu g, int *out) HEALTH(fault(g, "NVML_MODE"))
int nvmlDeviceGetMigMode(gpu g, int *out, int *pending) HEALTH(fault(g, "NVML_MIG"))
int nvmlDeviceGetTotalEccErrors(gpu g, int kind, int since, u64 *out) HEALTH(fault(g, "NVML_ECC"))
int nvmlDeviceGetCurrentClocksEventReasons(gpu g, u64 *out) HEALTH(5 | fault(g, "NVML_SLOW"))

int nvmlDeviceGetMemoryInfo(gpu g, u64 *out) {
  out[0] = 143771ull << 20;
  out[2] = (600ull + 1024 * fault(g, "NVML_USED_GIB")) << 20;
  out[1] = out[0] - out[2];
  return OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(gpu g, int *count, u64 *out) {
  if (!(*count = !!fault(g, "NVML_HOLDER"))) return OK;
  if (!out) return TOO_SMALL;
  out[0] = setting("NVML_HOLDER");
  out[1] = (u64)setting("NVML_USED_GIB") << 30;
  return OK;
}

int nvmlDeviceGetRemappedRows(gpu g, int *corrected, int *uncorrected, int *pending, int *out) {
  *pending = *uncorrected = fault(g, "NVML_REMAP_PENDING");
  HEALTH(fault(g, "NVML_REMAP_FAILED"))
}

int nvmlDeviceGetNvLinkState(gpu g, int link, int *out) {
  if (link >= 18) return INVALID;
  HEALTH(link >= fault(g, "NVML_LINKS_DOWN"))
}

struct fabric { char cluster[16]; int status; int clique; char state; };
static int read_fabric(gpu g, struct fabric *info) {
  char *out = &info->state;
  info->cluster[15] = setting("NVML_RACK");
  info->clique = 7;
  HEALTH(fault(g, "NVML_FABRIC_WAITS") ? 2 : 3)
}
int nvmlDeviceGetGpuFabricInfo(gpu g, struct fabric *info) { return read_fabric(g, info); }
int nvmlDeviceGetGpuFabricInfoV(gpu g, int *version) {
  return *version == 0x02000024 ? read_fabric(g, (struct fabric *)(version + 1)) : BAD_VERSION;
}
