"""Log-probs and their gradient."""

from ..case import Case

CASES = [
    Case("log-probs, bf16", "logprobs_kernel<bf16>", 128, 0, 686, {"MUFU.EX2": 64}),
    Case("log-probs, f16", "logprobs_kernel<f16>", 128, 0, 686, {"MUFU.EX2": 64}),
    Case("log-probs, f32", "logprobs_kernel<float>", 128, 0, 443, {"MUFU.EX2": 32}),
    Case("their gradient, bf16", "gradient_stream_kernel<bf16>", 64, 64, 483, {"MUFU.EX2": 32}),
    Case("their gradient, f16", "gradient_stream_kernel<f16>", 64, 64, 494, {"MUFU.EX2": 32}),
    Case("their gradient, f32", "gradient_stream_kernel<float>", 64, 64, 309, {"MUFU.EX2": 16}),
]
