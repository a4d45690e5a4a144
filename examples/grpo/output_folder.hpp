// What --out holds besides the checkpoints, and the checks that a run may go on there.
#pragma once

#include <fcntl.h>
#include <sys/file.h>

#include <cerrno>
#include <charconv>
#include <cstdint>
#include <filesystem>
#include <iostream>
#include <lockstep/tensor/as_view.hpp>
#include <lockstep/train/checkpoint.hpp>
#include <span>
#include <stdexcept>
#include <string>
#include <system_error>

#include "options.hpp"
#include "pretrained.hpp"

namespace grpo {

namespace fs = std::filesystem;
namespace ls = lockstep;

/// Only rank 0 touches the folder.
class output_folder {
 public:
  /// Makes the folder, and locks it until this process ends. A rank 0 that has been cut off from
  /// its job may still be saving when its successor starts.
  output_folder(const ls::communicator& comm, const options& chosen, const pretrained& start)
      : chosen_(chosen), start_(start), is_writer_(comm.rank() == 0) {
    if (!is_writer_) return;
    std::error_code fault;
    fs::create_directories(chosen.out, fault);
    if (fault) refuse("cannot be made: " + fault.message());
    if (fs::equivalent(chosen.out, start.folder)) refuse("is the folder of --model");
    const int lock = ::open((chosen.out / ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock < 0) refuse("cannot be written: " + std::generic_category().message(errno));
    if (::flock(lock, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return;
    std::cerr << "Waiting for another run in " + path() + " to end\n";
    ::flock(lock, LOCK_EX);
  }

  [[nodiscard]] std::string path() const { return chosen_.out.string(); }

  /// All that the trained weights depend on, by flag. Each checkpoint keeps it.
  [[nodiscard]] ls::file_metadata settings(std::uint64_t digest_of_weights) const {
    ls::cpu_executor exec({.threads = 1});
    const std::span bytes(reinterpret_cast<const std::uint8_t*>(start_.description.data()),
                          start_.description.size());
    const std::uint64_t digest_of_rest =
        ls::weight_digest(exec, {{"description", ls::as_view<ls::axis::flat>(bytes)}});
    char rate[32];
    char* const rate_end = std::to_chars(rate, std::end(rate), chosen_.learning_rate).ptr;
    return {{"--model", "of digest " + std::to_string(digest_of_weights + digest_of_rest)},
            {"--seed", std::to_string(chosen_.seed)},
            {"--learning-rate", std::string(rate, rate_end)}};
  }

  void require_same_run(ls::checkpoint_info found, const ls::file_metadata& settings) const {
    for (const auto& setting : settings) {
      const std::string& saved = found.metadata[setting.first];
      if (saved == setting.second) continue;
      refuse("holds a run with " + setting.first + " " + saved + ", and this one has " +
             setting.first + " " + setting.second);
    }
    if (found.step > chosen_.steps) {
      refuse("is at step " + std::to_string(found.step) + ", past --steps " +
             std::to_string(chosen_.steps));
    }
  }

  /// What `from_pretrained` needs beside the weights. Each file appears whole.
  void copy_configuration() const {
    if (!is_writer_) return;
    const fs::path partial = chosen_.out / ".partial";
    for (const char* name :
         {"config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json",
          "vocab.json", "merges.txt", "special_tokens_map.json", "added_tokens.json"}) {
      if (!fs::exists(start_.folder / name)) continue;
      fs::remove(partial);
      fs::copy_file(start_.folder / name, partial);
      fs::rename(partial, chosen_.out / name);
    }
  }

 private:
  [[noreturn]] void refuse(const std::string& why) const {
    throw std::invalid_argument("--out '" + path() + "' " + why + "; name another folder");
  }

  const options& chosen_;
  const pretrained& start_;
  bool is_writer_;
};

}  // namespace grpo
