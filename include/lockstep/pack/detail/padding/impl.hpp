// The definitions of pack/padding.hpp: they validate, and call the executor's kernels.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

#include "lockstep/exec/detail/operation.hpp"
#include "lockstep/pack/detail/padding/cpu.hpp"
#include "lockstep/pack/padding.hpp"

namespace lockstep {
namespace detail::inline LOCKSTEP_BUILD {

/// Checks the operands, and copies the tokens in the direction of `params.way`.
template <class Engine, class Space>
void convert_rows(const call_info& call, Engine& engine,
                  const token_or_feature_input<Space>& values,
                  const token_or_feature_output<Space>& out, const mask_input<Space>& mask,
                  padding_params params) {
  const bool packs = params.way == direction::to_flat;
  const operand& padded = packs ? static_cast<const operand&>(values) : out;
  const operand& packed = packs ? static_cast<const operand&>(out) : values;
  const char* const padded_name = packs ? "values" : "out";
  const char* const packed_name = packs ? "out" : "values";
  if (padded.cu_seqlens) call.refuse(padded_name, "packed", "give padded rows");
  if (!packed.cu_seqlens) call.refuse(packed_name, "padded", "give packed(values, cu_seqlens)");
  row_checker check(call, engine.probe());
  row_checker check_packed(call, engine.probe());
  params.padded = packs ? check.take("values", values) : check.take("out", out);
  params.mask = check.take("mask", mask);
  params.packed = packs ? check_packed.take("out", out) : check_packed.take("values", values);
  params.packed_rows = check_packed.rows();
  check.require_disjoint(packed_name, packed.values, packs ? use::write : use::read);
  check.require_disjoint("cu_seqlens", *packed.cu_seqlens, use::read);
  if (!packs && overlap(padded.values, mask.values)) refuse_overlap(call, "out", "mask");
  const row_layout& rows = check.rows();
  if (params.padded.type != params.packed.type) {
    call.refuse(
        "out", name_of(packs ? params.packed.type : params.padded.type),
        text("give it the values' ", name_of(packs ? params.padded.type : params.packed.type)));
  }
  if (params.packed_rows.count != rows.count || params.packed.inner != params.padded.inner) {
    call.refuse_shape(
        packed_name,
        text(packed.values.shape_text(), " packed in ", params.packed_rows.count, " rows"),
        text(padded_name, " is"), padded.values.shape_text(),
        "give both the same rows and features");
  }
  require_offsets(call, engine, params.packed_rows);
  workspace_scope scope(call, engine.workspace);
  auto* const lengths = scope.take<std::int64_t>(rows.count);
  const bool has_lengths = packs || params.mask.present;
  if (has_lengths) measure_rows(call, engine, rows, length_params{params.mask, lengths});
  require_each(call, engine, rows.count,
               packed_length_test{params.packed_rows, lengths, has_lengths ? -1 : rows.longest});
  if (params.padded.inner > 0) copy_tokens(call, engine, rows, params);
  engine.conclude(call);
}

/// An output that counts tokens, addressed as if it had one value a row. It may be absent.
template <class Engine, class Field>
token_array take_offsets(const call_info& call, Engine& engine, const row_checker& check,
                         const char* name, const Field& field) {
  if (Field::may_be_absent && !field.present) return {};
  const any_view& out = usable(call, name, field);
  engine.probe()(call, name, out);
  check.require_disjoint(name, out, use::write);
  if (out.type() == dtype::i32 && check.rows().tokens > INT32_MAX)
    call.refuse(name, "int32",
                text("it may have to hold ", check.rows().tokens, ", so give int64"));
  return {
      .data = bytes_of(out),
      .row_step = out.rank() == 1 && out.size() > 1 ? out.strides()[0] * size_of(out.type()) : 0,
      .type = out.type(),
      .present = true};
}

}  // namespace detail::inline LOCKSTEP_BUILD

inline namespace LOCKSTEP_ABI {

template <executor Exec>
void row_offsets(Exec& exec, const row_offsets_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  const call_info call{"row_offsets", site};
  auto& engine = engine_of(exec);
  if (!args.mask.present) call.refuse("mask", "no_mask", "only a mask can be counted");
  row_checker check(call, engine.probe());
  const token_array mask = check.take("mask", args.mask);
  const row_layout& rows = check.rows();
  const token_array offsets = take_offsets(call, engine, check, "cu_seqlens", args.cu_seqlens);
  const any_view& out = args.cu_seqlens.values;
  if (out.rank() != 1 || out.size() != rows.count + 1) {
    call.refuse_shape("cu_seqlens", out.shape_text(), "must be", text("(", rows.count + 1, ")"),
                      "give it one element more than there are rows");
  }
  workspace_scope scope(call, engine.workspace);
  auto* const lengths = scope.take<std::int64_t>(rows.count);
  measure_rows(call, engine, rows, length_params{mask, lengths});
  for_each_index(call, engine, 1, write_offsets{lengths, rows.count, offsets});
  engine.conclude(call);
}

template <executor Exec>
void remove_padding(Exec& exec, const token_or_feature_input<typename Exec::space>& values,
                    const remove_padding_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  convert_rows({"remove_padding", site}, engine_of(exec), values, args.out, args.mask,
               {{}, {}, {}, {}, direction::to_flat});
}

template <executor Exec>
void restore_padding(Exec& exec, const token_or_feature_input<typename Exec::space>& values,
                     const restore_padding_args<typename Exec::space>& args, call_site site) {
  using namespace detail;
  const call_info call{"restore_padding", site};
  const std::uint64_t pad_bits = std::bit_cast<std::array<std::uint64_t, 2>>(
      args.pad_value.as(call, "pad_value", args.out.values.type()))[0];
  convert_rows(call, engine_of(exec), values, args.out, args.mask,
               {{}, {}, {}, {}, direction::from_flat, args.side == side::left, pad_bits});
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep
