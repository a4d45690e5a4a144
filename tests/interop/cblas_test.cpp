#include <lockstep/interop/cblas.hpp>

#include "support/linear_case.hpp"
#include "support/product_forms.hpp"

TEST_CASE("linear log-probs over CBLAS") {
  for (int seed = 0; seed < 60; ++seed)
    check_linear_layer(seed, ls::cblas_product{}, ls::dtype::f32, true, 400);
}

TEST_CASE("CBLAS takes each matrix either way round") {
  check_product_forms(ls::cblas_product{}, ls::dtype::f32);
}

TEST_CASE("what CBLAS cannot multiply is refused") {
  const stored halves(ls::dtype::bf16, {2, 2});
  const stored floats(ls::dtype::f32, {4, 4});
  const shape extents = {2, 2};
  const shape strides = {8, 2};
  const ls::any_view sparse({floats.any().data(), ls::dtype::f32, extents, strides});
  CHECK_REFUSED(ls::argument_error,
                ls::cblas_product{}({halves.any(), halves.any(), halves.any(), false, nullptr, {}}),
                "weight is bf16");
  CHECK_REFUSED(ls::argument_error,
                ls::cblas_product{}({sparse, sparse, sparse, false, nullptr, {}}), "strides (8, 2)",
                "contiguous");
}
