"""Sampling responses, of which each rank keeps a different number."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import lockstep_torch as ls

from .models import Policy, Reward
from .options import Options, UsageError
from .prompts import Prompt


@dataclass(frozen=True)
class Rollouts:
    """Prompts padded on the left, each followed by a response padded on the right."""

    tokens: Tensor
    attention: Tensor
    scores: Tensor
    groups: Tensor  # Equal for the responses to one prompt, on any rank.
    response_length: int

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, rows: slice) -> "Rollouts":
        return Rollouts(
            self.tokens[rows],
            self.attention[rows],
            self.scores[rows],
            self.groups[rows],
            self.response_length,
        )

    @property
    def responses(self) -> Tensor:
        return self.tokens[:, -self.response_length :]

    @property
    def mask(self) -> Tensor:
        return self.attention[:, -self.response_length :]

    def micro_batches(self, rows: int) -> list[slice]:
        return [slice(first, first + rows) for first in range(0, len(self), rows)]


class Sampler:
    """Continues prompts to the end of the line. Raises `UsageError` if one could not fit."""

    def __init__(
        self,
        policy: Policy,
        tokenizer: Any,
        reward: Reward,
        prompts: list[Prompt],
        options: Options,
        comm: ls.Communicator,
    ) -> None:
        self._model = policy.language_model
        self._tokenizer = tokenizer
        self._reward = reward
        self._prompts = prompts
        self._options = options
        pieces = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
        line_ends = {token for token, piece in enumerate(pieces) if "\n" in piece}
        self._stops = sorted(line_ends | {tokenizer.eos_token_id})
        self._comm = comm
        self._shared_dice = torch.Generator().manual_seed(options.seed)
        self._require_room()

    def _require_room(self) -> None:
        options = self._options
        rows = self._tokenizer([prompt.text for prompt in self._prompts]).input_ids
        report = ls.preflight(
            [ls.ModelLimits.of(options.model, self._model, generates=True)],
            torch.tensor([token for row in rows for token in row], dtype=torch.int64),
            cu_seqlens=torch.tensor([0, *map(len, rows)]).cumsum(0),
            new_tokens=options.response_tokens,
        )
        if not report.ok:
            finding = report.exceeded[0]
            raise UsageError(
                f"line {self._prompts[finding.row].line} of --prompts '{options.prompts}' does not "
                f"fit with --response-tokens {options.response_tokens}: {finding.message}"
            )

    def _pick(self) -> tuple[list[int], Tensor]:
        """Each row's prompt and group. GRPO deals a group's rows out to the ranks in turn."""
        options, comm = self._options, self._comm
        rows = torch.arange(options.rollouts) * comm.size + comm.rank
        if options.algorithm == "ppo":
            return torch.randint(len(self._prompts), rows.shape).tolist(), rows
        groups = rows // options.group_size
        picks = torch.randint(
            len(self._prompts), (options.rollouts * comm.size,), generator=self._shared_dice
        )
        return picks[groups].tolist(), groups

    def sample(self) -> tuple[Rollouts, list[str]]:
        """The rollouts whose responses are not empty, perhaps none, and their texts."""
        picks, groups = self._pick()
        prompts = [self._prompts[pick].text for pick in picks]
        batch = self._tokenizer(prompts, padding=True, return_tensors="pt")
        tokens = self._model.generate(
            input_ids=batch.input_ids,
            attention_mask=batch.attention_mask,
            max_new_tokens=self._options.response_tokens,
            do_sample=True,
            temperature=self._options.temperature,
            top_k=0,
            eos_token_id=self._stops,
            pad_token_id=self._tokenizer.pad_token_id,
        )
        responses = tokens[:, batch.input_ids.shape[1] :]
        stops = torch.isin(responses, torch.tensor(self._stops)).long()
        live = stops.cumsum(1) - stops == 0  # Up to and including the first stop.
        attention = torch.cat([batch.attention_mask, live.long()], dim=1)

        answers = self._tokenizer.batch_decode(responses, skip_special_tokens=True)
        kept = [row for row, answer in enumerate(answers) if answer.strip()]
        texts = [prompts[row] + answers[row].rstrip() for row in kept]
        rollouts = Rollouts(
            tokens[kept], attention[kept], self._reward(texts), groups[kept], responses.shape[1]
        )
        return rollouts, texts
