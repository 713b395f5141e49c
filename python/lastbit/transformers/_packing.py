"""Packed batches: several sequences in a row, marked by `seq_idx`, offsets or `position_ids`.

transformers gives each kind of layer its own mark: convolutions read `seq_idx`, scans offsets, and
attention `position_ids`. Here any one of them is made to serve all three.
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


def _tokens_in(arguments: dict[str, Any]) -> Tensor | None:
    """A call's `[B, T, ...]`, if lastbit runs it. A vision tower has no batch axis."""
    for name, axes in (("hidden_states", 3), ("inputs_embeds", 3), ("input_ids", 2)):
        inputs = arguments.get(name)
        if isinstance(inputs, Tensor) and inputs.ndim >= axes and (inputs.is_cpu or is_as_gpu()):
            return inputs
    return None


def several_in(arguments: dict[str, Any]) -> Packing | None:
    """The packing of a call that `is_marked`, unless each row is one sequence."""
    inputs = _tokens_in(arguments)
    packing = None if inputs is None else _find_packing(arguments, inputs)
    return packing if packing is not None and packing.has_several() else None


def _text_positions(positions: Any) -> Tensor | None:
    """A multimodal model has four kinds with the text's first, or three without it."""
    if not isinstance(positions, Tensor) or positions.ndim == 2:
        return positions
    return positions[0] if positions.ndim == 3 and len(positions) == 4 else None


def _cache_in(arguments: dict[str, Any]) -> str | None:
    names = [
        x
        for x in (*CACHES, "use_cache")
        if arguments.get(x) is not None and arguments[x] is not False
    ]
    return names[0] if names else None


def from_positions(model: Any, arguments: dict[str, Any], convolves: bool) -> Packing | None:
    """A sequence begins where the positions of the visible tokens fall, or repeat their least."""
    inputs, text = _tokens_in(arguments), _text_positions(arguments.get("position_ids"))
    if inputs is None or not isinstance(text, Tensor) or not 1 < text.shape[1] == inputs.shape[1]:
        return None
    text, mask = text.expand(inputs.shape[:2]), arguments.get("attention_mask")
    seen = torch.ones_like(text, dtype=torch.bool)
    if isinstance(mask, Tensor) and mask.ndim == 2 and mask.shape[1] >= text.shape[1]:
        seen = mask[:, -text.shape[1] :].bool()
    elif mask is not None and (not convolves or _cache_in(arguments)):
        return None  # The caller's own mask says what a token sees, as in a tree of drafts.
    last_seen = (
        torch.where(seen, torch.arange(text.shape[1], device=text.device), -1)
        .cummax(-1)
        .values[:, :-1]
    )
    before, now = text.gather(1, last_seen.clamp(min=0)), text[:, 1:]
    falls = (now < before) | ((now == before) & (now == text.amin(-1, keepdim=True)))
    restarts = falls & seen[:, 1:] & (last_seen >= 0)
    if not torch.compiler.is_compiling():
        return (
            Packing(F.pad(restarts, (1, 0), value=True), torch.zeros_like(seen))
            if restarts.any()
            else None
        )
    # A graph cannot branch on them. transformers itself separates attention that has no cache.
    has_cache = arguments.get("use_cache") is None and getattr(model.config, "use_cache", False)
    if convolves or mask is not None or has_cache or _cache_in(arguments):
        require(
            ~restarts.any(),
            "position_ids: expected seq_idx too, for packed sequences in a compiled model",
        )
    return None


def refuse_unless(is_separate: bool, layer: nn.Module) -> None:
    if not is_separate:
        raise ValueError(
            "seq_idx, offsets or position_ids: expected one sequence in each row, since this "
            f"{type(layer).__name__} cannot keep packed ones apart, got several"
        )


def refuse_a_cache(arguments: dict[str, Any]) -> None:
    if name := _cache_in(arguments):
        raise ValueError(
            f"{name}: expected no cache with packed sequences, since one holds one sequence "
            "in each row; pass use_cache=False"
        )


def is_attention(layer: nn.Module) -> bool:
    return any([kind.__name__.endswith("Attention") for kind in type(layer).__mro__])


def convolves(layer: nn.Module) -> bool:
    return any([isinstance(getattr(x, "base_layer", x), nn.Conv1d) for x in layer.children()])


def takes_tokens(layer: nn.Module) -> bool:
    """Whether it is one of transformers' models, and not one for images or sound."""
    kind = type(layer)
    return hasattr(kind, "get_input_embeddings") and not {"input_ids", "inputs_embeds"}.isdisjoint(
        inspect.signature(kind.forward).parameters
    )


def own_layers(model: nn.Module) -> list[nn.Module]:
    """With the model itself, and without the models inside it, such as a vision tower."""
    children = [x for x in model.children() if not hasattr(type(x), "get_input_embeddings")]
    return [model, *[layer for child in children for layer in own_layers(child)]]


def with_separating_mask(layer: Any, arguments: dict[str, Any], packing: Packing) -> Any:
    """An attention layer's mask, made to hide other sequences: not every model's does already."""
    mask, ids = arguments.get("attention_mask"), packing.ids()
    same = (ids[:, :, None] == ids[:, None, :])[:, None]
    if mask is None:
        implementation = getattr(getattr(layer, "config", None), "_attn_implementation", None)
        refuse_unless(implementation in ("sdpa", "eager") and hasattr(layer, "is_causal"), layer)
        mask = same.tril() if layer.is_causal else same
        if implementation == "eager":
            mask = torch.where(mask, 0, -torch.inf).to(next(layer.parameters()).dtype)
    elif isinstance(mask, Tensor) and mask.ndim == 4:
        refuse_unless(mask.shape[-1] == same.shape[-1], layer)
        hidden = False if mask.dtype == torch.bool else torch.finfo(mask.dtype).min
        mask = torch.where(same, mask, hidden)
    if getattr(layer, "indexer", None) is not None:
        _refuse_if_keys_are_chosen(layer, mask, packing)
    return mask


def _refuse_if_keys_are_chosen(layer: Any, mask: Any, packing: Packing) -> None:
    """Sparse attention pools keys by their place in the row, so packing changes what it drops."""
    budget = getattr(layer.config, "indexer_budget", None) or getattr(layer.config, "index_topk", 0)
    # transformers makes a mask of one axis from the offsets. It serves a batch of one row.
    axes = mask.ndim if isinstance(mask, Tensor) else 0
    refuse_unless(axes == 4 or (axes == 1 and len(packing.starts) == 1), layer)
    # A sequence that begins within a pool takes more of the budget than its length.
    require(
        (packing.positions() < budget // 2).all(),
        f"seq_idx or offsets: expected packed sequences of at most {budget // 2} tokens, since "
        f"{type(layer).__name__} is sparse, got a longer one",
    )


def isolate(
    model: Any,
    parameters: tuple[str, ...],
    arguments: dict[str, Any],
    packing: Packing,
    attends: bool,
) -> None:
    """Gives a backbone's arguments every mark, so that its attention keeps the sequences apart too.

    transformers does that only for positions that restart, without a cache or a padding mask.
    """
    refuse_unless("position_ids" in parameters or not attends, model)
    is_from_positions = not is_marked(arguments)
    if "use_cache" in parameters:
        arguments["use_cache"] = False
    arguments["seq_idx"] = packing.ids()
    if arguments.get("cu_seq_lens_q") is None:  # Embeddings of n-grams read only the offsets.
        arguments["cu_seq_lens_q"] = arguments["cu_seq_lens_k"] = packing.offsets().int()
    if not attends:
        return

    if arguments.get("position_ids") is None:
        arguments["position_ids"] = packing.positions()
    text = _text_positions(arguments["position_ids"])
    if text is None:
        raise ValueError("position_ids: expected the text's positions with packed sequences")
    mask = arguments.get("attention_mask")
    if isinstance(mask, Tensor) and mask.ndim == 2:
        require(
            (mask.bool() | packing.padding).all(),
            "attention_mask: expected none with packed sequences (a negative seq_idx is padding), "
            "got one that hides tokens",
        )
        arguments["attention_mask"] = None
    if not is_from_positions:
        agree = ((text.diff() != 1) == packing.starts[:, 1:]) | packing.padding[:, 1:]
        require(
            agree.all(), "position_ids: expected them to restart with each sequence, got others"
        )
