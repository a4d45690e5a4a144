"""The files of tensors under tests, which the C++ tests read and write byte for byte, against
safetensors, transformers and the format as docs/guide/checkpoints.md states it."""

import hashlib
import json
import struct
from pathlib import Path

import pytest
import safetensors.torch
import torch
from transformers import GPT2Config, GPT2LMHeadModel

DATA = Path(__file__).parents[2] / "tests/data"
CHECKPOINT = DATA.parent / "compat/saved/checkpoint.v1"
CONFIG = GPT2Config(
    vocab_size=5, n_positions=3, n_embd=4, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0
)
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOAT8S = ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]
DTYPES = {name: getattr(torch, name, None) for name in [*INTEGERS, "bool", "complex64"]}
DTYPES |= {f"f8_{name}": getattr(torch, f"float8_{name}", None) for name in FLOAT8S}
DTYPES |= {"f16": torch.half, "bf16": torch.bfloat16, "f32": torch.float, "f64": torch.double}


def every_dtype() -> dict[str, torch.Tensor]:
    tensors = {"f32.empty": torch.zeros(0, 3)}
    tensors["f32.scalar"] = torch.tensor([1, 2, 3, 4], dtype=torch.uint8).view(torch.float)[0]
    for name, dtype in DTYPES.items():
        assert dtype is not None
        raw = torch.arange(6 * dtype.itemsize, dtype=torch.uint8)
        tensors[f"{name}.matrix"] = (raw % 2 if name == "bool" else raw + 1).view(dtype).view(2, 3)
    return tensors


def scrambled(x: int) -> int:
    x %= 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def digest_of(name: str, tensor: torch.Tensor) -> str:
    raw = bytes(tensor.flatten().view(torch.uint8).tolist())
    total = 1 if raw else 0
    for place, (word,) in enumerate(struct.iter_unpack("<I", raw + bytes(-len(raw) % 4))):
        spread = (place % 1024 + 1) * 0x9E3779B1 % 2**32
        word_key = (spread ^ spread >> 15) * 0x85EBCA77 % 2**32 | 1
        total += word * word_key * (scrambled((place // 1024 + 1) * 0x9E3779B97F4A7C15) | 1)
    dtype = next(key for key, value in DTYPES.items() if value == tensor.dtype)
    key = 0
    for number in [len(name.encode()), *name.encode(), len(dtype), *dtype.encode(), *tensor.shape]:
        key = scrambled(key + number + 1)
    return f"{(key | 1) * total % 2**64:016x}"


@pytest.mark.skipif(None in DTYPES.values(), reason="this PyTorch lacks a dtype")
def test_the_package_writes_our_file_of_every_dtype() -> None:
    written = safetensors.torch.save(every_dtype(), {"format": "pt"})
    assert written == (DATA / "every_dtype.safetensors").read_bytes()


def test_transformers_opens_a_checkpoint_and_ties_its_head(tmp_path: Path) -> None:
    CONFIG.save_pretrained(tmp_path)
    (tmp_path / "model.safetensors").symlink_to(CHECKPOINT / "model.safetensors")
    model, report = GPT2LMHeadModel.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    assert model.lm_head.weight is model.transformer.wte.weight
    for weight in model.parameters():
        assert torch.equal(weight.flatten(), torch.arange(weight.numel()) / 64)


def test_the_manifest_is_as_documented() -> None:
    text = (CHECKPOINT / "lockstep.json").read_bytes()
    manifest = json.loads(text)
    assert manifest["sha256"] == hashlib.sha256(text[: text.rindex(b'  "sha256"')]).hexdigest()
    assert manifest["metadata"]["note"] == 'caf\xe9 "1"\n'
    assert bytes.fromhex(manifest["metadata"]["kl"]["hex"]).startswith(b"LOCKSTEP")
    for name in ("model.safetensors", "state.safetensors"):
        raw = (CHECKPOINT / name).read_bytes()
        header = raw[8 : 8 + int.from_bytes(raw[:8], "little")]
        tensors = safetensors.torch.load(raw)
        assert manifest[name] == {
            "header_sha256": hashlib.sha256(header).hexdigest(),
            "digests": {key: digest_of(key, tensor) for key, tensor in tensors.items()},
        }
