"""Each rank drops its empty responses, and gathers the rewards of each batch that is left."""

from datetime import timedelta

import torch
import torch.distributed as dist

dist.init_process_group("gloo", timeout=timedelta(seconds=10))  # By default it is 30 minutes.
responses = [["yes", "no", "maybe", "so"], ["yes", "", "", "so"]][dist.get_rank()]
rewards = torch.tensor([float(len(each)) for each in responses if each])
for batch in rewards.split(2):
    gathered = [torch.empty(2), torch.empty(2)]
    dist.all_gather(gathered, batch)
total = rewards.sum()
dist.all_reduce(total)
print(f"the rewards sum to {total}")
