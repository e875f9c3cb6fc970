import re
from collections import Counter

import msgspec
import pytest

import rayprep
from rayprep.corpus.scanner import CorpusScanner
from rayprep.corpus.stored import StoredCorpus
from rayprep.documents import Tally
from tests.commands.inspect.browser import open_in_browser
from tests.corpora import write_corpus
from tests.storing import store, store_texts, word_tokenizer
from tests.tokenizers_used import GPT2, SMOLLM2, T5, auto, expected_ids


def page_of(corpus, folder):
    rayprep.report(corpus, folder / "report.html")
    return folder / "report.html"


@pytest.mark.server
def test_the_page_shows_what_is_in_the_corpus(tmp_path):
    texts = [" the" * 600, "a<|endoftext|>b", *(f"Item {n} of the list" for n in range(20))]
    records = [{"text": text} for text in texts]
    files = {"a": records[:2], "b": [{"text": ""}, "{bad", "{worse", *records[2:]]}
    corpus = store(tmp_path, files, tokenizer=GPT2, on_error="skip")
    counts = Counter(id_ for ids in expected_ids(GPT2, texts) for id_ in ids)

    seen = open_in_browser(page_of(corpus, tmp_path))
    rows, marks = seen["rows"], seen["marks"]
    assert rows["records"] == [
        ["Tokenized", "22", "88.0%"],
        ["Empty", "1", "4.0%"],
        ["Skipped as bad", "2", "8.0%"],
    ]
    assert rows["special"] == [["<|endoftext|>", "1"]]
    assert rows["commonest"][1] == ["␣the", "262", "620", f"{620 / counts.total():.1%}"]
    padding = f"{1 - counts.total() / 1024:.1%}"
    assert rows["packing"][1] == ["512", "2", padding, "1 (4.5%)", padding, "1 (4.5%)"]
    assert marks["lengths"] == [
        "1 document of 4 to 4 tokens",
        "20 documents of 6 to 6 tokens",
        "1 document of 513 to 608 tokens",
    ]
    assert marks["shards"] == ["a: 605 tokens", "b: 120 tokens"]
    assert len(marks["ranks"]) == 1
    assert f"{50_257 - len(counts):,} of 50,257 ids" in seen["text"]
    assert "Most skipped: b (2)" in seen["text"]
    assert not seen["clipped"]
    assert not seen["overflows"]


@pytest.mark.server
def test_names_and_tokens_stay_text_even_on_a_phone(tmp_path):
    markup, codes = "<img src=x onerror=alert(1)>", "\x1b[2J\x9b\u202e"
    tokenizer = word_tokenizer()
    tokenizer.add_tokens([markup, codes, '"><script>'], special_tokens=True)
    files = {f"{markup}{codes}{'x' * 150}": [{"text": markup + codes}, "{bad"]}
    corpus = store(tmp_path, files, tokenizer=tokenizer, name=f"<marquee>{codes}", on_error="skip")

    page = page_of(corpus, tmp_path)
    assert page.read_text().replace("\n", "").isprintable()
    seen = open_in_browser(page, width=380)
    assert not {"img", "script", "marquee"} & set(seen["tags"])
    assert [row[0] for row in seen["rows"]["special"]] == [markup, r"\x1b[2J\x9b\u202e"]
    assert rf"Most skipped: {markup}\x1b[2J" in seen["text"]
    assert not seen["overflows"]


@pytest.mark.server
def test_fine_tuning_data_shows_its_supervision_and_truncation(tmp_path):
    question = {"role": "user", "content": "Hi"}
    chats = [[question, {"role": "assistant", "content": " word" * 600}], [question]]
    ids = [auto(SMOLLM2).apply_chat_template(chat)["input_ids"] for chat in chats]
    lengths = list(map(len, ids))
    masks = [0] * (lengths[0] - 602) + [1] * 601 + [0], [0] * lengths[1]
    files = {"chats": [{"ids": own, "assistant_masks": mask} for own, mask in zip(ids, masks, strict=True)]}
    corpus = store(tmp_path, files, tokenizer=SMOLLM2, ids_field="ids")

    seen = open_in_browser(page_of(corpus, tmp_path))
    assert ["Tokenized, with no supervised token", "1", "50.0%"] in seen["rows"]["records"]
    lost = lengths[0] - 512
    assert seen["rows"]["packing"][1][2:] == [
        "1 (50.0%)",
        f"{lost} ({lost / sum(lengths):.1%})",
        f"{lost - 1} ({(lost - 1) / 601:.1%}), first in document 0",  # The last newline is not supervised.
        "1 (50.0%), first in document 1",
    ]
    assert f"Supervised\n{601 / sum(lengths):.1%}" in seen["text"]


@pytest.mark.parametrize("texts", [[], ["", None]])
def test_a_corpus_without_tokens_says_so(tmp_path, texts):
    assert "This corpus has no tokens" in page_of(store_texts(tmp_path, texts), tmp_path).read_text()


def test_one_token_is_enough_to_draw(tmp_path):
    page = page_of(store_texts(tmp_path, ["one"], no_eos=True), tmp_path).read_text()
    assert page.count("<svg") == 3
    assert not re.search(r'="[^"]*\b(nan|inf)\b', page)


def test_a_leading_space_shows_in_sentencepiece_tokens_too(tmp_path):
    assert (
        "<code>␣house</code>" in page_of(store_texts(tmp_path, ["house"], tokenizer=T5), tmp_path).read_text()
    )


@pytest.mark.slow
def test_the_page_stays_small_for_100_000_shards(tmp_path, monkeypatch):
    corpus = store_texts(tmp_path, ["one two", "three"])
    (shard,) = corpus.shards
    lengths = CorpusScanner(corpus._stored).lengths(shard)
    monkeypatch.setattr(CorpusScanner, "lengths", lambda *_: lengths)
    shards = [msgspec.structs.replace(shard, name=f"crawl/part-{n:06}") for n in range(100_000)]
    total = sum((shard.tally for shard in shards), Tally())
    manifest = msgspec.structs.replace(corpus._stored.manifest, shards=shards, total=total)
    page = page_of(rayprep.Corpus(StoredCorpus(corpus._stored.snapshot, manifest, None)), tmp_path)
    assert page.stat().st_size < 60_000
    assert "crawl/part-099999: 1,667 shards of 5 to 5 tokens" in page.read_text()


def test_it_reads_no_tokens_and_writes_one_self_contained_file(tmp_path):
    corpus = store_texts(tmp_path, ["one two"])
    (tmp_path / "corpus/texts.bin").unlink()
    page = page_of(corpus.path, tmp_path / "new")
    assert list(page.parent.iterdir()) == [page]
    assert not re.search(rf"<script|<link|src=|href=|url\(|@import|{tmp_path}", page.read_text())


def test_it_replaces_nothing_but_a_page(tmp_path):
    (tmp_path / "manifest.json").write_text("kept")
    with pytest.raises(rayprep.RayprepError, match="not a web page"):
        rayprep.report(write_corpus(tmp_path / "corpus", [[[1]]]), tmp_path / "manifest.json")
    assert (tmp_path / "manifest.json").read_text() == "kept"


def test_a_failure_leaves_the_old_page(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError("the disk broke")

    corpus = store_texts(tmp_path, ["one two"])
    with pytest.raises(rayprep.RayprepError, match="is a folder"):
        rayprep.report(corpus, tmp_path)
    page = page_of(corpus, tmp_path / "new")
    page.write_text("old")
    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(rayprep.RayprepError, match="the disk broke"):
        rayprep.report(corpus, page)
    assert [path.read_text() for path in page.parent.iterdir()] == ["old"]
