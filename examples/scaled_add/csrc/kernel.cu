#include <cstdint>

namespace {

__global__ void scaled_add(const float* x, const float* y, float alpha, float* out, int64_t n) {
  const int64_t i = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < n) out[i] = x[i] + alpha * y[i];
}

}  // namespace

void launch_scaled_add(const float* x, const float* y, float alpha, float* out, int64_t n, cudaStream_t stream) {
  constexpr int threads = 256;
  scaled_add<<<(n + threads - 1) / threads, threads, 0, stream>>>(x, y, alpha, out, n);
}
