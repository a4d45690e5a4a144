#include <lockstep/interop/dlpack.hpp>
#include <lockstep/interop/torch.hpp>

#include "interop/libtorch.hpp"
#include "interop/positions.hpp"

TEST_CASE("a libtorch tensor lends a view with its offset and strides") {
  const at::Tensor mask = at::tensor({0, 1, 1, 1, 0, 1}).reshape({2, 3}).to(at::kBool);
  const at::Tensor whole = at::full({4, 2}, -1, at::kLong);
  const at::Tensor positions = whole.slice(0, 1).t();
  const auto view = ls::as_view<int64_t, ax::batch, ax::seq>(positions);
  CHECK(view.data() == whole.const_data_ptr<int64_t>() + 2);
  CHECK_LAYOUT(view, 2, 3, 1, 2);
  number_tokens({.mask = ls::as_any_view(mask), .positions = view});
  CHECK(whole.flatten().equal(at::tensor({-1, -1, 0, 0, 0, 0, 1, 1}, at::kLong)));

  const at::Tensor expanded = at::ones({3}, at::kInt).expand({2, 3});
  CHECK_LAYOUT(ls::as_any_view(expanded), 2, 3, 0, 1);
  CHECK_REFUSED(ls::argument_error,
                number_tokens({.mask = view, .positions = ls::as_any_view(expanded)}),
                "positions is a view with strides (0, 1)");

  const at::Tensor scalar = at::full({}, 2.5, at::kBFloat16);
  CHECK(float{ls::as_view<ls::bf16>(scalar)()} == 2.5F);
  const at::Tensor none = at::empty({0, 3});
  CHECK(ls::as_view<float, ax::batch, ax::seq>(none).extent(ax::seq{}) == 3);
}

TEST_CASE("libtorch's complex and float8 tensors keep their dtypes") {
  const at::Tensor waves = at::full({2}, c10::complex<double>(1, -2), at::kComplexDouble);
  CHECK(ls::as_view<const c10::complex<double>, ax::flat>(waves)(1).imag() == -2);
  const at::Tensor codes = at::arange(256).to(at::kByte);
  const auto compare = [&]<class T>(at::ScalarType type, T) {
    const at::Tensor narrow = codes.view(type);
    const at::Tensor wide = narrow.to(at::kFloat);
    numbers ours;
    for (int at = 0; at < 256; ++at)
      ours.push_back(static_cast<float>(ls::as_view<const T, ax::flat>(narrow)(at)));
    CHECK_CLOSE(ours, numbers(wide.const_data_ptr<float>(), wide.const_data_ptr<float>() + 256), 0);
  };
  compare(at::kFloat8_e4m3fn, ls::f8_e4m3fn{});
  compare(at::kFloat8_e4m3fnuz, ls::f8_e4m3fnuz{});
  compare(at::kFloat8_e5m2, ls::f8_e5m2{});
  compare(at::kFloat8_e5m2fnuz, ls::f8_e5m2fnuz{});
}

TEST_CASE("a libtorch tensor that no view can describe is refused") {
  const auto borrow = [](const at::Tensor& tensor) { return ls::as_any_view(tensor); };
  const at::Tensor dense = at::ones({2, 3});
  CHECK_REFUSED(ls::argument_error, borrow({}), "as_any_view: source is undefined",
                "torch_test.cpp");
  CHECK_REFUSED(ls::argument_error, borrow(dense.to_sparse()), "layout Sparse", "to_dense()");
  CHECK_REFUSED(ls::argument_error, borrow(at::_nested_tensor_from_tensor_list({dense, dense})),
                "source is nested", "pad it");
  CHECK_REFUSED(ls::argument_error, borrow(dense._neg_view()), "negated", "resolve_neg()");
  CHECK_REFUSED(ls::argument_error, borrow(at::_efficientzerotensor({2})), "zero tensor",
                "clone()");
  CHECK_REFUSED(ls::argument_error, borrow(at::_add_batch_dim(dense, 0, 1)), "a wrapper");
  CHECK_REFUSED(ls::argument_error, borrow(dense.to(at::kMeta)), "on device meta; copy it");
  CHECK_REFUSED(ls::argument_error, borrow(dense.to(at::kComplexFloat).conj()), "lazily conjugated",
                "resolve_conj()");
  CHECK_REFUSED(ls::argument_error, borrow(at::empty({2}, at::ScalarType::Bits8)),
                "source is Bits8; convert it to");
  CHECK_REFUSED(ls::shape_error, borrow(at::ones(std::vector<int64_t>(9, 1))), "source is 9");
  CHECK_REFUSED(ls::argument_error, (ls::as_view<ls::f16, ax::batch, ax::seq>(dense)),
                "source is f32; the view needs f16");
  CHECK_REFUSED(ls::shape_error, (ls::as_view<float, ax::batch>(dense)), "(2, 3)", "axes (batch)");
  CHECK_REFUSED(ls::argument_error, (ls::as_device_view<float, ax::batch, ax::seq>(dense)),
                "source is in host memory");
  dense.storage().unsafeGetStorageImpl()->set_throw_on_mutable_data_ptr();
  CHECK_REFUSED(ls::argument_error, borrow(dense), "memory libtorch withholds");
}

TEST_CASE("no write goes unseen by autograd, or reaches a lazy clone's twin") {
  const at::Tensor weight = at::ones({2}).set_requires_grad(true);
  CHECK(!ls::as_any_view(weight).is_writable());
  CHECK(ls::as_view<const float, ax::flat>(weight).data() == weight.const_data_ptr());
  CHECK_REFUSED(ls::argument_error, (ls::as_view<float, ax::flat>(weight)), "source is read-only",
                "requires grad", "detach()");
  const at::NoGradGuard no_grad;
  CHECK(ls::as_any_view(weight).is_writable());

  const at::Tensor twin = weight._lazy_clone();
  CHECK(ls::as_view<const float, ax::flat>(twin).data() == weight.const_data_ptr());
  ls::as_view<float, ax::flat>(twin)(0) = 5;
  CHECK(twin[0].item<float>() == 5);
  CHECK(weight[0].item<float>() == 1);
}

TEST_CASE("libtorch's DLPack and lockstep's agree, in both directions") {
  using enum ls::dtype;
  const std::pair<at::ScalarType, ls::dtype> table[] = {
      {at::kBool, boolean}, {at::kByte, u8},  {at::kUInt16, u16},    {at::kUInt32, u32},
      {at::kUInt64, u64},   {at::kChar, i8},  {at::kShort, i16},     {at::kInt, i32},
      {at::kLong, i64},     {at::kHalf, f16}, {at::kBFloat16, bf16}, {at::kFloat, f32},
      {at::kDouble, f64}};
  for (const auto& [theirs, ours] : table) {
    const at::Tensor tensor = at::empty({4, 5}, theirs).slice(1, 2).t();
    const ls::dlpack_ptr<DLManagedTensor> legacy(at::toDLPack(tensor));
    const ls::dlpack_ptr<DLManagedTensorVersioned> versioned(at::toDLPackVersioned(tensor));
    const ls::any_view direct = ls::as_any_view(tensor);
    for (const ls::any_view& view :
         {direct, ls::as_any_view(*legacy), ls::as_any_view(*versioned)}) {
      CHECK((view.type() == ours && view.data() == tensor.const_data_ptr()));
      CHECK_LAYOUT(view, 3, 4, 1, 5);
    }
    for (const at::Tensor& back :
         {at::fromDLPack(ls::as_dlpack<DLManagedTensor>(direct).release()),
          at::fromDLPackVersioned(ls::as_dlpack<DLManagedTensorVersioned>(direct).release())}) {
      CHECK((back.scalar_type() == theirs && back.const_data_ptr() == tensor.const_data_ptr()));
      CHECK((back.sizes() == tensor.sizes() && back.strides() == tensor.strides()));
    }
  }
}
