// The Python names of rows.hpp.
#include "binding.hpp"
#include "local_math.hpp"

namespace binding {

void bind_rows(nb::module_& module) {
  module.def("sum_tokens", dispatch(&local_math::sum_tokens), "call"_a, "values"_a, "mask"_a,
             "out"_a, "mean"_a, without_gil());
  module.def("spread_to_tokens", dispatch(&local_math::spread_to_tokens), "call"_a, "values"_a,
             "mask"_a, "out"_a, "mean"_a, without_gil());
  module.def("response_mask", dispatch(&local_math::response_mask), "call"_a, "tokens"_a,
             "end_tokens"_a, "mask"_a, "lengths"_a, "ended"_a, without_gil());
  module.def("row_offsets", dispatch(&local_math::row_offsets), "call"_a, "mask"_a, "cu_seqlens"_a,
             without_gil());
  module.def("remove_padding", dispatch(&local_math::remove_padding), "call"_a, "values"_a,
             "mask"_a, "out"_a, without_gil());
  module.def("restore_padding", dispatch(&local_math::restore_padding), "call"_a, "values"_a,
             "mask"_a, "out"_a, "pad_value"_a, without_gil());
}

}  // namespace binding
