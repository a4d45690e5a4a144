// DeepSpeed's shared-memory all-reduce as C functions, so that collectives.cpp times it without
// Python or PyTorch's dispatcher. collectives.py builds this with the installed package's source.
#include <shm.cpp>
#include <string>

/// `barrier` waits for all ranks.
extern "C" void deepspeed_start(int size, int rank, const char* job, void (*barrier)()) {
  std::string address = job;
  std::string port = "0";
  shm_initialize(size, rank, address.data(), port.data());
  barrier();
  // DeepSpeed would leave this rank's shared memory behind. All ranks have mapped it by now.
  shm_unlink(c10::str(SHM_BUFFER_NAME, "_", getuid(), "_", address, "_", port, "_", rank).c_str());
}

extern "C" void deepspeed_sum(float* values, std::int64_t count) {
  static at::Tensor tensor = at::empty({0});
  if (tensor.numel() != count || tensor.data_ptr() != values) tensor = at::from_blob(values, count);
  all_reduce_outer_loop(tensor, count, count * sizeof(float));
}
