"""A path that never has a value fails the run, and one that is merely rare does not."""

import json
import re

import pytest

from rayprep import RayprepError
from rayprep.work import sampler
from tests.records.filtering import NESTED, as_jsonl, as_parquet, kept_positions
from tests.sizes import cut_up
from tests.texts import write_jsonl
from tests.tiny import count, tokenize

TAGGED = [
    {"text": "a", "tags": []},
    {"text": "b", "tags": [{"name": "x", "note": None}]},
    {"text": "c", "tags": [{"name": "y", "note": None}]},
]


@pytest.mark.parametrize("write", NESTED)
def test_a_misspelled_path_fails_and_its_correction_runs_in_the_same_folder(write, tmp_path, out):
    inputs = write(TAGGED, tmp_path)
    for run in lambda **options: tokenize(inputs, out, **options), lambda **options: count(inputs, **options):
        with pytest.raises(RayprepError, match=r'`where` names "tags\[0\].nmae"'):
            run(where="tags[0].nmae == 'x'")
    assert not (out / "manifest.json").exists()
    assert kept_positions(tokenize(inputs, out, where="tags[0].name == 'x'")) == [1]


@pytest.mark.parametrize(
    ("option", "source", "path"),
    [
        ("where", "tags[-1]['NAME'].lower() == 'x'", "tags[-1].nmae"),
        ("where", "(tags|first).NAME is none", "tags[*].nmae"),
        ("where", "'x' in tags|map(attribute='NAME')", "tags[*].nmae"),
        ("where", "tags|selectattr('NAME', 'eq', 'x')", "tags[*].nmae"),
        ("where", "text == 'a' or tags[1:][0].NAME|default('') == 'x'", "tags[*].nmae"),
        ("text_template", "{% for tag in tags|reverse %}{{ tag.NAME }}{% endfor %}", "tags[*].nmae"),
        ("text_template", "{% set tag = tags[0] %}{% if tag.NAME %}a{% endif %}", "tags[*].nmae"),
        ("text_template", "{{ tags|join(', ', attribute='NAME') }}", "tags[*].nmae"),
    ],
)
def test_a_name_is_followed_through_filters_and_loops(option, source, path, tmp_path):
    inputs = as_jsonl(TAGGED, tmp_path)
    with pytest.raises(RayprepError, match=re.escape(f'`{option}` names "{path}"') + ".*found: name, note"):
        count(inputs, **{option: source.replace("NAME", "nmae")})
    assert count(inputs, **{option: source.replace("NAME", "name")}).num_documents == 3


@pytest.mark.parametrize("write", [as_jsonl, as_parquet])
@pytest.mark.parametrize(
    "options",
    [
        {"where": "tags[0].note is none and tags[5] is none and tags[5].get('other') is none"},
        {"where": "record.get('absent')[0].name is none"},
        {"text_template": "{% for t in tags %}{% for k, t in t|items %}{{ t.x }}{% endfor %}{% endfor %}"},
        {"text_template": "{% set tags = [{'a': tags}] %}{{ tags[0].a }}"},
    ],
)
def test_what_may_be_absent_or_is_null_is_let_through(write, options, tmp_path):
    assert count(write(TAGGED, tmp_path), **options).num_documents == 3


def test_a_rare_path_is_found_anywhere_in_a_small_input(tmp_path, out):
    for number in range(70):
        write_jsonl(tmp_path / "in" / f"{number:02}.jsonl", TAGGED[:2] if number == 69 else TAGGED[:1])
    assert kept_positions(tokenize(tmp_path / "in", out, where="tags[0].name == 'x'")) == [70]
    assert "unseen" not in (out / "manifest.json").read_text()
    assert count(tmp_path / "in", where="tags[0].name == 'x'", limit=1).num_dropped == 70


def test_the_last_check_holds_across_parts_and_resumes(tmp_path, out, monkeypatch):
    """The sample sees only null objects, and so cannot judge the name."""
    monkeypatch.setattr(sampler, "SEARCHED_WHOLE_BYTES", 0)
    monkeypatch.setattr(sampler, "SEARCHED_CHUNKS", 0)
    monkeypatch.setattr(sampler, "PREVIEW_BYTES", 1)
    cut_up(monkeypatch, part_bytes=300)
    records = [{"text": "a", "meta": None}] * 30 + [{"text": "b", "meta": {"lang": "en"}}]
    inputs = [write_jsonl(tmp_path / "a.jsonl", records), write_jsonl(tmp_path / "b.jsonl", records[:30])]
    with pytest.raises(RayprepError, match=r'"meta\.lnag", and no record has a value there'):
        tokenize(inputs, out, where="meta.lnag == 'en'")
    for reused in 0, 2:
        corpus = tokenize(inputs, out, where="meta.lang == 'en'")
        assert (kept_positions(corpus), corpus.summary["num_shards_reused"]) == ([30], reused)
    with pytest.raises(RayprepError, match="no record has a value there"):
        tokenize(inputs[1:], out, where="meta.lang == 'en'", prune=True)


def test_a_column_that_a_transform_always_sets_to_null_is_kept(out):
    corpus = tokenize(
        {"a": lambda: TAGGED}, out, transform=lambda record: record | {"flag": None}, keep="flag"
    )
    assert len(corpus) == 3


@pytest.mark.parametrize(
    "options", [{"where": "text != 'z'"}, {"text_template": "{{ text }}"}, {"format": "tsv"}]
)
def test_shards_that_older_rules_let_through_are_done_again(tmp_path, out, monkeypatch, options):
    (tmp_path / "a.jsonl").write_text("text\na\n" if "format" in options else json.dumps(TAGGED[0]))
    with monkeypatch.context() as patch:
        patch.setattr("rayprep.work.publishing.RULES_VERSION", 3)
        tokenize(tmp_path / "a.jsonl", out, **options)
    assert [tokenize(tmp_path / "a.jsonl", out, **options).summary["num_shards_reused"] for _ in "ab"] == [
        0,
        1,
    ]
