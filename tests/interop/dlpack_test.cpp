// The numbers of types and devices are written out, as DLPack's header fixes them.
#include <lockstep/interop/dlpack.hpp>

#include "interop/positions.hpp"

namespace {

/// A producer's (2, 3) tensor of int32, with null strides.
struct produced {
  std::vector<int> values = std::vector<int>(12, -1);
  int64_t extents[2] = {2, 3};
  int64_t strides[2] = {};
  DLTensor tensor = {values.data(), {kDLCPU, 0}, 2, {0, 32, 1}, extents, nullptr, 0};

  void set_strides(int64_t row, int64_t column) {
    strides[0] = row;
    strides[1] = column;
    tensor.strides = strides;
  }
  [[nodiscard]] auto matrix() const { return ls::as_view<int, ax::batch, ax::seq>(tensor); }
};

}  // namespace

TEST_CASE_FIXTURE(produced, "a DLPack tensor lends a view from its byte offset") {
  CHECK(matrix().data() == values.data());
  CHECK_LAYOUT(matrix(), 2, 3, 3, 1);

  tensor.byte_offset = 24;
  set_strides(1, 2);
  CHECK(matrix().data() == &values[6]);
  const DLManagedTensor managed = {tensor, nullptr, [](DLManagedTensor*) { FAIL("deleted"); }};
  number_tokens({.mask = ls::as_view<ax::batch, ax::seq>(row_major_mask, 2, 3),
                 .positions = ls::as_any_view(managed)});
  CHECK(values == std::vector<int>{-1, -1, -1, -1, -1, -1, 0, 0, 0, 0, 1, 1});

  tensor.ndim = 0;
  tensor.shape = nullptr;
  CHECK(&ls::as_view<int>(tensor)() == &values[6]);
}

TEST_CASE_FIXTURE(produced, "DLPack's strides count only where an index multiplies them") {
  set_strides(-3, 1);
  CHECK_REFUSED(ls::shape_error, matrix(), "as_view: the list of strides is (-3, 1)",
                "0 or more; copy a reversed array first", "dlpack_test.cpp");
  extents[0] = 1;
  CHECK_LAYOUT(matrix(), 1, 3, 3, 1);

  extents[0] = 0;
  set_strides(-3, -1);
  tensor.data = nullptr;
  tensor.byte_offset = 8;
  CHECK(matrix().empty());
  CHECK(matrix().data() == nullptr);
}

TEST_CASE_FIXTURE(produced, "a DLPack tensor whose rows overlap can be read, but not written") {
  set_strides(1, 1);
  std::vector<int> other(6);
  const auto dense = ls::as_view<ax::batch, ax::seq>(other, 2, 3);
  number_tokens({.mask = matrix(), .positions = dense});
  CHECK(other == std::vector<int>{0, 1, 2, 0, 1, 2});
  CHECK_REFUSED(ls::argument_error, number_tokens({.mask = dense, .positions = matrix()}),
                "positions is a view with strides (1, 1)", "share memory");
}

TEST_CASE_FIXTURE(produced, "each dtype has its DLPack code, in both directions") {
  using enum ls::dtype;
  const std::tuple<ls::dtype, std::uint8_t, std::uint8_t> table[] = {
      {boolean, 6, 8},      {u8, 1, 8},         {u16, 1, 16},           {u32, 1, 32},
      {u64, 1, 64},         {i8, 0, 8},         {i16, 0, 16},           {i32, 0, 32},
      {i64, 0, 64},         {f16, 2, 16},       {bf16, 4, 16},          {f32, 2, 32},
      {f64, 2, 64},         {complex32, 5, 32}, {complex64, 5, 64},     {complex128, 5, 128},
      {f8_e3m4, 7, 8},      {f8_e4m3, 8, 8},    {f8_e4m3b11fnuz, 9, 8}, {f8_e4m3fn, 10, 8},
      {f8_e4m3fnuz, 11, 8}, {f8_e5m2, 12, 8},   {f8_e5m2fnuz, 13, 8},   {f8_e8m0fnu, 14, 8}};
  for (const auto& [type, code, bits] : table) {
    tensor.dtype = {code, bits, 1};
    CHECK(ls::as_any_view(tensor).type() == type);
    const DLDataType back =
        ls::as_dlpack<DLManagedTensor>(ls::as_any_view(tensor))->dl_tensor.dtype;
    CHECK((back.code == code && back.bits == bits && back.lanes == 1));
  }
  CHECK_REFUSED(ls::argument_error, matrix(), "source is f8_e8m0fnu; the view needs int32");
  const auto exported = [&](ls::dtype type) {
    return ls::as_dlpack<DLManagedTensor>(
               ls::any_view({.data = tensor.data, .type = type, .writable = true}))
        ->dl_tensor.dtype;
  };
  CHECK((exported(byte).code == 1 && exported(byte).bits == 8));
  CHECK_REFUSED(ls::argument_error, exported(bcomplex32), "bcomplex32; DLPack has no such type");
  tensor.dtype = {3, 64, 1};
  CHECK_REFUSED(ls::argument_error, ls::as_any_view(tensor),
                "as_any_view: source is of DLPack type code 3 with 64 bits; convert it to bool");
  tensor.dtype = {0, 4, 1};
  CHECK_REFUSED(ls::argument_error, matrix(), "code 0 with 4 bits");
  tensor.dtype = {0, 32, 4};
  CHECK_REFUSED(ls::argument_error, matrix(), "4 lanes; a view needs 1");
}

TEST_CASE_FIXTURE(produced, "pinned memory is the host's, and managed memory is either side's") {
  const auto on_gpu = [&] { return ls::as_device_view<int, ax::batch, ax::seq>(tensor); };
  tensor.device = {kDLCUDAHost, 0};
  CHECK(matrix().data() == values.data());
  CHECK_REFUSED(ls::argument_error, on_gpu(), "source is in host memory", "use as_view");
  tensor.device = {kDLCUDA, 1};
  CHECK(on_gpu().data() == values.data());
  CHECK_REFUSED(ls::argument_error, matrix(), "source is in device memory", "use as_device_view");
  tensor.device = {kDLCUDAManaged, 0};
  CHECK(matrix().data() == on_gpu().data());
  CHECK(ls::as_any_view(tensor).space() == ls::memory_space::device);
  tensor.device = {kDLROCM, 0};
  CHECK_REFUSED(ls::argument_error, on_gpu(), "on DLPack device type 10; copy it to the CPU");
}

TEST_CASE_FIXTURE(produced, "a malformed DLPack tensor is refused") {
  CHECK_REFUSED(ls::shape_error, (ls::as_view<int, ax::flat>(tensor)),
                "source is (2, 3) but the view has axes (flat)");
  tensor.byte_offset = 2;
  CHECK_REFUSED(ls::argument_error, matrix(), "as_view: data is misaligned by 2");
  tensor.data = nullptr;
  CHECK_REFUSED(ls::argument_error, matrix(), "data is null");
  extents[1] = -3;
  CHECK_REFUSED(ls::shape_error, matrix(), "(2, -3)", "extents must be 0 or more");
  tensor.byte_offset = UINT64_MAX;
  CHECK_REFUSED(ls::argument_error, matrix(), "byte_offset of source is 18446744073709551615");
  tensor.shape = nullptr;
  CHECK_REFUSED(ls::argument_error, matrix(), "the shape of source is null; give its 2 extents");
  tensor.ndim = 9;
  CHECK_REFUSED(ls::shape_error, matrix(), "the rank of source is 9 but a view has 0 to 8 axes");
  tensor.ndim = -1;
  CHECK_REFUSED(ls::shape_error, matrix(), "the rank of source is -1");
}

TEST_CASE("an exported tensor points into the view, and keeps its owner until it is deleted") {
  auto owner = std::make_shared<ls::tensor<float, ax::batch, ax::seq>>(2, 5);
  const std::weak_ptr<void> alive = owner;
  DLManagedTensor* const managed =
      ls::as_dlpack<DLManagedTensor>(owner->slice(ax::seq{}, 1, 4), {.owner = owner}).release();
  const DLTensor& tensor = managed->dl_tensor;
  CHECK(tensor.data == owner->data() + 1);
  CHECK((tensor.ndim == 2 && tensor.byte_offset == 0 && tensor.device.device_type == 1));
  CHECK((tensor.shape[0] == 2 && tensor.shape[1] == 3));
  CHECK((tensor.strides[0] == 5 && tensor.strides[1] == 1));
  CHECK(ls::as_dlpack<DLManagedTensor>(owner->slice(ax::seq{}, 1, 1), {.owner = owner})
            ->dl_tensor.data == nullptr);
  owner.reset();
  CHECK(!alive.expired());
  managed->deleter(managed);
  CHECK(alive.expired());
}

TEST_CASE("an export names its GPU, and never drops constness") {
  float values[2] = {};
  const auto on_gpu = ls::as_device_view<ax::flat>(values);
  const auto exported = [](const ls::any_view& source, const ls::as_dlpack_args& args = {}) {
    return ls::as_dlpack<DLManagedTensor>(source, args);
  };
  const DLDevice device = exported(on_gpu, {.device = 3})->dl_tensor.device;
  CHECK((device.device_type == 2 && device.device_id == 3));
  CHECK_REFUSED(ls::argument_error, exported(on_gpu), "as_dlpack: device is missing",
                "give the number of its GPU", "dlpack_test.cpp");
  CHECK_REFUSED(ls::argument_error, exported(on_gpu, {.device = -1}), "device is -1");
  CHECK_REFUSED(ls::argument_error, exported(ls::as_view<ax::flat>(values), {.device = 0}),
                "device is 0; source is in host memory");
  CHECK_REFUSED(ls::argument_error, exported(ls::as_view<ax::flat>(row_major_mask)),
                "source is read-only", "DLManagedTensorVersioned");
}

#if defined(DLPACK_MAJOR_VERSION)
TEST_CASE("a versioned DLPack tensor carries its version, and whether it is read-only") {
  int values[2] = {};
  const auto open = ls::as_dlpack<DLManagedTensorVersioned>(ls::as_view<ax::flat>(values));
  CHECK((open->version.major == 1 && open->flags == 0));
  CHECK(ls::as_view<int, ax::flat>(*open).data() == &values[0]);

  const auto fixed = ls::as_dlpack<DLManagedTensorVersioned>(ls::as_view<ax::flat>(row_major_mask));
  CHECK(fixed->flags == 1);
  CHECK(!ls::as_any_view(*fixed).is_writable());
  CHECK(ls::as_view<const int, ax::flat>(*fixed).data() == row_major_mask.data());
  CHECK_REFUSED(ls::argument_error, (ls::as_view<int, ax::flat>(*fixed)), "source is read-only",
                "ask for const elements");

  open->version = {1, 99};
  CHECK(ls::as_any_view(*open).is_writable());
  open->version = {2, 0};
  CHECK_REFUSED(ls::argument_error, ls::as_any_view(*open),
                "source is of DLPack version 2.0; ask its producer for version 1");
}
#endif
