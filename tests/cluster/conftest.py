from types import SimpleNamespace

import pytest

import rayprep
from tests.cluster.nodes import SHARDS, Gates
from tests.texts import contents, write_shards
from tests.tokenizers_used import GPT2, expected_ids


@pytest.fixture(scope="session")
def local(tmp_path_factory):
    """Write some text, and tokenize it without Ray. A cluster must give the same result."""
    folder = tmp_path_factory.mktemp("local")
    ids = expected_ids(GPT2, write_shards(folder / "text", len(SHARDS)))
    corpus = rayprep.tokenize(folder / "text", folder / "tokens", tokenizer=GPT2, workers=0, progress=False)
    assert [document.tolist() for document in corpus] == ids
    return SimpleNamespace(
        text=folder / "text", tokens=folder / "tokens", bytes=contents(folder / "tokens"), ids=ids
    )


@pytest.fixture(scope="module")
def gates(tmp_path_factory):
    return Gates(tmp_path_factory.mktemp("gates"))
