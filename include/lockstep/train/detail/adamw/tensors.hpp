// The tensors that AdamW keeps for a rank's shard, and their names.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/train/detail/adamw/formula.hpp"
#include "lockstep/train/detail/flat_parameters/impl.hpp"
#include "lockstep/train/detail/shard_layout.hpp"

namespace lockstep::detail::inline LOCKSTEP_BUILD {

class adamw_tensors {
 public:
  /// `decays` has one for each tensor of the layout. The masters are left for `refresh_masters`.
  template <class Engine>
  adamw_tensors(const call_info& call, Engine& engine, const flat_state& flat,
                const shard_layout& layout, const float* gradients,
                const std::vector<float>& decays) {
    const auto allocate = [&]<class T>(T*& first, std::int64_t count) {
      const std::int64_t bytes = count * std::int64_t{sizeof(T)};
      first = reinterpret_cast<T*>(memory_.emplace_back(allocate_zeros(call, engine, bytes)).get());
    };
    for (const shard_piece& piece : layout.pieces) {
      if (flat.layout.tensors[piece.tensor].type != dtype::f32) master_elements += padded(piece);
    }
    shard.block_count = layout.elements / block_elements;
    shard.gradients = gradients;
    float* own_masters = nullptr;
    weight_block* table = nullptr;
    allocate(shard.record, 1);
    allocate(shard.exp_avg, layout.elements);
    allocate(shard.exp_avg_sq, layout.elements);
    allocate(own_masters, master_elements);
    allocate(table, shard.block_count);
    shard.blocks = table;
    std::vector<weight_block> blocks = place_pieces(call, flat, layout, decays, own_masters);
    if (blocks.empty()) return;
    const auto bytes = static_cast<std::int64_t>(blocks.size() * sizeof(weight_block));
    copy_bytes(call, engine, {reinterpret_cast<std::byte*>(table), bytes},
               reinterpret_cast<const std::byte*>(blocks.data()));
  }

  adamw_shard shard = {};
  std::int64_t master_elements = 0;  ///< Those of 16-bit weights.
  named_tensors state;
  named_tensors masters;

 private:
  static std::int64_t padded(const shard_piece& piece) noexcept {
    return ceil_div(piece.count, block_elements) * block_elements;
  }

  /// Fills `state` and `masters`, and returns the shard's blocks.
  LOCKSTEP_LAZY
  std::vector<weight_block> place_pieces(const call_info& call, const flat_state& flat,
                                         const shard_layout& layout,
                                         const std::vector<float>& decays, float* next_master) {
    const auto view_of = [&](const void* data, dtype type, std::int64_t count, bool writable) {
      return any_view({data, type, {&count, 1}, {}, flat.space, writable}, call.site);
    };
    state.push_back({"step", view_of(&shard.record->steps, dtype::i64, 1, true)});
    state.push_back({"skipped_steps", view_of(&shard.record->skipped_steps, dtype::i64, 1, true)});
    std::vector<std::vector<std::size_t>> names_of(flat.layout.tensors.size());
    for (std::size_t at = 0; at < flat.weights.size(); ++at)
      names_of[flat.layout.tensor_of[at]].push_back(at);

    std::vector<weight_block> blocks;
    std::vector<bool> is_held(names_of.size());
    for (const shard_piece& piece : layout.pieces) {
      is_held[piece.tensor] = true;
      const flat_tensor& tensor = flat.layout.tensors[piece.tensor];
      const named_tensor& whole = flat.weights[tensor.listed_at];
      const auto part = [&](const std::string& name, const float* data, bool writable) {
        const extent_span shape = whole.values.extents();
        return named_tensor{name,
                            view_of(data, dtype::f32, piece.count, writable),
                            {shape.begin(), shape.end()},
                            {piece.first}};
      };
      state.push_back(part("exp_avg/" + whole.name, shard.exp_avg + piece.shard_offset, true));
      state.push_back(
          part("exp_avg_sq/" + whole.name, shard.exp_avg_sq + piece.shard_offset, true));
      std::byte* const weights = flat.weight_memory.get() + piece.offset;
      auto* master_at = reinterpret_cast<float*>(weights);
      if (tensor.type != dtype::f32) {
        master_at = next_master;
        next_master += padded(piece);
        state.push_back(part("master/" + whole.name, master_at, true));
      }
      for (const std::size_t at : names_of[piece.tensor])
        masters.push_back(part(flat.weights[at].name, master_at, false));
      for (std::int64_t at = 0; at < piece.count; at += block_elements) {
        blocks.push_back({weights + at * size_of(tensor.type), master_at + at, decays[piece.tensor],
                          tensor.type});
      }
    }
    // An empty part of each other tensor shows a call in one process that the list is not whole.
    for (std::size_t tensor = 0; tensor < names_of.size(); ++tensor) {
      if (is_held[tensor] || !flat.layout.tensors[tensor].is_trainable) continue;
      for (const std::size_t at : names_of[tensor]) {
        const extent_span shape = flat.weights[at].values.extents();
        masters.push_back({flat.weights[at].name,
                           view_of(shard.exp_avg, dtype::f32, 0, false),
                           {shape.begin(), shape.end()},
                           {0}});
      }
    }
    return blocks;
  }

  std::vector<std::shared_ptr<std::byte>> memory_;
};

}  // namespace lockstep::detail::inline LOCKSTEP_BUILD
