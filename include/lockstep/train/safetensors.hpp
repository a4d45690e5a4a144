// Reading and writing safetensors files in one process. docs/guide/checkpoints.md has the limits.
#pragma once

#include <string>
#include <vector>

#include "lockstep/core/arguments.hpp"
#include "lockstep/core/scalar.hpp"
#include "lockstep/exec/cpu_executor.hpp"
#include "lockstep/train/file_error.hpp"
#include "lockstep/train/named_tensor.hpp"
#include "lockstep/train/stored_tensor.hpp"

namespace lockstep {

/// What `list_safetensors` returns.
struct safetensors_contents {
  std::vector<stored_tensor> tensors;  ///< In the order of their names.
  file_metadata metadata;
};

struct save_safetensors_args {
  required_argument<std::string> path;  ///< The file to write.
  file_metadata metadata = {};          ///< UTF-8. "format" is "pt" unless it is given.
};

struct load_safetensors_args {
  /// A file, an index of files whose name ends in ".json", or a folder with model.safetensors or
  /// model.safetensors.index.json.
  required_argument<std::string> path;
  /// Such as "transformer.". Names match with or without it, in the file and in the list.
  std::string prefix = {};
  /// The endings of names that the file may have and the list lack, such as ".attn.bias".
  std::vector<std::string> ignore = {};
  flag convert = false;           ///< Among f32, bf16 and f16, rounding to nearest even.
  flag allow_missing = false;     ///< Tensors that the file lacks keep their values.
  flag allow_unexpected = false;  ///< The file may have any further tensors.
};

/// What `load_safetensors` passed over, and the file's metadata.
struct load_safetensors_result {
  std::vector<std::string> missing;     ///< Listed, and not in the file.
  std::vector<std::string> unexpected;  ///< In the file, and neither listed nor ignored.
  file_metadata metadata;
};

inline namespace LOCKSTEP_ABI {

/// Reads and checks only the headers. `path` is as in `load_safetensors_args`.
LOCKSTEP_LAZY
[[nodiscard]] safetensors_contents list_safetensors(const std::string& path,
                                                    call_site site = call_site::here());

/// Writes the file whole or not at all, and returns once it is on disk. Its bytes do not depend on
/// the tensors' order or strides, except that a tie is stored once, under its first name. Parts
/// must cover their tensor. Throws `file_error` if the system refuses. It waits for a device.
template <executor Exec>
void save_safetensors(Exec& exec, const named_tensors& tensors, const save_safetensors_args& args,
                      call_site site = call_site::here());

/// Fills whole tensors or any parts. A tie may be stored under any of its names, or under several
/// with equal bytes. Unless `args` allow it, a name, dtype or shape that differs throws
/// `file_error`, as a file that is cut off does, before anything changes. It waits for a device.
template <executor Exec>
load_safetensors_result load_safetensors(Exec& exec, const named_tensors& tensors,
                                         const load_safetensors_args& args,
                                         call_site site = call_site::here());

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep

#if !defined(LOCKSTEP_SEPARATE_COMPILATION)
#include "lockstep/train/detail/safetensors/impl.hpp"
#endif
