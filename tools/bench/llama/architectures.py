"""Models with the widths of real checkpoints, but few layers and a vocabulary to match."""

from dataclasses import dataclass, replace

#: By GGUF name, with the sizes in NumPy's order.
Shapes = dict[str, tuple[int, ...]]
Settings = dict[str, int | float | list[int]]


@dataclass
class Architecture:
    name: str
    width: int
    settings: Settings
    layers: list[Shapes]
    vocabulary: int = 8192
    #: Whether the embedding is also the output's matrix.
    tied: bool = False

    def all_settings(self) -> Settings:
        return self.settings | {
            "embedding_length": self.width,
            "block_count": len(self.layers),
            "context_length": 8192,
            "attention.layer_norm_rms_epsilon": 1e-5,
        }

    def shapes(self) -> Shapes:
        shapes: Shapes = {
            "token_embd.weight": (self.vocabulary, self.width),
            "output_norm.weight": (self.width,),
        }
        if not self.tied:
            shapes["output.weight"] = (self.vocabulary, self.width)
        for index, layer in enumerate(self.layers):
            shapes[f"blk.{index}.attn_norm.weight"] = (self.width,)
            shapes |= {f"blk.{index}.{name}": shape for name, shape in layer.items()}
        return shapes


def _attention(width: int, heads: int, groups: int, head: int) -> tuple[Settings, Shapes]:
    return {
        "attention.head_count": heads,
        "attention.head_count_kv": groups,
        "attention.key_length": head,
        "attention.value_length": head,
        "rope.dimension_count": 64,
    }, {
        "attn_q.weight": (heads * head, width),
        "attn_k.weight": (groups * head, width),
        "attn_v.weight": (groups * head, width),
        "attn_output.weight": (width, heads * head),
    }


def _feed_forward(width: int, hidden: int, norm: str = "ffn_norm") -> Shapes:
    return {
        f"{norm}.weight": (width,),
        "ffn_gate.weight": (hidden, width),
        "ffn_up.weight": (hidden, width),
        "ffn_down.weight": (width, hidden),
    }


def _recurrence(inner: int, heads: int, groups: int, state: int) -> Settings:
    return {
        "ssm.conv_kernel": 4,
        "ssm.inner_size": inner,
        "ssm.time_step_rank": heads,
        "ssm.group_count": groups,
        "ssm.state_size": state,
    }


def _llama(width: int, hidden: int, groups: int, layers: int) -> Architecture:
    settings, attention = _attention(width, width // 64, groups, head=64)
    settings["feed_forward_length"] = hidden
    layer = attention | _feed_forward(width, hidden)
    return Architecture("llama", width, settings, [layer] * layers)


def _mamba2_1_3b() -> Architecture:
    width, inner, heads, state = 2048, 4096, 64, 128
    channels = inner + 2 * state
    layer: Shapes = {
        "ssm_in.weight": (inner + channels + heads, width),
        "ssm_conv1d.weight": (channels, 4),
        "ssm_conv1d.bias": (channels,),
        "ssm_dt.bias": (heads,),
        "ssm_a": (heads, 1),
        "ssm_d": (heads, 1),
        "ssm_norm.weight": (1, inner),
        "ssm_out.weight": (width, inner),
    }
    unused: Settings = {"feed_forward_length": 0, "attention.head_count": 0}
    return Architecture("mamba2", width, _recurrence(inner, heads, 1, state) | unused, [layer] * 6)


def _qwen35_2b() -> Architecture:
    width, hidden, heads, head, linear_heads, state = 2048, 6144, 8, 256, 16, 128
    inner = linear_heads * state
    settings, attention = _attention(width, heads, groups=2, head=head)
    settings |= _recurrence(inner, linear_heads, linear_heads, state)
    settings |= {"feed_forward_length": hidden, "rope.dimension_sections": [11, 11, 10, 0]}
    attention |= {
        "attn_q.weight": (2 * heads * head, width),  # With a gate.
        "attn_q_norm.weight": (head,),
        "attn_k_norm.weight": (head,),
    }
    delta_rule: Shapes = {
        "attn_qkv.weight": (3 * inner, width),
        "attn_gate.weight": (inner, width),
        "ssm_conv1d.weight": (3 * inner, 4),
        "ssm_dt.bias": (linear_heads,),
        "ssm_a": (linear_heads,),
        "ssm_alpha.weight": (linear_heads, width),
        "ssm_beta.weight": (linear_heads, width),
        "ssm_norm.weight": (state,),
        "ssm_out.weight": (width, inner),
    }
    rest = _feed_forward(width, hidden, "post_attention_norm")
    return Architecture("qwen35", width, settings, [delta_rule | rest] * 3 + [attention | rest])


def _granite_1b_a400m() -> Architecture:
    width, hidden, experts = 1024, 512, 32
    settings, layer = _attention(width, heads=16, groups=8, head=64)
    settings |= {
        "feed_forward_length": hidden,
        "expert_count": experts,
        "expert_used_count": 8,
        "logit_scale": 6.0,
    }
    layer |= {
        "ffn_norm.weight": (width,),
        "ffn_gate_inp.weight": (experts, width),
        "ffn_gate_exps.weight": (experts, hidden, width),
        "ffn_up_exps.weight": (experts, hidden, width),
        "ffn_down_exps.weight": (experts, width, hidden),
    }
    return Architecture("granitemoe", width, settings, [layer] * 6)


ARCHITECTURES = {
    # All of SmolLM2-135M, for a machine without a network.
    "llama576": replace(_llama(576, 1536, groups=3, layers=30), vocabulary=49152, tied=True),
    "llama2048": _llama(2048, 5632, groups=4, layers=4),  # TinyLlama.
    "mamba2": _mamba2_1_3b(),
    "qwen35": _qwen35_2b(),
    "moe": _granite_1b_a400m(),
}
