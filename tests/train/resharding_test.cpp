// Checkpoints and safetensors files of tensors in any division and layout, on either executor.
#include <deque>

#include "support/arrays.hpp"
#include "support/transports.hpp"
#include "train/files.hpp"

namespace {

struct whole_tensor {
  std::string name;
  ls::dtype type;
  shape extents;
  numbers values;
};

int64_t product_of(const shape& extents) {
  int64_t product = 1;
  for (const int64_t extent : extents) product *= extent;
  return product;
}

std::vector<whole_tensor> random_model(dice& random) {
  using enum ls::dtype;
  std::vector<whole_tensor> model;
  for (const char* name : {"b", "a", "h.10", "h.9", "\xc3\xa9\"\n"}) {
    shape extents(static_cast<std::size_t>(random.between(0, 3)));
    for (int64_t& extent : extents) extent = random.one_in(20) ? 0 : random.between(1, 7);
    numbers values(static_cast<std::size_t>(product_of(extents)));
    for (double& value : values) value = static_cast<double>(random.between(1, 250));
    model.push_back({name, random.pick({f32, bf16, f16, u8, i64}), extents, values});
  }
  return model;
}

/// The model, divided among ranks at random: whole, in ranges or in boxes, each with gaps in
/// memory. Each tensor is tied to a second name.
class division {
 public:
  division(dice& random, const std::vector<whole_tensor>& model, int ranks, bool is_filled)
      : lists(static_cast<std::size_t>(ranks)), random_(random), is_filled_(is_filled) {
    for (const whole_tensor& tensor : model) {
      if (random.one_in(3)) {
        for (ls::named_tensors& list : lists) add(list, tensor, tensor.extents, {}, tensor.values);
      } else {
        const bool is_flat = tensor.extents.empty() || random.one_in(2);
        const shape all = is_flat ? shape{std::ssize(tensor.values)} : tensor.extents;
        cut(tensor, all, all, shape(all.size()), 3);
      }
    }
  }

  [[nodiscard]] bool holds_the_model() const {
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      if (parts_[i].read() != expected_[i] || !parts_[i].guards_are_intact()) return false;
    }
    return true;
  }

  std::vector<ls::named_tensors> lists;

 private:
  void cut(const whole_tensor& tensor, const shape& all, shape box, shape offsets, int depth) {
    if (depth > 0 && !random_.one_in(5)) {
      const auto axis = static_cast<std::size_t>(random_.between(0, std::ssize(box) - 1));
      shape first = box;
      first[axis] = random_.between(0, box[axis]);
      cut(tensor, all, first, offsets, depth - 1);
      box[axis] -= first[axis];
      offsets[axis] += first[axis];
      return cut(tensor, all, box, offsets, depth - 1);
    }
    numbers values;
    for (int64_t i = 0; i < product_of(box); ++i) {
      int64_t index = 0;
      int64_t rest = i;
      int64_t stride = 1;
      for (std::size_t axis = box.size(); axis-- > 0; rest /= box[axis], stride *= all[axis])
        index += (offsets[axis] + rest % box[axis]) * stride;
      values.push_back(tensor.values[static_cast<std::size_t>(index)]);
    }
    add(lists[static_cast<std::size_t>(random_.between(0, std::ssize(lists) - 1))], tensor, box,
        offsets, values);
  }

  void add(ls::named_tensors& list, const whole_tensor& tensor, const shape& box,
           const shape& offsets, const numbers& values) {
    parts_.emplace_back(tensor.type, box, is_filled_ ? values : numbers{},
                        random_.one_in(3) ? nullptr : &random_);
    expected_.push_back(values);
    list.push_back({tensor.name, parts_.back().any(), tensor.extents, offsets});
    list.push_back({"!" + tensor.name, parts_.back().any(), tensor.extents, offsets});
  }

  dice& random_;
  bool is_filled_;
  std::deque<stored> parts_;
  std::vector<numbers> expected_;
};

}  // namespace

TEST_CASE("a checkpoint has the same bytes for any ranks and division, and loads in any other") {
  for (int seed = 0; seed < (on_host ? 30 : 4); ++seed) {
    CAPTURE(seed);
    dice random(seed);
    const std::vector<whole_tensor> model = random_model(random);
    const scratch_folder scratch;
    const auto on_ranks = [&](int ranks, bool saves, const std::string& directory) {
      const division divided(random, model, ranks, saves);
      const int64_t bucket_bytes = random.between(on_host ? 16 : 200, 600);
      over_threads::run(ranks, [&](ls::communicator& comm) {
        test_executor exec = executor_with_threads(1);
        const ls::named_tensors& mine = divided.lists[static_cast<std::size_t>(comm.rank())];
        if (saves) {
          ls::save_checkpoint(
              exec, comm,
              {.directory = directory, .weights = mine, .step = 1, .bucket_bytes = bucket_bytes});
        } else {
          EXPECT(ls::load_checkpoint(
              exec, comm, {.directory = directory, .weights = mine, .bucket_bytes = bucket_bytes}));
        }
      });
      CHECK(divided.holds_the_model());
    };
    const bool is_large = on_host && seed == 0;
    on_ranks(1, true, scratch / "one");
    on_ranks(is_large ? 6 : 2 + seed % 3, true, scratch / "several");
    CHECK((files_in(scratch / "one") == files_in(scratch / "several")));
    on_ranks(is_large ? 24 : 1 + seed % 4, false, scratch / "several");

    test_executor exec = default_executor();
    const std::string file = scratch / "model.safetensors";
    ls::save_safetensors(exec, division(random, model, 1, true).lists[0], {.path = file});
    CHECK((bytes_in(file) == bytes_in(scratch / "one/step-1/model.safetensors")));
    // Every real type holds the model's values.
    std::vector<whole_tensor> other = model;
    for (whole_tensor& each : other) {
      if (ls::detail::is_real(each.type)) each.type = random.real_type();
    }
    const division loaded(random, other, 2, false);
    for (const ls::named_tensors& list : loaded.lists)
      ls::load_safetensors(exec, list, {.path = file, .convert = true, .allow_unexpected = true});
    CHECK(loaded.holds_the_model());
  }
}

TEST_CASE("the ranks need not share a file system, and a shard may be empty") {
  const auto body = [](ls::communicator& comm) {
    test_executor exec = executor_with_threads(1);
    check_checkpoint_between_ranks(exec, comm, flat_of<float>, values_of<flat<float>>);
  };
  if (on_host) CHECK_NOTHROW(over_processes::run(3, body));
  CHECK_NOTHROW(over_threads::run(3, body));
}

TEST_CASE("a file's floats round to nearest even, and memory stays within a few windows") {
  constexpr int64_t rows = on_host ? 1'100'000 : 3'000;
  per_token<float> wide(rows, 2);
  per_token<ls::bf16> narrow(rows, 2);
  const numbers ties = {1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1p-8 + 0x1p-20};
  for (int64_t i = 0; i < 3; ++i)
    wide(rows - 3 + i, 0) = static_cast<float>(ties[static_cast<std::size_t>(i)]);
  const scratch_folder scratch;
  test_executor exec = default_executor();
  const ls::named_tensors column = {{"w", wide.slice(ax::seq{}, 0, 1)}};
  ls::save_checkpoint(
      exec, ls::local,
      {.directory = scratch.path, .weights = column, .step = 0, .bucket_bytes = 4096});
  CHECK(exec.workspace_bytes() <= 8192);
  ls::load_safetensors(exec, {{"w", narrow.slice(ax::seq{}, 1, 2)}},
                       {.path = scratch / "step-0", .convert = true});
  CHECK(numbers{narrow(rows - 3, 1), narrow(rows - 2, 1), narrow(rows - 1, 1)} ==
        numbers{1, 1 + 0x1p-6, 1 + 0x1p-7});
}
