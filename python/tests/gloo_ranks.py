"""Runs many cases on one set of processes that `torch.distributed` joins over loopback."""

import datetime
import json
import os
import socket
import traceback

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

LAUNCHER_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_PORT")


def _rank_main(rank, size, listener, cases, folder):
    for name in LAUNCHER_VARIABLES:
        os.environ.pop(name, None)
    os.environ.update(GLOO_SOCKET_IFNAME="lo", LOCKSTEP_TIMEOUT="240")  # A peer may be compiling.
    torch.set_num_threads(1)
    limit = datetime.timedelta(seconds=240)
    store = dist.TCPStore(
        *listener.getsockname(),
        is_master=rank == 0,
        timeout=limit,
        master_listen_fd=listener.detach() if rank == 0 else None,
        use_libuv=False,
    )
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size, timeout=limit)
    groups = [dist.new_group(timeout=limit) for _ in cases]  # A mismatch fails a group for good.
    outcomes = {}
    for case, group in zip(cases, groups, strict=True):
        torch.manual_seed(0)
        try:
            case(group)
            outcomes[case.__name__] = ""
        except BaseException:  # pytest's own failures are no Exception.
            outcomes[case.__name__] = f"On rank {rank}:\n{traceback.format_exc()}"
    (folder / f"{rank}.json").write_text(json.dumps(outcomes))
    dist.barrier()
    os._exit(0)  # Gloo's threads can abort a process that exits in the ordinary way.


def run_cases(cases, size, folder, start_method="fork"):
    """Runs each `case(group)` on every rank. Returns the ranks' tracebacks by the case's name."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        mp.start_processes(
            _rank_main, (size, listener, cases, folder), size, start_method=start_method
        )
    outcomes = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(size)]
    return {name: "".join(each[name] for each in outcomes) for name in outcomes[0]}


def cases_in(namespace):
    return [value for name, value in namespace.items() if name.startswith("case_")]
