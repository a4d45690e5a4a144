"""Whether this build takes CUDA tensors, and the errors that its kernels defer."""

from . import _native, _streams
from ._call import Call
from ._ordered import never_traced


def built_with_cuda() -> bool:
    """Whether this installation has the CUDA kernels. It does not look for a GPU."""
    return _native.built_with_cuda()


@never_traced
def synchronize() -> None:
    """Waits for each stream that lockstep has used, and raises the first fault that it finds.

    A kernel never traps: for a bad index it writes zeros, and its stream keeps the earliest fault.
    That is raised once, as on the CPU and with the line of the call that met it, and the GPU stays
    usable. If no call has had CUDA tensors, this does nothing.
    """
    for stream in list(_streams.opened.values()):
        with Call("synchronize") as call:
            call.run_on(stream)
            call.run(_native.synchronize)
