// The linker's --wrap sends these calls here.
#include "nccl/mocks.hpp"

#include <cuda_runtime_api.h>
#include <nccl.h>

#include <chrono>
#include <thread>

namespace {

thread_local bool is_stale = false;
thread_local bool is_maker = false;

/// It gives up in the end, so that a test which would hang fails instead.
void block_if(blocked call) {
  mock_state& state = mocks();
  if (state.blocks != call) return;
  if (state.has_blocked != nullptr) *state.has_blocked = true;
  for (int left = 20'000; !state.was_aborted && !state.gave_up; --left) {
    if (left == 0) state.gave_up = true;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace

mock_state& mocks() {
  static mock_state state;
  return state;
}

bool has_stale_group() { return is_stale; }

// NOLINTBEGIN(*-identifier*, *-internal-linkage): the linker sets these names.
extern "C" {
decltype(cudaEventQuery) __real_cudaEventQuery;
decltype(cudaEventRecord) __real_cudaEventRecord;
decltype(cudaPointerGetAttributes) __real_cudaPointerGetAttributes;
decltype(cudaSetDevice) __real_cudaSetDevice;
decltype(ncclCommAbort) __real_ncclCommAbort;
decltype(ncclCommCount) __real_ncclCommCount;
decltype(ncclCommGetAsyncError) __real_ncclCommGetAsyncError;
decltype(ncclCommInitRankConfig) __real_ncclCommInitRankConfig;
decltype(ncclGroupEnd) __real_ncclGroupEnd;

cudaError_t __wrap_cudaEventQuery(cudaEvent_t event) {
  block_if(blocked::driver);
  return __real_cudaEventQuery(event);
}

cudaError_t __wrap_cudaPointerGetAttributes(cudaPointerAttributes* found, const void* pointer) {
  const cudaError_t status = __real_cudaPointerGetAttributes(found, pointer);
  if (pointer == mocks().unmapped) found->type = cudaMemoryTypeUnregistered;
  return status;
}

cudaError_t __wrap_cudaSetDevice(int device) {
  block_if(blocked::driver);
  return __real_cudaSetDevice(device);
}

cudaError_t __wrap_cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  block_if(blocked::event_record);
  return __real_cudaEventRecord(event, stream);
}

ncclResult_t __wrap_ncclCommInitRankConfig(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank,
                                           ncclConfig_t* config) {
  is_stale = is_maker = true;
  return __real_ncclCommInitRankConfig(comm, ranks, id, rank, config);
}

ncclResult_t __wrap_ncclGroupEnd() {
  const ncclResult_t status = __real_ncclGroupEnd();
  is_stale = status == ncclInProgress;
  block_if(blocked::nccl_launch);
  return status;
}

ncclResult_t __wrap_ncclCommCount(ncclComm_t comm, int* ranks) {
  const ncclResult_t status = __real_ncclCommCount(comm, ranks);
  if (status == ncclSuccess) is_stale = false;
  return status;
}

ncclResult_t __wrap_ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  if (mocks().polls_to_start == 0) return __real_ncclCommGetAsyncError(comm, state);
  *state = is_maker || --mocks().polls_to_start > 0 ? ncclInProgress : ncclRemoteError;
  return ncclSuccess;
}

ncclResult_t __wrap_ncclCommAbort(ncclComm_t comm) {
  mocks().was_aborted_while_starting = mocks().polls_to_start > 0;
  mocks().was_aborted = true;
  return __real_ncclCommAbort(comm);
}
}
// NOLINTEND(*-identifier*, *-internal-linkage)
