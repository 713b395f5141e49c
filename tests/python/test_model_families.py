"""Every transformers family with a scan, patched."""

import pathlib
import re

import pytest
import torch
import transformers

import lastbit
from families import (
    FAMILIES,
    SCANNING,
    assert_close,
    logits_alone,
    logits_by_call,
    make_model,
    packed_batch,
)
from lastbit.transformers import patch
from support import assert_same_bits

every_family = pytest.mark.parametrize("family", FAMILIES)
PIECES = [20, 1, 1, 7, 1]
# The experts that a token meets are multiplied in groups, whose shapes depend on the other tokens.
DENSE = [family for family in FAMILIES if "moe_" not in family and family != "qwen4_exp_text"]


def test_no_family_with_a_scan_is_missing():
    files = (pathlib.Path(transformers.__file__).parent / "models").glob("*/modeling_*.py")
    found = {path.parent.name for path in files if b"self.A_log" in path.read_bytes()}
    assert found == {family.removesuffix("_text") for family in SCANNING}


@every_family
@torch.no_grad()
def test_any_pieces_equal_one_stock_call_and_no_stock_scan_runs(family):
    model, tokens = make_model(family), torch.randint(3, 64, (2, sum(PIECES)))
    expected = model(tokens, use_cache=False).logits
    with patch(model) as applied:
        assert_close(model(tokens, use_cache=False).logits, expected)
        assert_close(torch.cat([*logits_by_call(model, tokens, PIECES)], dim=1), expected)
    scans = [name for name in applied.calls if re.search("delta|mamba", name)]
    assert len(scans) == (2 if family in SCANNING else 0)
    assert [name for name in applied.left if re.search("delta|mamba|conv", name)] == []


@every_family
@pytest.mark.parametrize("beams", [1, 3])
def test_generate_with_left_padding(family, beams):
    model, tokens = make_model(family), torch.randint(3, 64, (2, 6))
    options = {"attention_mask": torch.tensor([[0, 0, 1, 1, 1, 1], [1] * 6]), "num_beams": beams}
    options |= {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    expected = model.generate(tokens, **options)
    with patch(model):
        actual = model.generate(tokens, **options)
    assert torch.equal(actual.sequences, expected.sequences)
    assert_close(torch.stack(actual.logits), torch.stack(expected.logits))


@every_family
def test_speculation_gives_the_greedy_tokens_or_the_stock_refusal(family):
    model, tokens = make_model(family), torch.randperm(64)[None].repeat(1, 2)[:, :70]
    options = {"max_new_tokens": 6, "output_logits": True, "return_dict_in_generate": True}
    expected = model.generate(tokens, **options)
    options["prompt_lookup_num_tokens"] = 3
    try:
        model.generate(tokens, **options)
    except (IndexError, ValueError) as refusal:  # Not every stock cache can be rolled back.
        with patch(model), pytest.raises(type(refusal), match=re.escape(str(refusal))):
            model.generate(tokens, **options)
        return
    with patch(model):
        actual = model.generate(tokens, **options)
    assert torch.equal(actual.sequences, expected.sequences)
    assert_close(torch.stack(actual.logits), torch.stack(expected.logits), 5e-5)


@every_family
@torch.no_grad()
def test_packed_sequences_equal_separate_ones(family):
    model = make_model(family)
    batches = [packed_batch(marks) for marks in ("ids_without_positions", "offsets", "positions")]
    expected = [logits_alone(model, sequences) for sequences, _ in batches]
    with patch(model):
        for (_, batch), alone in zip(batches, expected, strict=True):
            assert_close(model(**batch).logits, alone)


@pytest.mark.parametrize("family", ["qwen4_text", "glm5_next"])
def test_sparse_attention_refuses_long_packed_sequences(family):
    model = make_model(family)
    with patch(model), pytest.raises(ValueError, match="at most 64 tokens, since .* is sparse"):
        model(**packed_batch("both", (3, 65))[1])


@pytest.mark.parametrize("family", ["qwen4_text", "glm5_next"])
def test_sparse_attention_refuses_several_packed_rows(family):
    model, ids = make_model(family), torch.tensor([[0, 0, 1, 1], [0, 1, 1, 1]])
    with patch(model), pytest.raises(ValueError, match="expected one sequence in each row"):
        model(ids + 1, seq_idx=ids)


@pytest.mark.parametrize("family", DENSE)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@torch.no_grad()
def test_under_as_gpu_there_is_one_answer(family, dtype, device):
    model, tokens = make_model(family).to(dtype), torch.randint(3, 64, (2, sum(PIECES)))
    with patch(model), lastbit.as_gpu():
        whole = model(tokens, use_cache=False).logits
        model, tokens = model.to(device), tokens.to(device)
        assert_same_bits(torch.cat([*logits_by_call(model, tokens, PIECES)], dim=1), whole)
        with lastbit.using(threads=3):
            assert_same_bits(model(tokens[1:], use_cache=False).logits, whole[1:])
