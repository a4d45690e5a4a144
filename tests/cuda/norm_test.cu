// The gradient norm and clipping on a device.
#include <cmath>
#include <deque>

#include "cuda/device.cuh"
#include "cuda/runtime_calls.hpp"
#include "support/reference.hpp"

using ls::dtype;

namespace {

constexpr dtype gradient_types[] = {dtype::f32, dtype::bf16, dtype::f16, dtype::f64};

double norm_of(const numbers& values) {
  long double squares = 0;
  for (const long double value : values) squares += value * value;
  return static_cast<double>(std::sqrt(squares));
}

/// The product in double, rounded to float and then to the type.
numbers scaled(numbers values, double factor, dtype type) {
  for (double& value : values) {
    value = type == dtype::f64 ? value * factor : static_cast<float>(value * factor);
  }
  return stored(type, {std::ssize(values)}, values).read();
}

}  // namespace

TEST_CASE_FIXTURE(gpu,
                  "the norm and the clipped values have the same bits at any address and stride") {
  dice random(1);
  for (const dtype type : gradient_types) {
    for (const int64_t count : {1, 7, 1024, 8193, 40'001}) {
      CAPTURE(name_of(type));
      CAPTURE(count);
      const bool is_extreme = type != dtype::f16 && count == 1024;
      const double scale = is_extreme ? 1e37 : 1;
      const numbers values = random.values(count, -scale, scale, type);
      const double norm = ls::gradient_norm(exec, ls::local,
                                            {.sharded = {on_device(type, {count}, values).values}});
      CHECK_CLOSE(norm / norm_of(values), 1, 1e-14);
      const double most = norm * (is_extreme ? 1e-50 : 0.3);
      const numbers wanted = scaled(values, most / norm, type);
      const auto clip = [&](const ls::any_view& gradient) {
        return ls::clip_gradient_norm(exec, ls::local, {.sharded = {gradient}, .max_norm = most});
      };
      for (int64_t offset = 0; offset < 16 / size_of(type); ++offset) {
        const on_device gradient(type, {count}, values, offset);
        REQUIRE(clip(gradient.values) == norm);
        REQUIRE((gradient.read() == wanted && gradient.start_is_untouched()));
      }
      for (int round = 0; round < 8; ++round) {
        const int64_t rows = count % 128 == 0 ? random.pick({2, 128}) : 1;
        const stored gradient(type, {rows, count / rows}, values, &random);
        REQUIRE(clip(gradient.any()) == norm);
        exec.synchronize();
        REQUIRE((gradient.read() == wanted && gradient.guards_are_intact()));
      }
    }
  }
}

TEST_CASE_FIXTURE(gpu, "a norm that is not finite, or small enough, changes no bit") {
  const on_device norm(dtype::f32, {1});
  for (const dtype type : gradient_types) {
    for (const double last : {double{NAN}, -double{INFINITY}, 4.0}) {
      numbers values(9000, 0.0);
      values.front() = 3;
      values.back() = last;
      const on_device gradient(type, {9000}, values, 1);
      const double most = last == 4 ? 5 : 1;
      ls::clip_gradients(exec, ls::local,
                         {.replicated = {gradient.values}, .max_norm = most, .norm = norm.values});
      CHECK_CLOSE(norm.read(), {std::sqrt(9 + last * last)}, 0);
      CHECK_CLOSE(gradient.read(), values, 0);
    }
  }
  const on_device none(dtype::f32, {0}, {}, 1);
  ls::clip_gradients(exec, ls::local,
                     {.sharded = {none.values}, .max_norm = 0, .norm = norm.values});
  CHECK(norm.read() == numbers{0});
}

TEST_CASE_FIXTURE(gpu, "a graph clips 600 tensors in a few launches, and never waits") {
  dice random(2);
  std::deque<on_device> tensors;
  std::vector<ls::any_view> list;
  for (int i = 0; i < 600; ++i) {
    const int64_t count = random.between(0, i % 100 == 0 ? 20'000 : 40);
    list.push_back(
        tensors.emplace_back(gradient_types[i % 4], shape{count}, numbers{}, 1 + i % 3).values);
  }
  const on_device norm(dtype::f64, {1});
  const auto clip = [&] {
    ls::clip_gradients(exec, ls::local, {.sharded = list, .max_norm = 30, .norm = norm.values});
  };
  const graph clipping(stream, clip);
  CHECK(clipping.nodes() <= 8);
  for (const double size : {1.0, 0.01, 50.0}) {
    std::vector<numbers> before;
    numbers all;
    for (const on_device& each : tensors) {
      before.push_back(random.values(each.values.size(), -size, size, each.values.type()));
      each.write(before.back());
      all.insert(all.end(), before.back().begin(), before.back().end());
    }
    const std::vector<ls::any_view> reversed(list.rbegin(), list.rend());
    const double wanted = ls::gradient_norm(exec, ls::local, {.sharded = reversed});
    CHECK_CLOSE(wanted / norm_of(all), 1, 1e-14);
    clipping.replay();
    CHECK(norm.read() == numbers{wanted});
    for (std::size_t i = 0; i < tensors.size(); ++i)
      REQUIRE(tensors[i].read() == scaled(before[i], std::min(30 / wanted, 1.0), list[i].type()));
  }
  const int warm = costly_runtime_calls();
  for (int step = 0; step < 20; ++step) clip();
  CHECK(costly_runtime_calls() == warm);
  exec.synchronize();
}
