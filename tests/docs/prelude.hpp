// What every block of the manual may assume, and short names for the contexts.
#pragma once

#include <cstdint>
#include <lockstep/lockstep.hpp>

namespace ls = lockstep;
namespace ax = ls::axis;

template <class T>
using per_token = ls::view<T, ax::batch, ax::seq>;
template <class T>
using per_row = ls::view<T, ax::batch>;
template <class Last>
using per_token_vectors = ls::view<float, ax::batch, ax::seq, Last>;
