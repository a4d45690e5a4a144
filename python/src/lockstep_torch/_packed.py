"""Collectives on whole tensors, by lockstep's own transport or packed for a process group.

On the packed route the ranks first compare the call. Then lockstep's packer fills a buffer whose
address and length are multiples of 16 bytes, and the group sees nothing else.
"""

from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]  # It is documented.

from . import _native
from ._call import Call, CopyingCall
from ._dtypes import exportable
from ._reductions import reduce_buffer
from .communicator import Collective


class TensorCollective(Collective):
    """A collective on tensors of any dtype, on the CPU or on one GPU."""

    takes_any_dtype = True
    _device_type = "cpu"

    def on_host(self, tensor: Tensor) -> _native.Operand:
        """Borrows a CPU tensor of the package's own, wherever the call's tensors are."""
        tensor, dtype = exportable(tensor)
        return _native.borrow(self.context, to_dlpack(tensor), None, dtype)

    def all_reduce(self, tensor: Tensor) -> None:
        tensor = self._target("tensor", tensor)
        if self._is_native():
            self.run(_native.all_reduce, tensor=tensor)
            return
        carrier = self._carrier()
        self.run(_native.check_all_reduce, tensor=tensor)
        if carrier is not None:
            self._reduce(carrier, [tensor], [tensor])

    def all_reduce_coalesced(self, listed: Sequence[Tensor]) -> None:
        tensors = [self._target(f"tensors[{i}]", each) for i, each in enumerate(listed)]
        operands = [self.borrow("tensors", each) for each in tensors]
        if self._is_native():
            self.run(_native.all_reduce_coalesced, tensors=operands)
            return
        carrier = self._carrier()
        buckets = self.run(_native.check_all_reduce_coalesced, tensors=operands)
        if carrier is None:
            return
        for bucket in buckets:
            # A tensor that a later bucket has too must be unchanged until then.
            targets = [torch.empty_like(tensors[i]) if again else tensors[i] for i, again in bucket]
            self._reduce(carrier, [tensors[i] for i, _ in bucket], targets)

    def broadcast(self, tensor: Tensor, root: int) -> None:
        is_root = self.comm.rank == root
        tensor = (self.require_tensor if is_root else self._target)("tensor", tensor)
        if self._is_native():
            self.run(_native.broadcast, tensor=tensor)
            return
        carrier = self._carrier()
        self.run(_native.check_broadcast, tensor=tensor)
        if carrier is not None and tensor.numel() > 0:
            buffer = self._pack([tensor])
            dist.broadcast(buffer, dist.get_global_rank(carrier, root), carrier)
            if not is_root:
                self._unpack([tensor], buffer)

    def all_gather(self, tensor: Tensor) -> Tensor:
        tensor = self.require_tensor("tensor", tensor).detach()
        out = tensor.new_empty((self.comm.size, *tensor.shape))
        if self._is_native():
            self.run(_native.all_gather, tensor=tensor, out=out)
            return out
        carrier = self._carrier()
        self.run(_native.check_all_gather, tensor=tensor)
        if carrier is None or tensor.numel() == 0:
            out.copy_(tensor)
            return out
        buffer = self._pack([tensor])
        parts = buffer.new_empty((self.comm.size, len(buffer)))
        dist.all_gather(list(parts), buffer, carrier)
        out.flatten().view(len(parts), -1).copy_(parts.view(tensor.dtype)[:, : tensor.numel()])
        return out

    def _use_gpu(self, name: str, device: torch.device) -> None:
        """Only the packing holds the stream, so that other threads can use it during a wait."""
        with Call(self.operation, None, self.site) as trial:
            trial._use_gpu(name, device)
        self._device_type = device.type

    def _target(self, name: str, tensor: Tensor) -> Tensor:
        self.require_no_graph(name, tensor)
        return self.writable(name, tensor)

    def _is_native(self) -> bool:
        if self._device_type != "cpu":
            return False
        return not self.comm._packs_cpu or self.comm._carrier("cpu") is None

    def _carrier(self) -> dist.ProcessGroup | None:
        """None for a rank that is alone, and so has nothing to send."""
        carrier = self.comm._carrier(self._device_type)
        if carrier is None and self.comm.size > 1:
            remedy = "give a torch.distributed group that takes them, such as one on NCCL"
            self.refuse("comm", "without a process group for CUDA tensors", remedy)
        return carrier

    def _reduce(
        self, carrier: dist.ProcessGroup, sources: list[Tensor], targets: list[Tensor]
    ) -> None:
        if sources[0].is_complex():
            sources = [torch.view_as_real(each) for each in sources]
            targets = [torch.view_as_real(each) for each in targets]
        widens = sources[0].dtype in (torch.bfloat16, torch.float16)
        buffer = self._pack(sources, widens)
        if len(buffer) > 0:
            values = buffer.view(torch.float32 if widens else sources[0].dtype)
            reduce_buffer(carrier, values, self.arguments["op"])
            self._unpack(targets, buffer, widens)

    def _step(self, widens: bool) -> Call:
        return CopyingCall(self.operation, {"ranks": self.comm.size, "widens": widens}, self.site)

    def _pack(self, tensors: list[Tensor], widens: bool = False) -> Tensor:
        with self._step(widens) as step:
            operands = [step.borrow("tensors", each) for each in tensors]
            length = step.run(_native.packed_bytes, tensors=operands)
            buffer = tensors[0].new_empty(length, dtype=torch.uint8)
            step.run(_native.pack, tensors=operands, buffer=buffer)
        return buffer

    def _unpack(self, tensors: list[Tensor], buffer: Tensor, widens: bool = False) -> None:
        with self._step(widens) as step:
            operands = [step.borrow("tensors", each) for each in tensors]
            step.run(_native.unpack, tensors=operands, buffer=buffer)
