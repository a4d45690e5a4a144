// Saves a checkpoint: the ranks agree on its tensors, compare their replicas, and rank 0 writes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/train/detail/checkpoint/directory.hpp"
#include "lockstep/train/detail/checkpoint/impl.hpp"
#include "lockstep/train/detail/safetensors/write.hpp"

namespace lockstep::detail {

inline namespace LOCKSTEP_BUILD {

/// Only rank 0's would be saved, so any other is refused.
LOCKSTEP_LAZY
LOCKSTEP_COLD void require_same_metadata(const collective_call& coll, const file_metadata& mine) {
  if (coll.is_alone()) return;
  std::string json;
  if (coll.rank() == 0) {
    manifest only_metadata;
    only_metadata.metadata = mine;
    json = manifest_text(only_metadata);
  }
  broadcast_text(coll, json);
  const file_metadata first = parse_manifest({coll.call(), {}}, json).metadata;
  const auto [own, other] = std::mismatch(mine.begin(), mine.end(), first.begin(), first.end());
  if (own == mine.end() && other == first.end()) return;
  const bool is_own = other == first.end() || (own != mine.end() && own->first < other->first);
  const std::vector<int> members = coll.members();
  coll.call().refuse(
      name_in_list("metadata", is_own ? own->first : other->first),
      text("not the same on ranks ", members[0], " and ", members[to_size(coll.rank())]),
      "give all ranks the same, and put what differs in parts of a tensor");
}

/// Writes and syncs one file of tensors. The result is complete on rank 0.
LOCKSTEP_LAZY
LOCKSTEP_COLD manifest_file write_checkpoint_file(const collective_call& coll, tensor_mover& mover,
                                                  const window_buffers& buffers,
                                                  const named_file& name, const file_plan& plan,
                                                  const std::vector<listed_tensor>& tensors) {
  const std::vector<header_entry>& entries = plan.header.tensors;
  descriptor file;
  on_first_rank(coll, [&] { file = create_file(name); });
  std::vector<std::uint64_t> sums(entries.size());
  write_planned_file(coll, mover, buffers, plan, tensors, {name, file},
                     [&](std::size_t i, element_range window, const std::byte* bytes) {
                       const std::int64_t size = size_of(entries[i].known_type);
                       sums[i] += digest_sum_of_bytes(mover.level, bytes, window.begin * size,
                                                      window.size() * size);
                     });
  manifest_file written;
  on_first_rank(coll, [&] {
    name.require("written", write_all(file, {}));
    written.header_sha256 = sha256_hex(plan.json);
    for (std::size_t i = 0; i < entries.size(); ++i)
      written.digests[entries[i].name] = stored_digest(entries[i], sums[i]);
  });
  return written;
}

}  // namespace LOCKSTEP_BUILD

inline namespace LOCKSTEP_ABI {

LOCKSTEP_LAZY_DEFINITION
checkpoint_info save_folder(tensor_mover& mover, communicator& comm,
                            const save_checkpoint_args& args,
                            function_ref<void(const named_tensors&)> check_whole) {
  const call_info& call = mover.call;
  const named_tensors* const lists[] = {&args.weights.given(), &args.state};
  const call_terms terms{.label = args.label,
                         .settings = {{{"step", args.step}, {"bucket_bytes", args.bucket_bytes}}}};
  std::vector<listed_tensor> listed[tensor_file_count];
  file_plan plans[tensor_file_count];
  run_collective(call, comm, [&](const collective_call& coll) {
    given_file(call, "directory", args.directory);
    require_at_least(call, "step", args.step, 0);
    require_at_least(call, "keep", args.keep, 1);
    require_bucket_bytes(call, args.bucket_bytes);
    require_metadata(call, args.metadata, false);
    for (std::size_t i = 0; i < tensor_file_count; ++i) {
      listed[i] =
          list_tensors(call, tensor_list_names[i], *lists[i], mover.space, use::read, mover.probe);
    }
    coll.begin(terms);
    require_same_metadata(coll, args.metadata);
    for (std::size_t i = 0; i < tensor_file_count; ++i)
      plans[i] = plan_file(coll, mover, tensor_list_names[i], listed[i]);
  });
  for (std::size_t i = 0; i < tensor_file_count && comm.size() > 1; ++i) {
    named_tensors whole;
    std::copy_if(lists[i]->begin(), lists[i]->end(), std::back_inserter(whole),
                 [](const named_tensor& each) { return each.offsets.empty(); });
    check_whole(whole);
  }

  checkpoint_info saved{args.step, args.metadata, {}};
  run_on_files(call, comm, [&](const collective_call& coll) {
    const window_buffers buffers(call, args.bucket_bytes);
    coll.begin(terms);
    std::unique_ptr<checkpoint_draft> draft;
    on_first_rank(coll, [&] {
      draft = std::make_unique<checkpoint_draft>(named_file{call, args.directory}, args.step,
                                                 args.link_weights);
    });
    const named_file folder = draft ? draft->folder() : named_file{call, {}};
    manifest contents;
    contents.step = args.step;
    contents.metadata = args.metadata;
    for (std::size_t i = 0; i < tensor_file_count; ++i) {
      contents.files[i] = write_checkpoint_file(
          coll, mover, buffers, folder.child(tensor_file_names[i]), plans[i], listed[i]);
    }
    on_first_rank(coll, [&] {
      const named_file name = folder.child(manifest_name);
      name.require("written", write_all(create_file(name), manifest_text(contents)));
      if (args.link_weights) draft->link_weights();
      draft->commit(args.keep);
      saved.folder = draft->final_path();
      draft.reset();
    });
    broadcast_text(coll, saved.folder);
  });
  return saved;
}

}  // namespace LOCKSTEP_ABI
}  // namespace lockstep::detail
