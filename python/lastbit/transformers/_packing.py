"""Packed batches: several sequences in a row, marked by `seq_idx`, by offsets or by both.

transformers gives each kind of layer its own mark: convolutions read `seq_idx`, scans offsets, and
attention `position_ids`. Here any one of the first two is made to serve all three.
"""

import dataclasses
import inspect
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lastbit._as_gpu import is_as_gpu
from lastbit._torch.pools import require

_OFFSETS = ("cu_seq_lens_q", "cu_seqlens")
CACHES = ("cache", "cache_params", "past_key_values")


@dataclasses.dataclass
class Packing:
    """`starts[B, T]` is true at each sequence's first token, and `padding` where there is none."""

    starts: Tensor
    padding: Tensor

    def has_several(self) -> bool:
        """Whether a row holds anything but one sequence."""
        return torch.compiler.is_compiling() or bool(self.starts[:, 1:].any() | self.padding.any())

    def ids(self) -> Tensor:
        """A `seq_idx` in which no id returns, so that no tap reaches over a short sequence."""
        return (self.starts.cumsum(-1, dtype=torch.int32) - 1).masked_fill(self.padding, -1)

    def as_one_row(self, x: Tensor) -> Tensor:
        return x.flatten(0, 1)[None]

    def offsets(self) -> Tensor:
        """Into the batch laid out as one row."""
        return F.pad(self.starts.flatten().nonzero()[:, 0], (0, 1), value=self.starts.numel())

    def positions(self) -> Tensor:
        tokens = torch.arange(self.starts.shape[-1], device=self.starts.device)
        return tokens - (tokens * self.starts).cummax(-1).values


def is_marked(kwargs: dict[str, Any]) -> bool:
    return any([kwargs.get(name) is not None for name in ("seq_idx", *_OFFSETS)])


def _starts_from_offsets(name: str, offsets: Any, batch: int, tokens: int) -> Tensor:
    offsets = torch.as_tensor(offsets, device="cpu").flatten().long()
    total = batch * tokens
    valid = (offsets[:1] == 0).any() & (offsets[-1:] == total).any() & (offsets.diff() >= 0).all()
    require(valid, f"{name}: expected offsets that rise from 0 to the number of tokens, got others")
    starts = torch.zeros(total + 1, dtype=torch.bool).index_fill(0, offsets, True)
    return starts[:-1].view(batch, tokens)


def _find_packing(kwargs: dict[str, Any], inputs: Tensor) -> Packing:
    """From keywords that are `is_marked`, for `inputs[B, T, ...]`."""
    batch, tokens = inputs.shape[:2]
    found = [
        _starts_from_offsets(name, kwargs[name], batch, tokens).to(inputs.device)
        for name in _OFFSETS
        if kwargs.get(name) is not None
    ]
    ids = kwargs.get("seq_idx")
    if ids is not None:
        if ids.shape != (batch, tokens):
            raise ValueError(f"seq_idx: expected shape {[batch, tokens]}, got {list(ids.shape)}")
        found.append(F.pad(ids.diff() != 0, (1, 0), value=True)[:, :tokens])
    require(found[0][:, :1].all(), "offsets: expected no sequence across two rows, got one")
    for other in found[1:]:
        require((other == found[0]).all(), "seq_idx: expected the offsets' sequences, got others")
    return Packing(found[0], torch.zeros_like(found[0]) if ids is None else ids < 0)


def arguments_of(
    module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    return dict(zip(inspect.signature(module.forward).parameters, args, strict=False)) | kwargs


def several_in(arguments: dict[str, Any]) -> Packing | None:
    """The packing of a call that lastbit runs, unless each row is one sequence."""
    for name in ("hidden_states", "inputs_embeds", "input_ids"):
        inputs = arguments.get(name)
        if inputs is not None and (inputs.is_cpu or is_as_gpu()):
            packing = _find_packing(arguments, inputs)
            return packing if packing.has_several() else None
    return None


def refuse_unless(packable: bool, module: nn.Module, arguments: dict[str, Any]) -> None:
    if not packable:
        raise ValueError(
            "seq_idx or offsets: expected one sequence in each row, since a patched "
            f"{type(module).__name__} cannot keep packed ones apart, got several"
        )
    for name in (*CACHES, "use_cache"):
        if arguments.get(name) is not None and arguments[name] is not False:
            raise ValueError(
                f"{name}: expected no cache with packed sequences, since one holds one sequence "
                "in each row; pass use_cache=False"
            )


def attention_layers(model: nn.Module) -> list[nn.Module]:
    return [layer for layer in model.modules() if type(layer).__name__.endswith("Attention")]


def with_separating_mask(layer: nn.Module, arguments: dict[str, Any], packing: Packing) -> Any:
    """An attention layer's mask, made to hide other sequences: not every model's does already."""
    mask, ids = arguments.get("attention_mask"), packing.ids()
    same = (ids[:, :, None] == ids[:, None, :])[:, None]
    if isinstance(mask, Tensor) and mask.ndim == 4:
        hidden = False if mask.dtype == torch.bool else torch.finfo(mask.dtype).min
        return torch.where(same, mask, hidden)
    implementation = getattr(getattr(layer, "config", None), "_attn_implementation", None)
    return same.tril() if mask is None and implementation == "sdpa" else mask


def refuse_if_keys_are_chosen(layer: Any, mask: Any, packing: Packing) -> None:
    """Sparse attention pools keys by their place in the row, so packing changes what it drops."""
    budget = getattr(layer.config, "indexer_budget", None) or getattr(layer.config, "index_topk", 0)
    # transformers makes a mask of one axis from the offsets. It serves a batch of one row.
    axes = mask.ndim if isinstance(mask, Tensor) else 0
    refuse_unless(axes == 4 or (axes == 1 and len(packing.starts) == 1), layer, {})
    # A sequence that begins within a pool takes more of the budget than its length.
    require(
        (packing.positions() < budget // 2).all(),
        f"seq_idx or offsets: expected packed sequences of at most {budget // 2} tokens, since "
        f"{type(layer).__name__} is sparse, got a longer one",
    )


def isolate_attention(
    model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A model's arguments, such that its attention keeps packed sequences apart too.

    transformers does that only for positions that restart, without a cache or a padding mask.
    """
    arguments = arguments_of(model, args, kwargs)
    packing = several_in(arguments)
    if packing is None:
        return args, kwargs
    attends = len(attention_layers(model)) > 0
    takes_positions = "position_ids" in inspect.signature(model.forward).parameters
    refuse_unless(takes_positions or not attends, model, arguments)
    arguments.update(use_cache=False, seq_idx=packing.ids())
    if arguments.get("cu_seq_lens_q") is None:  # Embeddings of n-grams read only the offsets.
        arguments["cu_seq_lens_q"] = arguments["cu_seq_lens_k"] = packing.offsets().int()
    if not attends:
        return (), arguments

    positions = arguments.get("position_ids")
    if positions is None or positions.ndim == 2:
        positions = packing.positions() if positions is None else positions
        arguments["position_ids"] = positions
    elif len(positions) != 4:  # A multimodal model has the text's first, if it has them at all.
        raise ValueError("position_ids: expected the text's positions with packed sequences")
    text = positions if positions.ndim == 2 else positions[0]
    agree = ((text.diff() != 1) == packing.starts[:, 1:]) | packing.padding[:, 1:]
    require(agree.all(), "position_ids: expected them to restart with each sequence, got others")

    mask = arguments.get("attention_mask")
    if isinstance(mask, Tensor) and mask.ndim == 2:
        require(
            (mask.bool() | packing.padding).all(),
            "attention_mask: expected none with packed sequences (a negative seq_idx is padding), "
            "got one that hides tokens",
        )
        arguments["attention_mask"] = None
    return (), arguments
