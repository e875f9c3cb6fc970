import pytest
from safetensors.torch import save_file
from transformers import ByT5Tokenizer

import rayprep
from rayprep import RayprepError, RayprepWarning
from tests.storing import counts_of, numbered_words, random_matrix, store_texts, word_tokenizer
from tests.tokenizers_used import MODEL, SMOLLM2


def tokenizer(*added, size=300, **renamed):
    """Make a tokenizer of numbered words. `w7="x"` spells id 7 as "x"."""
    made = word_tokenizer({renamed.get(word, word): id_ for word, id_ in numbered_words(size).items()})
    made.add_tokens(list(added), special_tokens=True)
    return made


@pytest.fixture
def model(tmp_path):
    """Ids 300 and 301 are added tokens, and two more rows pad the matrix."""
    tokenizer("<a>", "<b>").save_pretrained(tmp_path)
    save_file({"wte.weight": random_matrix(rows=304)}, tmp_path / "model.safetensors")
    return tmp_path


@pytest.mark.slow
def test_a_real_model_with_another_vocabulary_is_refused(tmp_path):
    corpus = store_texts(tmp_path, ["Hello, world."], tokenizer=SMOLLM2)
    with pytest.raises(RayprepError, match="has another vocabulary than the data"):
        rayprep.untrained(corpus, model=MODEL, fix=tmp_path / "fixed")
    assert not (tmp_path / "fixed").exists()


@pytest.mark.parametrize(
    ("ours", "used", "example"),
    [
        (tokenizer(w7="x"), 7, "id 7 is 'x' in the data and 'w7' in the model"),
        (tokenizer("<b>", "<a>"), 301, "id 301 is '<a>' in the data and '<b>' in the model"),
        (tokenizer("<c>", "<d>", "<a>"), 302, "id 302 is '<a>' in the data and missing in the model"),
        (tokenizer(**{f"w{id_}": f"x{id_}" for id_ in range(200, 300)}), 7, "differ in 100 ids"),
    ],
)
def test_an_id_that_means_another_token_is_refused(model, ours, used, example):
    for name in model, model / "model.safetensors":
        with pytest.raises(RayprepError, match=example):
            rayprep.untrained(counts_of([used], ours), model=name)


@pytest.mark.parametrize("ours", [tokenizer(), tokenizer(w7="x"), tokenizer("<c>"), tokenizer("<b>", "<a>")])
@pytest.mark.filterwarnings("error::rayprep.RayprepWarning")
def test_a_few_differences_in_unused_ids_do_not_matter(model, ours):
    assert rayprep.untrained(counts_of([1, 299], ours), model=model) == []


def test_a_renamed_added_token_is_allowed_with_a_warning(model):
    with pytest.warns(RayprepWarning, match="id 300 is '<user>' in the data and '<a>' in the model"):
        assert rayprep.untrained(counts_of([300, 301], tokenizer("<user>", "<b>")), model=model) == []


def test_tokens_that_only_the_data_has_are_listed(model):
    counts = counts_of([301, 302, 304], tokenizer("<a>", "<b>", "<c>", "<d>", "<e>"))
    assert [(found.token, found.reason) for found in rayprep.untrained(counts, model=model)] == [
        ("<c>", "input embedding belongs to no token of the model's own tokenizer"),
        ("<e>", "input embedding is past the end of the 304 rows"),
    ]


def test_a_tokenizer_that_does_not_load_gives_a_warning(model):
    (model / "tokenizer.json").write_text("{")
    with pytest.warns(RayprepWarning, match="vocabulary was not compared"):
        assert rayprep.untrained(counts_of([7], tokenizer(w7="x")), model=model) == []


def test_control_codes_in_the_models_name_stay_text_in_a_warning(model, tmp_path_factory):
    renamed = model.rename(tmp_path_factory.mktemp("models") / "\x1b]0;title\a")
    (renamed / "tokenizer.json").write_text("{")
    with pytest.warns(RayprepWarning, match=r"\\x1b]0;title\\x07"):
        rayprep.untrained(counts_of([7], tokenizer()), model=renamed)


class OwnCode(ByT5Tokenizer):
    """A corpus stores this tokenizer's files, but transformers cannot load them without the class."""


def test_a_corpus_whose_tokenizer_has_code_of_its_own_is_still_checked(tmp_path):
    own, matrix = OwnCode(), random_matrix(rows=384)
    corpus, a = store_texts(tmp_path, ["abc"], tokenizer=own), own.convert_tokens_to_ids("a")
    matrix[a] = 0
    save_file({"wte.weight": matrix}, tmp_path / "model.safetensors")
    with pytest.warns(RayprepWarning, match="the data's tokenizer does not load"):
        (found,) = rayprep.untrained(corpus, model=tmp_path)
    assert (found.id, found.reason) == (a, "input embedding is zero")
