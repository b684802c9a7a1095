/* As much of libcuda.so.1 as admit asks about. Like the real one, it reads CUDA_VISIBLE_DEVICES once.
   TEST_UUIDS has 32 hex digits for each GPU, and TEST_CUDA_ERROR makes cuInit fail. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int count = -1, visible[64];

int cuInit(unsigned flags) {
    char *list = getenv("CUDA_VISIBLE_DEVICES");
    if (getenv("TEST_CUDA_ERROR")) return atoi(getenv("TEST_CUDA_ERROR"));
    if (count >= 0) return 0;
    count = 0;
    if (!list)
        for (; count < strlen(getenv("TEST_UUIDS")) / 32; count++) visible[count] = count;
    else
        for (char *word = strtok(strdup(list), ","); word; word = strtok(NULL, ","))
            visible[count++] = atoi(word);
    return 0;
}

int cuDeviceGetCount(int *answer) {
    *answer = count;
    return count < 0 ? 3 : 0;
}

int cuDeviceGet(int *device, int ordinal) {
    *device = visible[ordinal];
    return 0;
}

int cuDeviceGetUuid(unsigned char *uuid, int device) {
    for (int i = 0; i < 16; i++) sscanf(getenv("TEST_UUIDS") + 32 * device + 2 * i, "%2hhx", uuid + i);
    return 0;
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
    *active = 0;
    return 0;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    *context = visible;
    return 0;
}

int cuCtxSetCurrent(void *context) { return context == visible ? 0 : 201; }

int cuMemAlloc_v2(unsigned long long *address, size_t size) { return 2; /* out of memory */ }
