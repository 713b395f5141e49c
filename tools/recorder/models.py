"""Small transformers models with drawn weights. `FAMILY-DTYPE.safetensors` holds their logits."""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from tools.recorder.draws import bell, integers
from torch import Tensor

_SIZES = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2, "vocab_size": 512}
_ATTENTION = _SIZES | {"num_attention_heads": 4, "num_key_value_heads": 2, "pad_token_id": 0}
_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}

CONFIGS: dict[str, dict[str, Any]] = {
    "bert": _SIZES | {"num_attention_heads": 4},
    "bloom": {"hidden_size": 256, "n_layer": 2, "n_head": 4, "vocab_size": 512},
    "gemma2": _ATTENTION | {"head_dim": 64},
    "gemma3_text": _ATTENTION | {"head_dim": 64},
    "gpt2": {"n_embd": 256, "n_layer": 2, "n_head": 4, "vocab_size": 512},
    "gpt_neox": _SIZES | {"num_attention_heads": 4},
    "lfm2": _ATTENTION | {"layer_types": ["conv", "full_attention"]},
    "llama": _ATTENTION,
    "mistral": _ATTENTION | {"sliding_window": 9},
    "mixtral": _ATTENTION | _EXPERTS,
    "olmo2": _ATTENTION,
    "opt": _SIZES | {"num_attention_heads": 4, "ffn_dim": 512, "word_embed_proj_dim": 256},
    "phi3": _ATTENTION,
    "qwen2": _ATTENTION,
    "qwen3": _ATTENTION | {"head_dim": 128},
}


def weight(name: str, shape: torch.Size, dtype: torch.dtype) -> Tensor:
    values = bell(name, *shape)
    return (values / 8 + 1 if len(shape) == 1 else values / (2 if len(shape) == 3 else 16)).to(
        dtype
    )


def build(
    family: str,
    config: dict[str, Any],
    dtype: torch.dtype,
    salt: str = "",
    attention: str = "eager",
    draw: Callable[[str, torch.Size, torch.dtype], Tensor] = weight,
) -> Any:
    """Another `salt` gives other weights."""
    kind = (
        transformers.AutoModelForMaskedLM if family == "bert" else transformers.AutoModelForCausalLM
    )
    settings = transformers.AutoConfig.for_model(family, **config)
    model = kind.from_config(settings, attn_implementation=attention).eval()
    for name, parameter in model.named_parameters():
        parameter.data = draw(name + salt, parameter.shape, dtype)
    # The model's own rotary frequencies come from the host's `pow`, whose last bit varies.
    for name, buffer in model.named_buffers():
        if "inv_freq" in name:
            powers = torch.full(buffer.shape, 0.75, dtype=torch.float64).cumprod(0)
            buffer.copy_(powers / 0.75)
    return model.requires_grad_(False)


def tokens(batch: int, length: int, vocabulary: int) -> Tensor:
    return integers("tokens", vocabulary, batch, length)
