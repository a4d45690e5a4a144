# The tests of train/.
# A test that runs on a device too is added to `shared_bodies`.
list(APPEND shared_bodies train/parameters)
add_kernel_tests(train/parameters)
add_kernel_tests(train/reducer)
list(APPEND shared_bodies train/adamw)
add_kernel_tests(train/adamw)
list(APPEND shared_bodies train/resharding)
add_plain_tests(train/checkpoint train/resharding train/safetensors)
list(APPEND shared_bodies train/updates)
add_plain_tests(train/updates train/worker_protocol train/workers)
