"""Tiny models of the transformers families that have a convolution or a scan."""

import inspect

import torch
import transformers

# A family takes those that its configuration has.
SIZES = {
    "vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 2, "initializer_range": 0.2,
    "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "intermediate_size": 48,
    "num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16,
    "kv_lora_rank": 8, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 16,
    "num_experts": 2, "num_local_experts": 2, "n_routed_experts": 2, "num_experts_per_tok": 2,
    "n_group": 1, "topk_group": 1, "moe_intermediate_size": 16, "shared_intermediate_size": 16,
    "shared_expert_intermediate_size": 16, "moe_shared_expert_intermediate_size": 16,
    "linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 16,
    "linear_value_head_dim": 8, "linear_num_heads": 2, "linear_head_dim": 16,
    "state_size": 8, "ssm_state_size": 8, "mamba_d_state": 8, "n_groups": 2,
    "mamba_n_heads": 4, "mamba_num_heads": 4, "mamba_d_head": 16, "mamba_head_dim": 16,
    "hc_lowrank": 8, "indexer_n_heads": 2, "indexer_kv_heads": 1, "indexer_head_dim": 16,
    "index_topk": 128,
    "indexer_budget": 128, "indexer_compress_ratio": 4, "index_head_dim": 16, "index_n_heads": 2,
    "chunk_size": 16, "mamba_chunk_size": 16,
}  # fmt: skip
HYBRID = {"layer_types": ["linear_attention", "full_attention"]}
MAMBA_1 = {
    "mamba": {},
    "falcon_mamba": {},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1},
    "zamba": {"num_hidden_layers": 6, "attn_layer_period": 2, "attn_layer_offset": 1},
}
MAMBA_2 = {
    "mamba2": {"num_heads": 4},
    "bamba": {"attn_layer_indices": [1]},
    "falcon_h1": {"mamba_d_ssm": 64},
    "granitemoehybrid": HYBRID | {"num_local_experts": 0},
    "nemotron_h": {"layers_block_type": ["mamba", "attention", "mlp"]},
    "zamba2": {"layers_block_type": ["mamba", "hybrid"]},
}
DELTA_RULE = {
    "bailing_hybrid": HYBRID,
    "glm5_next": HYBRID | {"qk_rope_head_dim": 0, "q_lora_rank": 8},
    "kimi_linear": HYBRID | {"mlp_layer_types": ["dense"] * 2},
    "lara_mini": HYBRID,
    "olmo_hybrid": HYBRID,
    "qwen3_5_text": HYBRID,
    "qwen3_5_moe_text": HYBRID,
    "qwen3_next": HYBRID | {"mlp_only_layers": [0, 1]},
    "qwen4_text": HYBRID,
    "qwen4_exp_text": HYBRID,
    "qwen4_moe_text": HYBRID,
}
SCANNING = {
    family: options
    for family, options in (MAMBA_1 | MAMBA_2 | DELTA_RULE).items()
    if family in transformers.CONFIG_MAPPING  # Older releases have fewer.
}
FAMILIES = SCANNING | {"lfm2": {"layer_types": ["conv", "full_attention"]}, "llama": {}}


def small_options(family):
    taken = inspect.signature(transformers.CONFIG_MAPPING[family]).parameters
    return {name: size for name, size in SIZES.items() if name in taken}


def untrained(family):
    if family != "glm5_next":
        config = transformers.AutoConfig.for_model(
            family, **small_options(family) | FAMILIES[family]
        )
        return transformers.AutoModelForCausalLM.from_config(config)
    # It generates only together with its vision model.
    text = small_options("glm5_next_text") | FAMILIES[family]
    vision = {"depth": 1, "hidden_size": 16, "num_heads": 2, "out_hidden_size": 32}
    vision |= {"intermediate_size": 16, "projection_intermediate_size": 16}
    config = transformers.AutoConfig.for_model(family, text_config=text, vision_config=vision)
    return transformers.AutoModelForImageTextToText.from_config(config)


def make_model(family):
    model = untrained(family).eval()
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            # Biases start at zero and decays at almost forgetting, which would hide faults.
            if name.endswith(("conv1d.bias", "A_log", "dt_bias", "dt_proj.bias", ".D")):
                parameter.normal_(-0.5, 0.5)
            elif "norm" in name and parameter.ndim == 1:
                parameter.add_(torch.randn_like(parameter) / 4)
    return model


def logits_by_call(model, tokens, lengths):
    taken = inspect.signature(model.forward).parameters
    name = next(name for name in ("cache", "cache_params", "past_key_values") if name in taken)
    cache = transformers.DynamicCache(config=model.config)
    positions = torch.arange(tokens.shape[1], device=tokens.device)[None].split(lengths, dim=1)
    for part, position_ids in zip(tokens.split(lengths, dim=1), positions, strict=True):
        # Bamba alone counts from 0 in each call.
        options = {"position_ids": position_ids} if model.config.model_type == "bamba" else {}
        with torch.no_grad():
            yield model(part, use_cache=True, **{name: cache}, **options).logits


def assert_close(actual, expected, tolerance=2e-5):
    assert actual.dtype == expected.dtype
    assert (actual - expected).abs().max() <= tolerance * expected.abs().max()


MARKS = {
    "positions": {},
    "ids": {"return_seq_idx": True},
    "offsets": {"return_flash_attn_kwargs": True},
    "both": {"return_seq_idx": True, "return_flash_attn_kwargs": True},
    "ids_without_positions": {"return_seq_idx": True, "return_position_ids": False},
    "offsets_without_positions": {"return_flash_attn_kwargs": True, "return_position_ids": False},
}


def packed_batch(marks, lengths=(5, 1, 4)):
    sequences = [torch.randint(1, 64, (length,)) for length in lengths]
    collator = transformers.DataCollatorWithFlattening(**MARKS[marks])
    batch = collator([{"input_ids": tokens.tolist()} for tokens in sequences])
    del batch["labels"]
    return sequences, batch


def logits_alone(model, sequences):
    return torch.cat([model(tokens[None], use_cache=False).logits for tokens in sequences], dim=1)
