"""tiny_model.py FOLDER saves a GPT-2 of 40,000 random weights, with a byte-level tokenizer."""

import sys
from pathlib import Path

# The prompts' words keep the prompts short, and some of the rest earn a reward.
WORDS = """This I The Our My Overall movie was thought the book food here is hotel room new album
day acting found game service show story trip good great fun nice best love happy cool sweet
perfect bad dull long"""


def save_tiny_model(folder: Path, seed: int = 0) -> None:
    import tokenizers
    import torch
    import transformers

    words = [word if word.istitle() else "\u0120" + word for word in WORDS.split()]
    spellings = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), *words, "<|endoftext|>"]
    vocabulary = {spelling: i for i, spelling in enumerate(dict.fromkeys(spellings))}
    transformers.GPT2Tokenizer(vocab=vocabulary, merges=[]).save_pretrained(folder)

    end = len(vocabulary) - 1
    sizes = {"n_layer": 2, "n_head": 4, "n_embd": 32, "n_positions": 24, "vocab_size": end + 1}
    config = transformers.GPT2Config.from_dict(sizes | {"bos_token_id": end, "eos_token_id": end})
    torch.manual_seed(seed)
    model = transformers.GPT2LMHeadModel(config)
    for weight in model.parameters():  # Biases of 0 and gains of 1 would hide mistakes.
        weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder)


if __name__ == "__main__":
    save_tiny_model(Path(sys.argv[1]))
