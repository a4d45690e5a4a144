"""prepare.py MODEL CACHE fetches a GPT-2 and prints the path of a folder for the trainer.

That folder has `source`, a link to the model's own folder, and `gpt2.txt`, which restates the
model's JSON files for a program that has no JSON parser: a line of sizes, and then each token's
bytes in hexadecimal.
"""

import hashlib
import json
import sys
from pathlib import Path
from typing import Any

FILES = ["*config.json", "model*.safetensors*", "tokenizer.json", "vocab.json", "merges.txt"]
FILES += ["special_tokens_map.json", "added_tokens.json"]
# What gpt2.hpp implements. A configuration that leaves one out means this value.
SETTINGS = {
    "model_type": "gpt2",
    "activation_function": "gelu_new",
    "tie_word_embeddings": True,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "add_cross_attention": False,
}
SIZES = {"n_layer": 12, "n_head": 12, "n_embd": 768, "n_positions": 1024, "vocab_size": 50257}


def fetch(model: str, files: list[str]) -> Path:
    if Path(model).is_dir():
        return Path(model).resolve()
    import huggingface_hub

    try:
        return Path(str(huggingface_hub.snapshot_download(model, allow_patterns=files)))
    except Exception as fault:  # Each version of the client has its own kinds.
        raise ValueError(f"it is no folder, and cannot be downloaded: {fault}") from fault


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError) as fault:
        raise ValueError(f"its {path.name} cannot be read: {fault}") from fault


def read_sizes(config: dict[str, Any]) -> dict[str, Any]:
    for name, value in SETTINGS.items():
        if config.get(name, value) != value:
            raise ValueError(f"its {name} is {config[name]!r}, and the trainer needs {value!r}")
    sizes = {name: config.get(name, value) for name, value in SIZES.items()}
    sizes["n_inner"] = config.get("n_inner") or 4 * sizes["n_embd"]
    for name, size in sizes.items():
        if type(size) is not int or not 0 < size <= 1 << 20:
            raise ValueError(f"its {name} is {size!r}, and must be a whole number from 1 to 2^20")
    if sizes["n_embd"] % sizes["n_head"]:
        raise ValueError("its n_embd is no multiple of its n_head")
    end = config.get("eos_token_id", 50256)
    if end is not None and type(end) is not int:
        raise ValueError(f"its eos_token_id is {end!r}, and must be one number")
    sizes["eos_token_id"] = -1 if end is None else end
    sizes["layer_norm_epsilon"] = float(config.get("layer_norm_epsilon", 1e-5))
    return sizes


def read_tokens(folder: Path, count: int) -> list[bytes]:
    """Each token's bytes. GPT-2's files spell those that cannot be printed from U+0100 on."""
    if (folder / "vocab.json").exists():
        numbers = read_json(folder / "vocab.json")
    else:
        numbers = read_json(folder / "tokenizer.json").get("model", {}).get("vocab")
    if not isinstance(numbers, dict):
        raise ValueError("its tokenizer is not a byte-level BPE")
    printed = [*range(33, 127), *range(161, 173), *range(174, 256)]
    byte_of = {chr(byte): byte for byte in printed}
    byte_of |= {chr(256 + i): byte for i, byte in enumerate(sorted({*range(256)} - {*printed}))}
    tokens = [b""] * count
    for spelling, number in numbers.items():
        if number in range(count) and set(spelling) <= byte_of.keys():
            tokens[number] = bytes(byte_of[letter] for letter in spelling)
    return tokens


def prepare(model: str, cache: Path) -> Path:
    # The configuration comes first, so that another kind of model is refused before its download.
    sizes = read_sizes(read_json(fetch(model, ["config.json"]) / "config.json"))
    source = fetch(model, FILES)
    if not any(source.glob("model*.safetensors")):
        raise ValueError("it has no model.safetensors")
    tokens = read_tokens(source, sizes["vocab_size"])
    lines = ["grpo-1 " + " ".join(map(str, sizes.values())), *(token.hex() for token in tokens)]
    text = ("\n".join(lines) + "\n").encode()

    folder = cache / f"model-{hashlib.sha256(bytes(source) + text).hexdigest()[:16]}"
    if not folder.exists():
        partial = folder.with_suffix(".partial")
        partial.mkdir(exist_ok=True)
        (partial / "gpt2.txt").write_bytes(text)
        (partial / "source").unlink(missing_ok=True)
        (partial / "source").symlink_to(source)
        partial.rename(folder)
    return folder


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(bytes(prepare(sys.argv[1], Path(sys.argv[2]))))
    except (TypeError, ValueError) as refusal:
        print(f"grpo: --model {sys.argv[1]!r} is refused: {refusal}", file=sys.stderr)
        print("Give a GPT-2 with its tokenizer, as save_pretrained writes them.", file=sys.stderr)
        sys.exit(2)
