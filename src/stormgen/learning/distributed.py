"""Data-parallel training under `torchrun`. Without `torchrun` the process group has one member."""

import atexit
import os
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from stormgen.errors import StormGenError
from stormgen.learning.device import select_device


class ProcessGroup:
    """This process's `rank` among `world_size` processes.

    Rank 0 is the leader: it measures time, runs validation and writes files.
    """

    def __init__(self) -> None:
        is_launched = dist.is_available() and dist.is_torchelastic_launched()
        if is_launched and int(os.environ["WORLD_SIZE"]) > 1 and not dist.is_initialized():
            _initialize_backend()
        is_distributed = is_launched and dist.is_initialized()
        self.rank = dist.get_rank() if is_distributed else 0
        self.world_size = dist.get_world_size() if is_distributed else 1
        self.is_leader = self.rank == 0

    @property
    def device(self) -> torch.device:
        """The device to train on. MPS has no distributed backend, so several processes use the CPU."""
        device = select_device()
        if self.world_size > 1 and device.type == "mps":
            return torch.device("cpu")
        return device

    def call_on_leader[Result](self, function: Callable[[], Result]) -> Result:
        """Call `function` on the leader and broadcast its result. The other ranks block until it arrives.

        A StormGenError from `function` is raised on every rank.
        """
        if self.world_size == 1:
            return function()
        payload: list[Any] = [None]
        if self.is_leader:
            try:
                payload[0] = function()
            except StormGenError as error:
                payload[0] = error
        dist.broadcast_object_list(payload)
        if isinstance(payload[0], StormGenError):
            raise payload[0]
        return payload[0]

    def create_gradient_averager(self, network: nn.Module) -> Callable[[], None]:
        """Copy the leader's weights into `network`, and return a function that averages its gradients."""
        if self.world_size == 1:
            return lambda: None
        zero_loss = nn.parallel.DistributedDataParallel(_ZeroLoss(network))
        return lambda: zero_loss().backward()


def _initialize_backend() -> None:
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        dist.init_process_group("cpu:gloo,cuda:nccl")
    else:
        dist.init_process_group("gloo")
    atexit.register(dist.destroy_process_group)


class _ZeroLoss(nn.Module):
    """A final loss term that is zero but depends on every parameter.

    DistributedDataParallel requires the same forward and backward passes on all ranks, but the number of
    loss terms is random on each rank. The terms therefore accumulate gradients locally, and the backward
    pass of this term triggers the all-reduce.
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self) -> Tensor:
        sums = [parameter.sum() for parameter in self.network.parameters() if parameter.requires_grad]
        return 0 * torch.stack(sums).sum()
