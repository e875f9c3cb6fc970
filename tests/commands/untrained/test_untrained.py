from collections import Counter
from pydoc_data.topics import topics

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from safetensors.torch import save_file

import rayprep
from rayprep.documents import Tally
from tests.storing import random_matrix, store_texts, word_tokenizer
from tests.sweeps import sweep
from tests.tokenizers_used import GPT2, MODEL, auto, expected_ids

TEXTS = list(topics.values())[:30]  # Python's own help has prose, code and tables.
COUNTS = Counter(id_ for ids in expected_ids(GPT2, TEXTS) for id_ in ids)
USED = sorted(COUNTS)
UNUSED = sorted(set(range(50_257)) - set(USED))
INPUT, OUTPUT = "model.embed_tokens.weight", "lm_head.weight"


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return store_texts(tmp_path_factory.mktemp("untrained"), TEXTS, tokenizer=GPT2)


def reasons(folder, tensors):
    """Save the tensors as a model, and return its findings for data that uses only the even ids."""
    counts = rayprep.TokenCounts(1 - np.arange(2000) % 2, Tally(), lambda: auto(GPT2))
    save_file(tensors, folder / "model.safetensors")
    return {found.id: found.reason for found in rayprep.untrained(counts, model=folder)}


@pytest.mark.slow
def test_a_real_model_raises_no_alarm_on_ordinary_text(corpus):
    assert rayprep.untrained(corpus, model=MODEL) == []


@pytest.mark.slow
def test_of_the_zeroed_rows_of_a_real_model_exactly_the_used_are_found(corpus, tmp_path):
    with safe_open(hf_hub_download(MODEL, "model.safetensors"), "pt") as file:
        matrix = file.get_tensor("transformer.wte.weight").clone()
    matrix[USED[::97] + UNUSED[::97]] = 0
    save_file({"transformer.wte.weight": matrix}, tmp_path / "model.safetensors")
    assert [(t.id, t.token, t.count, t.reason) for t in rayprep.untrained(corpus, model=tmp_path)] == [
        (id_, auto(GPT2).convert_ids_to_tokens(id_), COUNTS[id_], "input embedding is zero")
        for id_ in USED[::97]
    ]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_each_kind_of_fault_is_found_in_either_matrix(tmp_path, dtype):
    small, nan, mean, copy, drifted, both, faint, alike = range(100, 116, 2)
    inputs, outputs, noise = random_matrix(0), random_matrix(1), random_matrix(2)
    inputs[small] *= 0.03
    inputs[nan, 5] = torch.nan
    outputs[mean] = outputs.mean(dim=0)
    inputs[copy] = inputs[1]
    outputs[drifted] = outputs[3] + noise[0] / 1000
    inputs[both] = outputs[both] = 0
    inputs[faint] *= 0.25  # This row and the next are unusual, as some trained rows are. Neither is listed.
    inputs[alike] = inputs[5] + noise[0] / 20
    assert reasons(tmp_path, {INPUT: inputs.to(dtype), OUTPUT: outputs.to(dtype)}) == {
        small: "input embedding is near zero",
        nan: "input embedding holds NaN or infinity",
        mean: "output embedding is near the mean of all rows",
        copy: "input embedding is a copy of that of id 1",
        drifted: "output embedding is a copy of that of id 3",
        both: "input embedding is zero; output embedding is zero",
    }


@pytest.mark.slow
def test_a_real_model_never_learned_its_control_characters(tmp_path):
    corpus = store_texts(tmp_path, ["A bell\a and a null\0, then a newline\n."], tokenizer=GPT2)
    found = rayprep.untrained(corpus, model=MODEL)
    assert [auto(GPT2).decode(token.id) for token in found] == ["\0", "\a"]


@pytest.mark.parametrize(
    ("seeds", "scatter", "is_dead"),
    sweep(
        [
            (range(1, 17, 2), 0, True),  # These are copies of each other.
            (range(1, 15, 2), 0, False),  # So few may be a trained row and its copies.
            (range(177, 188), 0.04, True),  # These are gpt2's bytes from 0xF5 on.
            (range(50_257, 50_265), 0.04, True),  # These only pad the matrix.
            (range(50_257, 50_265), 0.3, False),
            (range(1, 41, 2), 0.04, False),  # Tokens that text can produce may simply be alike.
        ],
        first=1,
    ),
)
@pytest.mark.slow
def test_rows_near_a_dead_cluster_are_found(tmp_path, seeds, scatter, is_dead):
    matrix, noise = random_matrix(rows=50_265), random_matrix(1) - 0.02
    centre, near, apart = noise[-1] + 0.02, 500, 502
    matrix[list(seeds)] = centre + scatter * noise[: len(seeds)]
    matrix[near], matrix[apart] = centre + 0.05 * noise[near], centre + 0.17 * noise[apart]
    found = reasons(tmp_path, {INPUT: matrix})
    expected = {near: "input embedding lies among rows that were never trained"} if is_dead else {}
    assert {id_: reason for id_, reason in found.items() if id_ not in seeds} == expected


def test_each_of_several_dead_clusters_is_found(tmp_path):
    matrix, noise = random_matrix(), random_matrix(1) - 0.02
    for first in 101, 301, 501:
        matrix[first + 2 : first + 20 : 2] = matrix[first].clone()
        matrix[first - 1] = matrix[first] + 0.04 * noise[first]
    assert list(reasons(tmp_path, {INPUT: matrix})) == [100, 300, 500]


def test_ids_past_the_end_are_found_and_spare_rows_are_not(tmp_path):
    assert reasons(tmp_path, {INPUT: random_matrix(rows=1998)}) == {
        1998: "input embedding is past the end of the 1,998 rows"
    }
    assert reasons(tmp_path, {INPUT: torch.cat([random_matrix(), torch.zeros(47, 48)])}) == {}


@pytest.mark.parametrize("value", [0.0, 0.1, torch.inf])
def test_a_matrix_of_equal_rows_is_all_untrained(tmp_path, value):
    assert list(reasons(tmp_path, {INPUT: torch.full((2000, 4), value)})) == list(range(0, 2000, 2))


def test_a_group_of_copies_may_be_huge(tmp_path, monkeypatch):
    monkeypatch.setattr("rayprep.commands.untrained.embeddings.MAX_NEIGHBOURS", 300)
    matrix = random_matrix()
    matrix[:900] = matrix[0].clone()
    assert list(reasons(tmp_path, {INPUT: matrix})) == list(range(0, 900, 2))


def test_a_token_added_as_transformers_adds_it_is_found_in_counts(tmp_path):
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    tokenizer = word_tokenizer()
    tokenizer.add_tokens(["<|user|>"])
    model = GPT2LMHeadModel(GPT2Config(vocab_size=5, n_layer=1, n_embd=32, n_head=1))
    model.resize_token_embeddings(len(tokenizer))
    model.save_pretrained(tmp_path / "model")
    corpus = store_texts(tmp_path, ["<|user|>one<|user|>"], tokenizer=tokenizer)
    counts = rayprep.count(tmp_path / "in", tokenizer=tokenizer, workers=0)
    for data in counts, corpus.path:
        (found,) = rayprep.untrained(data, model=tmp_path / "model")
        assert (found.id, found.token, found.count) == (5, "<|user|>", 2)
