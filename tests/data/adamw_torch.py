"""Writes adamw_torch.json, by running PyTorch's AdamW and its clipping on f32 masters."""

import json
from pathlib import Path

import torch

RATES = [0.05, 0.1, 0.0, 0.02, 0.3, 0.01]
DEFAULTS = {"beta1": 0.9, "beta2": 0.999, "epsilon": 1e-8, "matrix_decay": 0.01, "bias_decay": 0.01}


def entry(values: torch.Tensor) -> dict[str, object]:
    data = [float(f"{value:.9g}") for value in values.flatten().tolist()]
    return {"dtype": str(values.dtype)[6:], "shape": list(values.shape), "data": data}


def case(name: str, dtype: torch.dtype, scale: float, **given: float) -> str:
    """A matrix of 12 elements and a bias of 4 lie end to end in each tensor."""
    options = DEFAULTS | given
    weights = torch.randn(16).to(dtype)
    gradients = (torch.randn(len(RATES), 16) * torch.rand(len(RATES), 1) * scale).to(dtype)
    masters = [part.clone() for part in weights.float().split(12)]
    optimizer = torch.optim.AdamW(
        [
            {"params": [master], "weight_decay": options[f"{kind}_decay"]}
            for master, kind in zip(masters, ("matrix", "bias"), strict=True)
        ],
        betas=(options["beta1"], options["beta2"]),
        eps=options["epsilon"],
    )
    norms = []
    for rate, gradient in zip(RATES, gradients, strict=True):
        unscaled = (gradient.float() / options.get("loss_scale", 1)).split(12)
        for master, part, group in zip(masters, unscaled, optimizer.param_groups, strict=True):
            master.grad, group["lr"] = part, rate
        norms.append(torch.nn.utils.clip_grad_norm_(masters, options.get("max_norm", torch.inf)))
        optimizer.step()
    inputs = {"weights": weights, "gradients": gradients, "rates": torch.tensor(RATES)}
    outputs = {"masters": torch.cat(masters), "norms": torch.stack(norms)}
    for moment in ("exp_avg", "exp_avg_sq"):
        outputs[moment] = torch.cat([optimizer.state[master][moment] for master in masters])
    record = {
        "name": name,
        "params": options,
        "inputs": {key: entry(values) for key, values in inputs.items()},
        "outputs": {key: entry(values) for key, values in outputs.items()},
    }
    return json.dumps(record, separators=(",", ":"))


def main() -> None:
    torch.manual_seed(0)
    cases = [
        case("defaults", torch.float32, 30),
        case("near_epsilon", torch.float32, 3e-8),
        case("no_momentum", torch.float32, 3, beta1=0.0, beta2=0.5, epsilon=0.1, matrix_decay=0),
        case("clipped", torch.bfloat16, 4, beta2=0.95, matrix_decay=0.3, bias_decay=0, max_norm=7),
        case("scaled", torch.float16, 4096, bias_decay=0.5, max_norm=7, loss_scale=1000),
    ]
    source = f"pytorch/pytorch, {torch.__version__}, torch/optim/adamw.py, AdamW"
    text = f'{{"source":"{source}","cases":[\n' + ",\n".join(cases) + "\n]}\n"
    Path(__file__).with_suffix(".json").write_text(text)


if __name__ == "__main__":
    main()
