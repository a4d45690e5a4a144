// The Python names of vocabulary.hpp.
#include "binding.hpp"
#include "local_math.hpp"

namespace binding {
namespace {

/// The matrix itself, for as long as the product runs.
nb::object lend(const ls::any_view& matrix, int device) {
  using code = nb::dlpack::dtype_code;
  const nb::dlpack::dtype type{
      static_cast<std::uint8_t>(matrix.type() == ls::dtype::bf16 ? code::Bfloat : code::Float),
      static_cast<std::uint8_t>(8 * ls::size_of(matrix.type())), 1};
  const std::size_t extents[] = {static_cast<std::size_t>(matrix.extents()[0]),
                                 static_cast<std::size_t>(matrix.extents()[1])};
  const int kind =
      matrix.space() == ls::memory_space::host ? nb::device::cpu::value : nb::device::cuda::value;
  return nb::cast(nb::ndarray<nb::pytorch>(matrix.data(), 2, extents, {}, matrix.strides().data(),
                                           type, kind, device),
                  nb::rv_policy::reference);
}

void bind_helpers(nb::module_& module) {
  nb::class_<own_shard>(module, "Shard")
      .def(
          "__init__",
          [](own_shard* self, group& ranks, std::int64_t first, std::int64_t vocabulary) {
            new (self) own_shard{ranks, {ranks.comm, first, vocabulary}};
          },
          "group"_a, "first"_a, "vocabulary"_a, nb::keep_alive<1, 2>());
  // The callable is held by the Python object, so that copies of the function need no GIL.
  nb::class_<multiplier>(module, "Multiplier")
      .def(
          "__init__",
          [](multiplier* self, nb::handle multiply, int device) {
            new (self) multiplier{[=](const ls::matrix_product& work) {
              const nb::gil_scoped_acquire gil;
              multiply(lend(work.left, device), lend(work.right, device), lend(work.out, device),
                       work.accumulate);
            }};
          },
          "multiply"_a, "device"_a, nb::keep_alive<1, 2>());
}

}  // namespace

void bind_vocabulary(nb::module_& module) {
  bind_helpers(module);
  module.def("full_kl", dispatch(&local_math::full_kl), "call"_a, "logits"_a, "ref_logits"_a,
             "mask"_a, "kl"_a, "grad_kl"_a, "grad"_a, "temperature"_a, without_gil());
  module.def("soft_cap", dispatch(&local_math::soft_cap), "call"_a, "logits"_a, "mask"_a, "out"_a,
             "cap"_a, without_gil());
  module.def("soft_cap_grad", dispatch(&local_math::soft_cap_grad), "call"_a, "capped"_a, "mask"_a,
             "grad_out"_a, "grad"_a, "cap"_a, without_gil());
  module.def("sample_tokens", dispatch(&local_math::sample_tokens), "call"_a, "logits"_a,
             "row_ids"_a, "mask"_a, "tokens"_a, "logprobs"_a, "filtered_logprobs"_a, "seed"_a,
             "step"_a, "steps"_a, "temperature"_a, "top_k"_a.none(), "top_p"_a, "min_p"_a,
             "greedy"_a, without_gil());
  module.def("linear_logprobs", dispatch(&local_math::linear_logprobs), "call"_a, "hidden"_a,
             "weight"_a, "product"_a, "tokens"_a, "mask"_a, "logprobs"_a, "entropy"_a,
             "logsumexp"_a, "temperature"_a, "ignore_index"_a.none(), "cap"_a.none(),
             "workspace_bytes"_a, "most_live_tokens"_a.none(), "shard"_a.none(), "name"_a,
             "label"_a, without_gil());
  module.def("linear_logprobs_grad", dispatch(&local_math::linear_logprobs_grad), "call"_a,
             "hidden"_a, "weight"_a, "product"_a, "tokens"_a, "mask"_a, "grad_logprobs"_a,
             "grad_entropy"_a, "logsumexp"_a, "entropy"_a, "grad_hidden"_a, "grad_weight"_a,
             "temperature"_a, "ignore_index"_a.none(), "cap"_a.none(), "workspace_bytes"_a,
             "most_live_tokens"_a.none(), "shard"_a.none(), "name"_a, without_gil());
  module.def("sharded_logprobs", dispatch(&local_math::sharded_logprobs), "call"_a, "logits"_a,
             "shard"_a, "tokens"_a, "mask"_a, "logprobs"_a, "entropy"_a, "logsumexp"_a,
             "temperature"_a, "ignore_index"_a.none(), "name"_a, "label"_a, without_gil());
  module.def("sharded_logprobs_grad", dispatch(&local_math::sharded_logprobs_grad), "call"_a,
             "logits"_a, "shard"_a, "tokens"_a, "mask"_a, "grad_logprobs"_a, "grad_entropy"_a,
             "logsumexp"_a, "entropy"_a, "grad"_a, "temperature"_a, "ignore_index"_a.none(),
             without_gil());
  module.def("sharded_embed", dispatch(&local_math::sharded_embed), "call"_a, "table"_a, "shard"_a,
             "indices"_a, "mask"_a, "out"_a, "name"_a, "label"_a, without_gil());
  module.def("sharded_embed_grad", dispatch(&local_math::sharded_embed_grad), "call"_a,
             "grad_table"_a, "shard"_a, "indices"_a, "mask"_a, "grad_out"_a,
             "padding_index"_a.none(), "name"_a, without_gil());
}

}  // namespace binding
