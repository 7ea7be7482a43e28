/* A stand-in for the CUDA driver and the HIP runtime, for machines with no GPU. STAND_IN_* variables control it. */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int initialised, context, poisoned;

static int setting(const char* name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

static int visible(const char* variable) {
  const char* list = getenv(variable);
  if (!list) return setting("STAND_IN_DEVICES", 1);
  int count = list[0] && list[0] != '-';
  for (; *list; list++) count += *list == ',';
  return count;
}

static int start(const char* variable) {
  if (setting("STAND_IN_INIT_ERROR", 0)) return setting("STAND_IN_INIT_ERROR", 0);
  initialised = 1;
  return visible(variable) ? 0 : 100;
}

static int fill(void* address, int value, size_t size) {
  while (setting("STAND_IN_HANGS", 0)) sleep(1);
  memset(address, value, size);
  return 0;
}

/* For tests: what running a kernel, and a device-side assert, do to a process. */
int stand_in_kernel(void) { initialised = context = 1; return poisoned; }
void stand_in_assert(void) { initialised = context = 1; poisoned = 710; }

int cuInit(unsigned flags) { return start("CUDA_VISIBLE_DEVICES"); }
int cuGetErrorName(int code, const char** name) { *name = code == 209 ? "CUDA_ERROR_NO_BINARY_FOR_GPU" : "CUDA_ERROR"; return 0; }
int cuDeviceGetCount(int* count) { *count = visible("CUDA_VISIBLE_DEVICES"); return initialised ? 0 : 3; }
int cuDriverGetVersion(int* version) { *version = setting("STAND_IN_DRIVER", 13000); return 0; }
int cuDeviceGetName(char* name, int size, int device) { strcpy(name, setting("STAND_IN_MIG", 0) ? "Stand-in MIG 1g" : "Stand-in"); return 0; }
int cuDeviceGetUuid(char* uuid, int device) { memset(uuid, device, 16); return 0; }
int cuDeviceGetAttribute(int* value, int which, int device) { *value = which == 75 ? 9 : 0; return 0; }
int cuDevicePrimaryCtxRetain(void** handle, int device) { context = 1; *handle = &context; return 0; }
int cuDevicePrimaryCtxRelease_v2(int device) { return 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) { *active = context; return 0; }
int cuCtxGetCurrent(void** handle) { *handle = context ? &context : 0; return initialised ? 0 : 3; }
int cuCtxPushCurrent_v2(void* handle) { return 0; }
int cuCtxPopCurrent_v2(void** handle) { return 0; }
int cuCtxSynchronize(void) { return poisoned; }
int cuMemGetInfo_v2(size_t* free, size_t* total) { *free = 1 << 30; *total = 1UL << 31; return 0; }
int cuMemAlloc_v2(void** address, size_t size) { *address = malloc(size); return 0; }
int cuMemsetD8_v2(void* address, unsigned char value, size_t size) { return fill(address, value, size); }
int cuMemcpyDtoH_v2(void* target, void* source, size_t size) { memcpy(target, source, size); return 0; }
int cuModuleUnload(void* module) { return 0; }

/* As an sm_90 card: it takes an sm_90 cubin or PTX up to compute_90. */
int cuModuleLoadData(void** module, const char* fatbin) {
  if (*(uint32_t*)fatbin != 0xBA55ED50) return 200;
  const char *entry = fatbin + 16, *end = entry + *(uint64_t*)(fatbin + 8);
  for (; entry < end; entry += *(uint32_t*)(entry + 4) + *(uint64_t*)(entry + 8)) {
    uint32_t arch = *(uint32_t*)(entry + 28);
    if (*(uint16_t*)entry == 2 ? arch == 90 : arch <= 90) return setting("STAND_IN_LOAD_ERROR", 0);
  }
  return 209;
}

int hipInit(unsigned flags) { open(getenv("STAND_IN_KFD"), O_RDONLY); return start("HIP_VISIBLE_DEVICES"); }
const char* hipGetErrorName(int code) { return code == 100 ? "hipErrorNoDevice" : "hipError"; }
int hipGetDeviceCount(int* count) { *count = visible("HIP_VISIBLE_DEVICES"); return 0; }
int hipDriverGetVersion(int* version) { *version = 60443483; return 0; }
int hipDeviceGetName(char* name, int size, int device) { strcpy(name, "Stand-in VF"); return 0; }
int hipGetDeviceProperties(char* properties, int device) { strcpy(properties + 400, "gfx942:sramecc+:xnack-"); return 0; }
int hipSetDevice(int device) { return 0; }
int hipGetDevice(int* device) { *device = 0; return 0; }
int hipDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) { *active = context; return 0; }
int hipDeviceSynchronize(void) { return poisoned; }
int hipMemGetInfo(size_t* free, size_t* total) { return cuMemGetInfo_v2(free, total); }
int hipMalloc(void** address, size_t size) { *address = malloc(size); return 0; }
int hipMemset(void* address, int value, size_t size) { return fill(address, value, size); }
int hipMemcpy(void* target, void* source, size_t size, int kind) { memcpy(target, source, size); return 0; }
