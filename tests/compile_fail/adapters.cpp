// As cases.cpp, for `as_view` and its kin. Each case includes only the dependency that it needs.
#include <lockstep/tensor/as_view.hpp>
#include <lockstep/tensor/tensor.hpp>
#include <lockstep/tensor/tensor_list.hpp>
#include <span>
#include <vector>

#if defined(CONST_EXPORT)
#include <lockstep/interop/dlpack.hpp>
#elif defined(MDSPAN_RANK)
#include <cuda/std/mdspan>
#include <lockstep/interop/mdspan.hpp>
#elif defined(TEMPORARY_TORCH)
#include <lockstep/interop/torch.hpp>
#endif

namespace ls = lockstep;
namespace ax = ls::axis;

struct sources {  // NOLINT(misc-use-internal-linkage): as used code, it draws no warning.
  std::vector<float> values;
  const std::vector<float> constant;
  ls::view<float, ax::flat> out;

  void use() {
#if defined(TEMPORARY_RANGE)
    out = ls::as_view<ax::flat>(std::vector<float>(2));
#elif defined(TEMPORARY_LIST)
    const ls::tensor_list dangling = std::vector<ls::tensor<float>>(2);
#elif defined(CONST_RANGE)
    const ls::view<float, ax::flat> writable = ls::as_view<ax::flat>(constant);
#elif defined(TOO_FEW_EXTENTS)
    const ls::tensor<float, ax::batch, ax::seq> zeros({2});
#elif defined(CONST_EXPORT)
    static_cast<void>(ls::as_dlpack<DLManagedTensor>(ls::as_view<ax::flat>(constant)));
#elif defined(MDSPAN_RANK)
    out = ls::as_view<ax::flat>(cuda::std::mdspan(values.data(), 2, 3));
#elif defined(TEMPORARY_TORCH)
    out = ls::as_view<float, ax::flat>(at::TensorBase().contiguous());
#else
    std::vector<ls::tensor<float>> owners(2);
    const ls::tensor_list lasting = std::span(owners);
    out = ls::as_view<ax::flat>(std::span(values));
    const ls::view<const float, ax::flat> readable = ls::as_view<ax::flat>(constant);
    const ls::tensor<float, ax::batch, ax::seq> zeros({2, readable.size()});
#endif
  }
};
