// cuda.cuh as a user of 0.1.0 wrote for it. This file only has to compile.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <lockstep/cuda.cuh>
#include <lockstep/interop/thrust.cuh>
#if __has_include(<cublas_v2.h>)
#include <lockstep/interop/cublas.cuh>
#endif

#include "calls.hpp"

template void every_call(ls::cuda_executor&, ls::communicator&, operands<as_views<ls::device>>&);
template void every_call(ls::cuda_executor&, ls::communicator&, operands<as_packed<ls::device>>&);
template void every_call(ls::cuda_executor&, ls::communicator&, operands<as_any_rows>&);

static_assert(std::is_same_v<ls::cuda_executor::space, ls::device>);
static_assert(!std::is_convertible_v<cudaStream_t, ls::cuda_executor>);
static_assert(std::is_move_constructible_v<ls::cuda_executor>);
static_assert(ls::dtype_of<__half> == ls::dtype::f16 &&
              ls::dtype_of<const __nv_bfloat16> == ls::dtype::bf16);

void executors(cudaStream_t stream, ls::call_site site) {
  ls::cuda_options options = {true};
  options.synchronous = false;
  ls::cuda_executor exec(stream);
  const ls::cuda_executor debugging(stream, {.synchronous = true});
  const ls::cuda_executor fixed(stream, options, site);
  static_assert(noexcept(fixed.stream()) && noexcept(fixed.device()));
  is<cudaStream_t>(fixed.stream());
  is<int>(fixed.device());
  is<std::int64_t>(fixed.workspace_bytes());
  exec.reserve(fixed.workspace_bytes());
  exec.reserve(1024, site);
  try {
    debugging.synchronize();
    fixed.synchronize(site);
  } catch (const ls::cuda_error& cause) {
    is<cudaError_t>(cause.status);
    is<int>(static_cast<const ls::error&>(cause).line);
    throw ls::cuda_error("again");
  }
}

void cuda_types(ls::cuda_executor& exec, const __nv_bfloat16* logits,
                thrust::device_vector<std::int64_t>& ids, thrust::device_vector<float>& out,
                thrust::host_vector<float>& copy) {
  const ls::device_view<const __nv_bfloat16, ax::batch, ax::seq, ax::vocab> view(logits, 2, 3, 9);
  ls::token_logprobs(exec, view,
                     {.tokens = ls::as_view<ax::batch, ax::seq>(ids, 2, 3),
                      .logprobs = ls::as_view<ax::batch, ax::seq>(out, 2, 3)});
  is<ls::device_view<float, ax::flat>>(ls::as_view<ax::flat>(out));
  is<ls::view<float, ax::flat>>(ls::as_view<ax::flat>(copy));
}

// The 16-bit types work in a user's kernel.
__global__ void convert(const ls::bf16* from, ls::f16* to) { *to = ls::f16(*from * 2.0F); }

#if __has_include(<cublas_v2.h>)
ls::product_function product(cublasHandle_t handle) { return ls::cublas_product(handle); }
#endif
