// Rows that are cut along the sequence, across the ranks of a context-parallel group.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "lockstep/comm/communicator.hpp"

namespace lockstep {

/// Which pieces of a row lie on rank r of P. It holds for each packed row too.
enum class context_layout : std::uint8_t {
  blocks = 1,  ///< Piece r of P. The pieces may have any lengths, even 0.
  zigzag = 2,  ///< Pieces r and 2P - 1 - r of 2P, as the two halves of this rank's row.
};

/// The type of a `.context` field. With it, a call's per-token operands hold this rank's pieces,
/// and its results are those of the whole rows, to rounding.
///
/// The call is then one collective of `group`, which exchanges 56 bytes for each piece, once or
/// twice. All the group's ranks give the same rows in the same order, the same values for operands
/// that have one a row, and the same options. A piece may have no live token. Each rank adds its
/// own tokens to `stats`, so reduce those over ranks that include the whole group.
struct context_shard {
  std::reference_wrapper<communicator> group;
  context_layout layout;        ///< It must be given.
  std::string_view label = {};  ///< If given, it is compared in place of the file and line.
};

}  // namespace lockstep
