// The list of fuzz targets, for libFuzzer and for the seeded test.
#pragma once

#include "file_properties.hpp"
#include "frame_properties.hpp"
#include "text_properties.hpp"

namespace properties {

struct target {
  std::string_view name;
  bool (*check)(std::string_view);
  std::vector<std::string> (*seeds)();
};

inline constexpr target targets[] = {
    {"environment", environment, environment_seeds},
    {"hostfile", hostfile, hostfile_seeds},
    {"world_info", world_info, world_info_seeds},
    {"safetensors", safetensors, safetensors_seeds},
    {"safetensors_index", safetensors_index, safetensors_index_seeds},
    {"manifest", manifest, manifest_seeds},
    {"frames", frames, frame_seeds}};

}  // namespace properties
