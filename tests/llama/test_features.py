"""Everyday features of llama.cpp that add graphs or weights of their own."""

import json
from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np
import pytest
from catalogue import path
from session import CACHES, Session
from test_server import OTHERS, STORY, alone_and_among_seven, ask, complete, outcome, serving
from tools.bench.llama import drawn, models
from tools.bench.llama.programs import LASTBIT


def finish(writer, shapes):
    """Adds drawn tensors, and writes the file."""
    random = np.random.default_rng(0)
    for name, shape in shapes.items():
        values = random.normal(1 if "norm" in name else 0, 0.05, shape)
        writer.add_tensor(name, values.astype(np.float16 if len(shape) > 1 else np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_adapter(file):
    """Of rank 16 for smollm2. It includes matrices that are multiplied jointly."""
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 16)
    shapes = {}
    for name, rows in {"attn_q": 576, "attn_v": 192, "ffn_gate": 1536, "ffn_up": 1536}.items():
        shapes[f"blk.0.{name}.weight.lora_a"] = (16, 576)
        shapes[f"blk.0.{name}.weight.lora_b"] = (rows, 16)
    finish(writer, shapes)


def write_dflash(file):
    """A draft model of one layer for llama2048, whose embedding and output it borrows."""
    writer = gguf.GGUFWriter(file, "dflash")
    width, head = 2048, 64
    writer.add_block_count(1)
    writer.add_context_length(2048)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(head)
    writer.add_head_count(1)
    writer.add_key_length(head)
    writer.add_value_length(head)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_array("dflash.target_layers", [1])
    drawn.add_tokenizer(writer, 8192)
    writer.add_mask_token_id(0)
    names = {
        (width, width): "fc",
        (width,): "enc.output_norm output_norm blk.0.attn_norm blk.0.ffn_norm",
        (head,): "blk.0.attn_q_norm blk.0.attn_k_norm",
        (head, width): "blk.0.attn_q blk.0.attn_k blk.0.attn_v blk.0.ffn_gate blk.0.ffn_up",
        (width, head): "blk.0.attn_output blk.0.ffn_down",
    }
    finish(writer, {f"{x}.weight": shape for shape in names for x in names[shape].split()})


def write_bert(file):
    """An encoder of one layer, with a head for reranking. llama.cpp's tiny models have none."""
    writer = gguf.GGUFWriter(file, "bert")
    width, length = 64, 512
    writer.add_block_count(1)
    writer.add_context_length(length)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_head_count(2)
    writer.add_layer_norm_eps(1e-5)
    writer.add_causal_attention(False)
    writer.add_token_type_count(2)
    drawn.add_tokenizer(writer, length)
    squares = "cls blk.0.ffn_up blk.0.ffn_down blk.0.attn_output"
    squares += " blk.0.attn_q blk.0.attn_k blk.0.attn_v"
    shapes = {f"{name}.weight": (width, width) for name in squares.split()}
    shapes |= dict.fromkeys(["token_embd.weight", "position_embd.weight"], (length, width))
    for name in ("token_embd_norm", "blk.0.attn_output_norm", "blk.0.layer_output_norm"):
        shapes |= dict.fromkeys([f"{name}.weight", f"{name}.bias"], (width,))
    finish(writer, shapes | {"cls.output.weight": (1, width)})


def test_an_adapter_changes_the_text_alike_alone_and_among_others(tmp_path):
    write_adapter(tmp_path / "lora.gguf")
    with serving(LASTBIT, tmp_path, "--kv-unified", "--lora", tmp_path / "lora.gguf") as port:
        alone, crowded = alone_and_among_seven(port)
        ask(port, "/lora-adapters", [dict(id=0, scale=0)])
        assert alone == crowded != outcome(complete(port, STORY))


@pytest.mark.parametrize("pooling", ["mean", "last", "cls"])
def test_an_embedding_is_the_same_among_others(pooling, tmp_path):
    def embedding(*texts):
        answer = json.loads(ask(port, "/embeddings", dict(input=texts, embd_normalize=-1)))
        return answer[texts.index(STORY)]["embedding"]

    write_bert(tmp_path / "bert.gguf")
    model = None if pooling == "last" else tmp_path / "bert.gguf"
    flags = ("--embeddings", "--pooling", pooling, "--kv-unified")
    with serving(LASTBIT, tmp_path, *flags, model=model) as port:
        alone = embedding(STORY)
        assert alone[0][0] != 0 and alone == embedding(*OTHERS[:3], STORY, *OTHERS[3:])


def test_a_document_has_the_same_rank_among_others(tmp_path):
    def scores(*texts):
        results = json.loads(ask(port, "/rerank", dict(query="A fox", documents=texts)))["results"]
        return {texts[result["index"]]: result["relevance_score"] for result in results}

    write_bert(tmp_path / "bert.gguf")
    with serving(LASTBIT, tmp_path, "--reranking", model=tmp_path / "bert.gguf") as port:
        together = scores(*OTHERS[:3], STORY)
        assert scores(STORY)[STORY] == together[STORY] != together[OTHERS[0]]


@pytest.mark.parametrize("flags", ["--kv-unified", "--no-kv-unified --flash-attn off"])
def test_a_draft_model_that_stores_keys_without_attention(flags, tmp_path):
    write_dflash(tmp_path / "dflash.gguf")
    draft = ("-md", tmp_path / "dflash.gguf", "--spec-type", "draft-dflash", "-td", 1)
    model = models.get("llama2048", "Q4_0")
    with serving(LASTBIT, tmp_path, *flags.split(), model=model) as port:
        expected = complete(port, "A fox")["content"]
    with serving(LASTBIT, tmp_path, *flags.split(), *draft, model=model) as port:
        with ThreadPoolExecutor(2) as pool:
            answer, _ = pool.map(complete, [port] * 2, ["A fox", "Two hens"])
    assert "lastbit: refused" not in (tmp_path / "server.log").read_text()
    assert answer["timings"]["draft_n"] > 0 and answer["content"] == expected


@pytest.mark.parametrize("cache", ["f16", "Q8_0"])
@pytest.mark.parametrize("name", ["llama-dense", "deepseek2-moe"])
def test_shifting_one_text_leaves_its_neighbour_alone(name, cache):
    """A shift rewrites the keys of all slots, and a latent cache's keys include its values."""

    def beside(session, length, shifts):
        session.open(slots=2)
        session.feed(0, length - 5)
        session.feed(0, 20, slot=1, text=1)
        if shifts:
            assert session.succeeds("shift", 1, 4, 9)
            session.feed(15, 20, slot=1, text=1)
        session.feed(length - 5, length)

    with Session(LASTBIT, path(name), cache=CACHES[cache]) as session:
        unshifted = session.run(lambda *given: beside(*given, shifts=False), 40)
        assert session.run(lambda *given: beside(*given, shifts=True), 40) == unshifted
