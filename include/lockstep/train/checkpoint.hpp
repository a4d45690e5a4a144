// Checkpoints that have the same bytes for any number of ranks, and load at any other.
// docs/guide/checkpoints.md has the format and its limits.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "lockstep/train/digest.hpp"
#include "lockstep/train/safetensors.hpp"

namespace lockstep {

struct save_checkpoint_args {
  /// It is made if need be. Only rank 0 writes, so the ranks need not share a file system.
  required_argument<std::string> directory;
  required_argument<named_tensors, named_tensor> weights;  ///< They go to model.safetensors.
  named_tensors state = {};                                ///< Such as the optimizer's.
  integer step;  ///< From 0, and not below a step that the directory holds.
  /// The same on all ranks. Keys are UTF-8, and values any bytes, such as `state_bytes` gives.
  file_metadata metadata = {};
  integer keep = 2;  ///< How many checkpoints stay, this one included.
  /// Also puts the weights at DIRECTORY/model.safetensors, as a hard link where that is possible.
  /// That file is always whole, and never older than the latest checkpoint saved with it.
  /// If the first such save finds a file of that name, it throws `file_error`.
  flag link_weights = false;
  integer bucket_bytes = 4 << 20;  ///< How much of a tensor moves at a time.
  std::string_view label = {};     ///< If given, it is compared in place of the file and line.
};

struct load_checkpoint_args {
  /// As it was given to `save_checkpoint`, or one checkpoint's own folder. Only rank 0 reads it.
  required_argument<std::string> directory;
  /// Whole tensors or any parts, to be filled.
  required_argument<named_tensors, named_tensor> weights;
  named_tensors state = {};          ///< If no rank lists any, only the weights are loaded.
  std::optional<integer> step = {};  ///< One that must be there. By default, the latest.
  integer bucket_bytes = 4 << 20;    ///< As in `save_checkpoint_args`.
  std::string_view label = {};       ///< As in `save_checkpoint_args`.
};

/// What `load_checkpoint` found.
struct checkpoint_info {
  std::int64_t step = 0;
  file_metadata metadata;
  std::string folder;  ///< Such as DIRECTORY/step-20, which holds model.safetensors.
};

inline namespace LOCKSTEP_ABI {

/// Writes a checkpoint whole or not at all, and returns once it is on disk. Only then are older
/// ones removed. A whole tensor must be listed by every rank, with the same bits, or else
/// `replica_mismatch` is thrown. The ranks' parts of any other must cover it exactly once. If the
/// system refuses, every rank throws `file_error`. It waits for a device.
template <executor Exec>
checkpoint_info save_checkpoint(Exec& exec, communicator& comm, const save_checkpoint_args& args,
                                call_site site = call_site::here());

/// Fills each rank's whole tensors and parts, however they were divided when saved. It returns
/// nothing only if the directory is absent or holds no checkpoint. For one that is damaged, foreign
/// or of another model, every rank throws `file_error` before anything changes. It waits for a
/// device.
template <executor Exec>
std::optional<checkpoint_info> load_checkpoint(Exec& exec, communicator& comm,
                                               const load_checkpoint_args& args,
                                               call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/train/detail/checkpoint/impl.hpp"
#endif
