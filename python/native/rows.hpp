// Between tokens and rows, and between padded rows and packed ones.
#pragma once

#include <lockstep/pack/padding.hpp>
#include <lockstep/rl/response_mask.hpp>
#include <lockstep/rl/row_values.hpp>
#include <vector>

#include "options.hpp"

namespace binding {

using padding = std::variant<std::int64_t, double>;

template <class Exec>
void sum_tokens(const context& call, const operand& values, const operand& mask, const operand& out,
                bool mean) {
  const ls::sum_tokens_args<typename Exec::space> args{
      .values = values, .mask = mask, .out = out, .mean = mean};
  ls::sum_tokens(call.executor<Exec>(), args, call.site());
}

template <class Exec>
void spread_to_tokens(const context& call, const operand& values, const operand& mask,
                      const operand& out, bool mean) {
  const ls::spread_to_tokens_args<typename Exec::space> args{
      .values = values, .mask = mask, .out = out, .mean = mean};
  ls::spread_to_tokens(call.executor<Exec>(), args, call.site());
}

template <class Exec>
void response_mask(const context& call, const operand& tokens,
                   const std::vector<std::int64_t>& end_tokens, const operand& mask,
                   const operand& lengths, const operand& ended) {
  const ls::response_mask_args<typename Exec::space> args{
      .tokens = tokens, .end_tokens = end_tokens, .mask = mask, .lengths = lengths, .ended = ended};
  ls::response_mask(call.executor<Exec>(), args, call.site());
}

template <class Exec>
void row_offsets(const context& call, const operand& mask, const operand& cu_seqlens) {
  const ls::row_offsets_args<typename Exec::space> args{.mask = mask,
                                                        .cu_seqlens = cu_seqlens.values};
  ls::row_offsets(call.executor<Exec>(), args, call.site());
}

template <class Exec>
void remove_padding(const context& call, const operand& values, const operand& mask,
                    const operand& out) {
  const ls::remove_padding_args<typename Exec::space> args{.mask = mask, .out = out};
  ls::remove_padding(call.executor<Exec>(), values, args, call.site());
}

template <class Exec>
void restore_padding(const context& call, const operand& values, const operand& mask,
                     const operand& out, padding pad_value) {
  ls::restore_padding_args<typename Exec::space> args{.mask = mask, .out = out};
  std::visit([&](auto given) { args.pad_value = given; }, pad_value);
  ls::restore_padding(call.executor<Exec>(), values, args, call.site());
}

}  // namespace binding
