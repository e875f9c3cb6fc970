import pytest

from tests.storage.running import tokenize
from tests.texts import write_shards


@pytest.fixture(scope="session")
def local(tmp_path_factory):
    """A folder with four shards of `text` and their `tokens`, and the texts."""
    folder = tmp_path_factory.mktemp("local")
    texts = write_shards(folder / "text", num_shards=4)
    tokenize(folder / "text", folder / "tokens")
    return folder, texts
