// Declarations of lockstep's classes, for a header or file that only passes them on by reference.
#pragma once

namespace lockstep {

struct call_site;
class error;

struct host;
struct device;
class any_view;
struct any_rows;
class tensor_list;

class cpu_executor;
class cuda_executor;

struct world_description;
class communicator;

}  // namespace lockstep
