// All of Sinkhorn in one launch: a block for each pair, and a thread for each row or column.
// It is `plain_sinkhorn` step for step, and also valid C, so that tests can run it on the CPU.

#define MOST_NODES 256
#define ABSENT (-1e30f)

// ln(sum of exp(cells[i * stride] + scales[i]) + exp(extra))
static __device__ float log_sum_exp(const float *cells, int stride, const float *scales, int count, float extra) {
    float peak = extra;
    for (int i = 0; i < count; i++) {
        peak = fmaxf(peak, cells[i * stride] + scales[i]);
    }
    float sum = expf(extra - peak);
    for (int i = 0; i < count; i++) {
        sum += expf(cells[i * stride] + scales[i] - peak);
    }
    return logf(sum) + peak;
}

#ifdef __CUDACC__
extern "C"
#endif
__global__ void sinkhorn(const float *scores, const int *counts, float *out, int rows, int columns, int steps,
                         int allow_unmatched, float first_scale) {
    __shared__ float f[MOST_NODES], g[MOST_NODES];
    const int n1 = counts[2 * blockIdx.x], n2 = counts[2 * blockIdx.x + 1], own = threadIdx.x;
    const float zero = 0.0f;
    scores += (size_t)blockIdx.x * rows * columns;
    out += (size_t)blockIdx.x * rows * columns;

    g[own] = first_scale;
    __syncthreads();
    for (int step = 0; step < steps; step++) {
        if (own < n1) {
            f[own] = -log_sum_exp(scores + own * columns, 1, g, n2, allow_unmatched ? 0.0f : ABSENT);
        }
        // The columns' dustbins, or one row that stands for the dummy rows.
        const float last_row = allow_unmatched ? 0.0f
                               : n1 == n2      ? ABSENT
                                               : logf((float)(n2 - n1)) - log_sum_exp(&zero, 0, g, n2, ABSENT);
        __syncthreads();
        if (own < n2) {
            g[own] = -log_sum_exp(scores + own, columns, f, n1, last_row);
        }
        __syncthreads();
    }
    for (int row = 0; own < columns && row < rows; row++) {
        const int cell = row * columns + own;
        out[cell] = row < n1 && own < n2 ? expf(scores[cell] + f[row] + g[own]) : 0.0f;
    }
}
