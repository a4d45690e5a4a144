"""The policy with its value head, its frozen reference, and the reward."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import torch
import transformers
from torch import Tensor, nn

from .options import Options, UsageError

Module = TypeVar("Module", bound=nn.Module)


def load(flag: str, name: str, loader: Any, kind: str) -> tuple[Any, Any]:
    """A pretrained model, in float32 and without dropout, and its tokenizer."""
    subject, remedy = f"{flag} is '{name}'", f"give the Hugging Face name or the folder of {kind}"
    try:
        model, report = loader.from_pretrained(name, dtype=torch.float32, output_loading_info=True)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(f"{subject}, which cannot be loaded ({cause}); {remedy}") from error
    if report["missing_keys"]:
        raise UsageError(f"{subject}, which lacks {min(report['missing_keys'])}; {remedy}")
    for parameter in model.parameters():
        parameter.data = parameter.data.clone()  # A memory-mapped weight may be misaligned.
    return model.eval(), tokenizer


def copy_sharing(module: Module, shared: Iterable[nn.Parameter]) -> Module:
    """A deep copy, except that it holds the very same `shared` parameters."""
    return copy.deepcopy(module, {id(parameter): parameter for parameter in shared})


class Policy(nn.Module):
    """A causal language model, and a critic that reads its last hidden state."""

    def __init__(self, language_model: Any, train_blocks: int) -> None:
        super().__init__()
        self.language_model = language_model
        self.value_head = nn.Linear(language_model.config.hidden_size, 1)
        for parameter in self.value_head.parameters():
            nn.init.zeros_(parameter)
        if train_blocks > 0:
            language_model.requires_grad_(False)
            _last_blocks(language_model, train_blocks).requires_grad_(True)

    def forward(
        self, tokens: Tensor, attention: Tensor, positions: Tensor, response_length: int
    ) -> tuple[Tensor, Tensor]:
        """The logits and values from which the last `response_length` tokens were drawn."""
        output = self.language_model(
            input_ids=tokens[:, :-1],
            attention_mask=attention[:, :-1],
            position_ids=positions[:, :-1],
            logits_to_keep=response_length,
            output_hidden_states=True,
            use_cache=False,
        )
        hidden = output.hidden_states[-1][:, -response_length:]
        # A few of GPT-2's features are in the hundreds, and would make the critic unstable.
        values = self.value_head(nn.functional.layer_norm(hidden, hidden.shape[-1:]))
        return output.logits[:, -response_length:], values.squeeze(-1)

    def hidden_states(
        self, tokens: Tensor, attention: Tensor, positions: Tensor, response_length: int
    ) -> Tensor:
        """What the output layer turns into those logits."""
        output = self.language_model.base_model(
            input_ids=tokens[:, :-1],
            attention_mask=attention[:, :-1],
            position_ids=positions[:, :-1],
            use_cache=False,
        )
        hidden: Tensor = output.last_hidden_state[:, -response_length:]
        return hidden

    @property
    def output_weight(self) -> Tensor:
        weight: Tensor = self.language_model.get_output_embeddings().weight
        return weight

    def trained(self) -> dict[str, nn.Parameter]:
        return {name: each for name, each in self.named_parameters() if each.requires_grad}

    def frozen_copy(self) -> "Policy":
        """The policy as it is now. It shares the weights that are not trained."""
        frozen = [each for each in self.parameters() if not each.requires_grad]
        return copy_sharing(self, frozen).requires_grad_(False)


def _last_blocks(language_model: Any, count: int) -> nn.Module:
    layers = language_model.config.num_hidden_layers
    for module in language_model.modules():
        if isinstance(module, nn.ModuleList) and len(module) == layers >= count:
            return module[-count:]
    raise UsageError(
        f"--train-blocks is {count}, but the model has no list of that many blocks "
        f"(its configuration names {layers}); give fewer, or 0 to train the whole model"
    )


def load_policy(options: Options) -> tuple[Policy, Any]:
    """The policy, and its tokenizer, which pads on the left."""
    kind = "a causal language model, such as distilbert/distilgpt2"
    model, tokenizer = load("--model", options.model, transformers.AutoModelForCausalLM, kind)
    if tokenizer.eos_token is None:
        raise UsageError(f"--model is '{options.model}', which has no end token; give {kind}")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    tokenizer.padding_side = "left"
    # A model's own sampling settings, such as top-k, would make every update off-policy.
    model.generation_config = transformers.GenerationConfig()
    policy = Policy(model, options.train_blocks)
    if options.algorithm == "grpo":
        policy.value_head.requires_grad_(False)
        _require_plain_output_layer(policy, options)
    return policy, tokenizer


@torch.no_grad()
def _require_plain_output_layer(policy: Policy, options: Options) -> None:
    tokens = torch.tensor([[0, 1, 2]])
    probe = (tokens, torch.ones_like(tokens), tokens, 2)
    product = policy.hidden_states(*probe) @ policy.output_weight.T
    if not torch.allclose(product, policy(*probe)[0], rtol=1e-4, atol=1e-4):
        raise UsageError(
            f"--model is '{options.model}', whose logits have a bias, a scale or a cap; "
            "give --algorithm ppo, or a model whose output layer only multiplies"
        )


class Reward:
    """The probability that a classifier gives to one label."""

    def __init__(self, options: Options) -> None:
        loader = transformers.AutoModelForSequenceClassification
        self._model, self._tokenizer = load(
            "--reward-model", options.reward_model, loader, "a text classifier"
        )
        self._tokenizer.truncation_side = "left"  # The response matters most.
        labels = {name.lower(): index for index, name in self._model.config.id2label.items()}
        if options.reward_label.lower() not in labels:
            known = ", ".join(self._model.config.id2label.values())
            raise UsageError(f"--reward-label is '{options.reward_label}'; give one of {known}")
        self._label = labels[options.reward_label.lower()]

    @torch.no_grad()
    def __call__(self, texts: Sequence[str]) -> Tensor:
        if not texts:
            return torch.zeros(0)
        batch = self._tokenizer(list(texts), padding=True, truncation=True, return_tensors="pt")
        logits: Tensor = self._model(**batch).logits
        return logits.sigmoid()[:, 0] if logits.shape[1] == 1 else logits.softmax(1)[:, self._label]
