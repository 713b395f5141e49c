"""Models with the widths of real checkpoints, but few layers and a vocabulary to match."""

from dataclasses import dataclass

VOCABULARY = 8192

#: By GGUF name, with the sizes in NumPy's order.
Shapes = dict[str, tuple[int, ...]]
Settings = dict[str, int | float | list[int]]


@dataclass
class Architecture:
    name: str
    width: int
    settings: Settings
    layers: list[Shapes]

    def all_settings(self) -> Settings:
        return self.settings | {
            "embedding_length": self.width,
            "block_count": len(self.layers),
            "context_length": 8192,
            "attention.layer_norm_rms_epsilon": 1e-5,
        }

    def shapes(self) -> Shapes:
        shapes: Shapes = {
            "token_embd.weight": (VOCABULARY, self.width),
            "output_norm.weight": (self.width,),
            "output.weight": (VOCABULARY, self.width),
        }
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


def _tiny_llama() -> Architecture:
    width, hidden = 2048, 5632
    settings, attention = _attention(width, heads=32, groups=4, head=64)
    settings["feed_forward_length"] = hidden
    return Architecture("llama", width, settings, [attention | _feed_forward(width, hidden)] * 4)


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
    "llama2048": _tiny_llama(),
    "mamba2": _mamba2_1_3b(),
    "qwen35": _qwen35_2b(),
    "moe": _granite_1b_a400m(),
}
