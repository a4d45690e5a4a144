// The version. CMake reads it from here.
#pragma once

// NOLINTBEGIN(modernize-macro-to-enum): they are for #if.
#define LOCKSTEP_VERSION_MAJOR 0
#define LOCKSTEP_VERSION_MINOR 2
#define LOCKSTEP_VERSION_PATCH 0
// NOLINTEND(modernize-macro-to-enum)
