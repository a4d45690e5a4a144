lockstep_add_cuda_program(lockstep_cuda_bench kernels.cu)
target_link_libraries(lockstep_cuda_bench PRIVATE $<TARGET_NAME_IF_EXISTS:lockstep::nccl>)
