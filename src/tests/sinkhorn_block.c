// Runs the CUDA Sinkhorn kernel on the CPU, with a thread for each of a block's.
// Stdin has the launch's numbers, the counts and the scores; stdout gets the result.

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static _Thread_local struct { int x; } threadIdx;
static struct { int x; } blockIdx;
static pthread_barrier_t barrier;

#define __global__ static
#define __device__
#define __shared__ static
#define __syncthreads() pthread_barrier_wait(&barrier)
#include "../ops/cuda/sinkhorn.cu"

static struct { int batch, rows, columns, steps, allow_unmatched; float first_scale; } launch;
static int *counts;
static float *scores, *out;

static void *read_all(void *place, size_t bytes) {
    if (fread(place, 1, bytes, stdin) != bytes) exit(1);
    return place;
}

static void *run(void *index) {
    threadIdx.x = (int)(size_t)index;
    sinkhorn(scores, counts, out, launch.rows, launch.columns, launch.steps, launch.allow_unmatched, launch.first_scale);
    return NULL;
}

int main(void) {
    read_all(&launch, sizeof launch);
    const size_t bytes = sizeof(float) * launch.batch * launch.rows * launch.columns;
    const size_t count = (launch.columns + 31) / 32 * 32, count_bytes = 2 * sizeof(int) * launch.batch;
    counts = read_all(malloc(count_bytes), count_bytes);
    scores = read_all(malloc(bytes), bytes);
    out = malloc(bytes);
    for (size_t cell = 0; cell < bytes / sizeof(float); cell++) out[cell] = NAN;

    pthread_t threads[MOST_NODES];
    pthread_barrier_init(&barrier, NULL, count);
    for (blockIdx.x = 0; blockIdx.x < launch.batch; blockIdx.x++) {
        for (size_t index = 0; index < count; index++) pthread_create(&threads[index], NULL, run, (void *)index);
        for (size_t index = 0; index < count; index++) pthread_join(threads[index], NULL);
    }
    return fwrite(out, 1, bytes, stdout) != bytes;
}
