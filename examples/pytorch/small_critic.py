"""A critic with fewer positions and a smaller vocabulary than the actor, with and without lockstep.

The actor is distilgpt2, with 1024 positions and 50257 tokens. The critic is built on DistilBERT,
which has 512 and 30522. Exits with 0 if every failure came as described.
"""

import sys
from collections.abc import Callable

import torch
import transformers

import lockstep_torch as ls

ACTOR = "distilbert/distilgpt2"
CRITIC = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
NEW_TOKENS = 8


def fails(title: str, attempt: Callable[[], object], kind: type[Exception]) -> bool:
    try:
        attempt()
    except kind as error:
        print(f"{title}\n{type(error).__name__}: {error}\n")
        return True
    print(f"{title}\nno error\n")
    return False


@torch.no_grad()
def main() -> int:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(ACTOR)
    actor = transformers.AutoModelForCausalLM.from_pretrained(ACTOR)
    critic = transformers.AutoModelForTokenClassification.from_pretrained(CRITIC)

    def roll_out(prompt: torch.Tensor) -> None:
        mask = torch.ones_like(prompt)
        generated = actor.generate(
            prompt, attention_mask=mask, min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS
        )
        critic(generated)

    def preflight(prompt: torch.Tensor) -> None:
        models = [
            ls.ModelLimits.of("actor", actor, generates=True),
            ls.ModelLimits.of("critic", critic),
        ]
        ls.preflight(models, prompt, new_tokens=NEW_TOKENS).require_ok()

    long_prompt = tokenizer("The film was long. " * 102, return_tensors="pt").input_ids
    rare_word = tokenizer("The film was mesmerizing", return_tensors="pt").input_ids
    outcomes = [
        fails("PyTorch, long prompt, after generation:", lambda: roll_out(long_prompt), Exception),
        fails("PyTorch, rare word, after generation:", lambda: roll_out(rare_word), Exception),
        fails("lockstep, before generation:", lambda: preflight(long_prompt), ls.IndexOutOfRange),
    ]
    ls.check_embeddings(critic, "critic")
    outcomes.append(
        fails("lockstep, with no preflight:", lambda: roll_out(rare_word), ls.IndexOutOfRange)
    )
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
