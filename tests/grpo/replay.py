"""Repeats a run's training from its --trace, with transformers' model and PyTorch's AdamW."""

import re
from pathlib import Path

import torch
import transformers

GROUPS, ROWS, TEMPERATURE = 6, 8, 0.7
ROLLOUT = r"^group \d+; reward (.*); prompt (.*); response (.*); logprobs (.*)$"


def load(folder: Path) -> torch.nn.Module:
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True
    )
    assert not report["missing_keys"]
    assert isinstance(model, torch.nn.Module)
    return model.eval()


def replay(folder: Path, output: str, rate: float) -> tuple[torch.nn.Module, list[float]]:
    """The trained model, and each step's largest error in a log-prob that the sampler gave."""
    model = load(folder)
    end = transformers.AutoConfig.from_pretrained(folder).eos_token_id
    optimizer = torch.optim.AdamW(model.parameters(), lr=rate, weight_decay=0)
    rollouts = re.findall(ROLLOUT, output, re.MULTILINE)
    errors = [0.0] * (len(rollouts) // (GROUPS * ROWS))
    for number in range(len(rollouts) // ROWS):
        rewards, prompt, response, sampled = (
            torch.tensor([[*map(float, row.split())] for row in column], dtype=torch.double)
            for column in zip(*rollouts[number * ROWS : (number + 1) * ROWS], strict=True)
        )
        logits = model(torch.cat([prompt, response], 1).long()).logits[:, prompt.size(1) - 1 : -1]
        logprobs = (
            (logits / TEMPERATURE).log_softmax(2).gather(2, response.long()[..., None])[..., 0]
        )
        step = number // GROUPS
        errors[step] = max(errors[step], (logprobs - sampled).abs().max().item())

        ended = (response == end).long()
        live = ended.cumsum(1) - ended == 0
        advantages = (rewards - rewards.mean()) / (rewards.std() + 1e-6)
        (-(advantages * logprobs)[live].sum() / (GROUPS * response.numel())).backward()
        if number % GROUPS == GROUPS - 1:
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            optimizer.zero_grad()
    return model, errors
