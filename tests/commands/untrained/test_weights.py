import json
import tracemalloc

import numpy as np
import pytest
import torch
from huggingface_hub.errors import LocalEntryNotFoundError
from safetensors.torch import save_file

from rayprep import RayprepError
from rayprep.commands.untrained.embeddings import untrained_rows
from rayprep.commands.untrained.weights import ModelFiles, embedding_matrices

INPUT, OUTPUT = "model.embed_tokens.weight", "lm_head.weight"


def read(model):
    matrices = embedding_matrices(ModelFiles(str(model)))
    return {role: np.concatenate(list(matrix.buffers())) for role, matrix in matrices.items()}


def save_sharded(folder):
    files = {INPUT: "1.safetensors", "model.norm.weight": "2.safetensors", OUTPUT: "3.safetensors"}
    for number, (name, file) in enumerate(files.items()):
        save_file({name: torch.full((3, 2), float(number))}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_values_are_those_that_torch_reads(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr("rayprep.commands.untrained.weights.BUFFER_VALUES", 20)
    matrix = torch.randn(11, 7, generator=torch.Generator().manual_seed(0)).to(dtype)
    save_file({"a": torch.ones(3, dtype=dtype), INPUT: matrix}, tmp_path / "any.name", {"format": "pt"})
    assert read(tmp_path / "any.name")["input"].tolist() == matrix.float().tolist()


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("kind", ["gpt2", "llama", "gpt_neox", "opt", "bloom", "phi", "mamba"])
def test_the_matrices_are_those_that_transformers_uses(tmp_path, kind, tied):
    from transformers import AutoConfig, AutoModelForCausalLM

    sizes = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = AutoConfig.for_model(kind, **sizes, intermediate_size=8, tie_word_embeddings=tied)
    model = AutoModelForCausalLM.from_config(config)
    model.save_pretrained(tmp_path, max_shard_size="8KB")
    found = read(tmp_path)
    assert found["input"].tolist() == model.get_input_embeddings().weight.tolist()
    assert found.get("output", found["input"]).tolist() == model.get_output_embeddings().weight.tolist()


def test_lookalike_tensors_are_ignored(tmp_path):
    others = ["vision.embed_tokens", "layers.0.output", "position_embeddings", "layers.61.embed_tokens"]
    tensors = {f"{name}.weight": torch.zeros(1, 1) for name in others}
    save_file(tensors | {f"language_model.{INPUT}": torch.ones(1, 1)}, tmp_path / "model.safetensors")
    assert read(tmp_path) == {"input": [[1]]}


def test_only_the_files_with_embeddings_are_fetched_and_from_one_commit(tmp_path, monkeypatch):
    save_sharded(tmp_path)
    fetched = []

    def download(repository, name, revision):
        if not (tmp_path / name).exists():
            raise LocalEntryNotFoundError(name)
        fetched.append((name, revision))
        return tmp_path / name

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert {role: matrix[0, 0] for role, matrix in read("some/model").items()} == {"input": 0, "output": 2}
    shards = [(name, tmp_path.name) for name in ("1.safetensors", "3.safetensors")]
    assert fetched == [("model.safetensors.index.json", None), *shards]


def test_a_matrix_is_never_held_whole(tmp_path):
    save_file({INPUT: torch.zeros(4096, 8192, dtype=torch.bfloat16)}, tmp_path / "model.safetensors")
    tracemalloc.start()
    try:
        assert len(untrained_rows(embedding_matrices(ModelFiles(str(tmp_path)))["input"]).faults) == 4096
        assert tracemalloc.get_traced_memory()[1] < 4096 * 8192 * 2 / 3
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"lora_A.weight": torch.ones(2, 2)}, "no tensor with a usual name for token embeddings"),
        ({INPUT: torch.ones(2, 2, dtype=torch.int8)}, r"quantized \(I8\)"),
        ({INPUT: torch.ones(2)}, "not a matrix"),
    ],
)
def test_unusable_tensors_are_refused(tmp_path, tensors, message):
    save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(RayprepError, match=message):
        read(tmp_path)


@pytest.mark.parametrize(("size", "message"), [(0, "damaged"), (20, "damaged"), (-1, "cut short")])
def test_a_file_that_was_cut_short_is_refused(tmp_path, size, message):
    save_sharded(tmp_path)
    (tmp_path / "3.safetensors").write_bytes((tmp_path / "3.safetensors").read_bytes()[:size])
    with pytest.raises(RayprepError, match=rf"3\.safetensors is .*{message}"):
        read(tmp_path)


def test_pickles_are_never_read(tmp_path):
    torch.save({INPUT: torch.ones(2, 2)}, tmp_path / "pytorch_model.bin")
    with pytest.raises(RayprepError, match="save the model as safetensors"):
        read(tmp_path)
    with pytest.raises(RayprepError, match="never read"):
        read(tmp_path / "pytorch_model.bin")


def test_a_missing_model_is_explained(tmp_path):
    with pytest.raises(RayprepError, match="Give a hub name, a folder or a file"):
        read(tmp_path / "absent")
