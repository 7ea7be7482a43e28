// A few narrow headers instead of torch/extension.h keep this quick to compile.
#include <Python.h>

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#ifdef WITH_CUDA
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>

void launch_scaled_add(const float* x, const float* y, float alpha, float* out, int64_t n, cudaStream_t stream);
#endif

namespace {

template <typename Kernel>
at::Tensor apply(const at::Tensor& x, const at::Tensor& y, Kernel kernel) {
  TORCH_CHECK(x.sizes() == y.sizes(), "x and y must have the same shape");
  TORCH_CHECK(x.device() == y.device(), "x and y must be on the same device");
  TORCH_CHECK(x.scalar_type() == at::kFloat && y.scalar_type() == at::kFloat, "x and y must be float32");
  const at::Tensor left = x.contiguous(), right = y.contiguous();
  at::Tensor out = at::empty(x.sizes(), x.options());
  if (out.numel() > 0) {
    kernel(left.const_data_ptr<float>(), right.const_data_ptr<float>(), out.mutable_data_ptr<float>(), out.numel());
  }
  return out;
}

at::Tensor on_cpu(const at::Tensor& x, const at::Tensor& y, double alpha) {
  return apply(x, y, [alpha](const float* left, const float* right, float* out, int64_t n) {
    for (int64_t i = 0; i < n; ++i) out[i] = left[i] + static_cast<float>(alpha) * right[i];
  });
}

#ifdef WITH_CUDA
at::Tensor on_cuda(const at::Tensor& x, const at::Tensor& y, double alpha) {
  const c10::cuda::CUDAGuard guard(x.device());
  return apply(x, y, [alpha](const float* left, const float* right, float* out, int64_t n) {
    launch_scaled_add(left, right, static_cast<float>(alpha), out, n, c10::cuda::getCurrentCUDAStream());
    C10_CUDA_KERNEL_LAUNCH_CHECK();
  });
}
#endif

}  // namespace

TORCH_LIBRARY(scaled_add, m) {
  m.def("scaled_add(Tensor x, Tensor y, float alpha) -> Tensor");
  m.impl("scaled_add", c10::kCPU, &on_cpu);
#ifdef WITH_CUDA
  m.impl("scaled_add", c10::kCUDA, &on_cuda);
#endif
}

// Importing this empty module loads the library, which registers the operator.
PyMODINIT_FUNC PyInit__C() {
  static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, nullptr};
  return PyModule_Create(&module);
}
