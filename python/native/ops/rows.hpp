// Between tokens and rows, and between padded rows and packed ones.
#pragma once

#include <cstdint>
#include <lockstep/pack/documents.hpp>
#include <lockstep/pack/padding.hpp>
#include <lockstep/rl/response_mask.hpp>
#include <lockstep/rl/row_values.hpp>
#include <variant>
#include <vector>

#include "../keywords.hpp"

namespace binding {

template <class Exec, class Space = typename Exec::space>
void add_rows(op_table& ops) {
  ops.add("sum_tokens", [](keywords& in) {
    const ls::sum_tokens_args<Space> args{FIELD(values), FIELD(mask), NOT_PACKED(out), FIELD(mean),
                                          FIELD(context)};
    const local_call<Exec> call(in);
    ls::sum_tokens(call.exec, args, call.site);
  });

  ops.add("spread_to_tokens", [](keywords& in) {
    const ls::spread_to_tokens_args<Space> args{NOT_PACKED(values), FIELD(mask), FIELD(out),
                                                FIELD(mean), FIELD(context)};
    const local_call<Exec> call(in);
    ls::spread_to_tokens(call.exec, args, call.site);
  });

  ops.add("response_mask", [](keywords& in) {
    const ls::response_mask_args<Space> args{
        FIELD(tokens),        .end_tokens = in.cast<std::vector<std::int64_t>>("end_tokens"),
        FIELD(mask),          NOT_PACKED(lengths),
        NOT_PACKED(ended),    FIELD(generated),
        FIELD(attention_mask)};
    const local_call<Exec> call(in);
    ls::response_mask(call.exec, args, call.site);
  });

  ops.add("row_offsets", [](keywords& in) {
    const ls::row_offsets_args<Space> args{FIELD(mask), .cu_seqlens = in.view("offsets")};
    const local_call<Exec> call(in);
    ls::row_offsets(call.exec, args, call.site);
  });

  ops.add("document_offsets", [](keywords& in) {
    const ls::document_offsets_args<Space> args{
        FIELD(mask), .cu_seqlens = in.optional_view("offsets"), .count = in.optional_view("count")};
    const local_call<Exec> call(in);
    ls::document_offsets(call.exec, args, call.site);
  });

  ops.add("remove_padding", [](keywords& in) {
    const ls::any_rows values = in.tensor("values", packing::never);
    const ls::remove_padding_args<Space> args{NOT_PACKED(mask), FIELD(out)};
    const local_call<Exec> call(in);
    ls::remove_padding(call.exec, values, args, call.site);
  });

  ops.add("restore_padding", [](keywords& in) {
    const ls::any_rows values = in.tensor("values");
    ls::restore_padding_args<Space> args{NOT_PACKED(mask), NOT_PACKED(out)};
    std::visit([&](auto given) { args.pad_value = given; },
               in.cast<std::variant<std::int64_t, double>>("pad_value"));
    const local_call<Exec> call(in);
    ls::restore_padding(call.exec, values, args, call.site);
  });
}

}  // namespace binding
