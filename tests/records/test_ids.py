"""Ready-made ids keep their masks and have no padding, whatever the input and whatever reads it."""

import pytest

import rayprep
from rayprep import RayprepError
from tests.records.ready_made import (
    IDS,
    INPUTS,
    PLAIN,
    READERS,
    as_parquet,
    as_ray_dataset,
    by_stream,
    by_tokenize,
    by_tokenize_dataset,
    one_among_20,
)
from tests.texts import write_jsonl
from tests.tiny import count, documents, tokenize

MASKED = PLAIN | {"assistant_masks": [0, 0, 1]}
PADDED = {"input_ids": [5, 6, 7, 0, 0], "assistant_masks": [0, 0, 1, 0, 0], "attention_mask": [1, 1, 1, 0, 0]}


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize("kind", INPUTS)
def test_masks_are_kept(tmp_path, kind, read):
    options = {"mask_field": "assistant_masks"} if kind == "function" else {}
    records = [{"input_ids": []}] * 3 + [MASKED] * 2
    assert read(INPUTS[kind](records, tmp_path), tmp_path, **options) == (6, 2)


@pytest.mark.parametrize("read", READERS)
@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("usual", [MASKED, PLAIN], ids=["masked", "plain"])
def test_padding_is_refused_wherever_it_is(tmp_path, kind, read, usual):
    padded = {key: PADDED[key] for key in (*usual, "attention_mask")}
    with pytest.raises(RayprepError, match=r"attention_mask shows padding"):
        read(INPUTS[kind](one_among_20(padded, usual, 1), tmp_path), tmp_path, on_error="skip")


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("place", [0, 1])
def test_records_with_and_without_masks_are_never_trained_on_together(tmp_path, kind, place):
    inputs = INPUTS[kind](one_among_20(MASKED, PLAIN, place), tmp_path)
    for read in by_tokenize, by_stream:
        with pytest.raises(RayprepError, match=r"(?i)either all records have (a mask|one), or none"):
            read(inputs, tmp_path, on_error="skip")
    counts = count(inputs, **IDS)
    (warning,) = counts.summary["warnings"]
    assert (counts.num_tokens, "loss mask" in warning) == (60, True)


@pytest.mark.parametrize("read", [*READERS, by_tokenize_dataset])
def test_a_ray_dataset_is_read_like_the_rest(shared_ray, tmp_path, read):
    assert read(as_ray_dataset([MASKED] * 2, tmp_path), tmp_path) == (6, 2)
    with pytest.raises(RayprepError, match="attention_mask shows padding"):
        read(as_ray_dataset([MASKED, PADDED], tmp_path), tmp_path)


def test_a_functions_masks_are_refused_with_the_way_to_keep_them(out):
    records = iter([MASKED])
    with pytest.raises(RayprepError, match=r'record 1: .* would be lost.*`mask_field="assistant_masks"`'):
        tokenize({"a": lambda: records}, out, **IDS)


@pytest.mark.parametrize("attention_mask", [[True, True, False], [1.0, 1.0, 0.0]])
def test_padding_is_seen_in_a_mask_of_any_type(tmp_path, attention_mask):
    with pytest.raises(RayprepError, match="shows padding"):
        count(as_parquet([PLAIN | {"attention_mask": attention_mask}], tmp_path))


def test_a_mask_may_have_another_name_and_hold_booleans(tmp_path, out):
    file = write_jsonl(tmp_path / "a.jsonl", [PLAIN | {"loss": [False, True, True]}])
    assert tokenize(file, out, mask_field="loss", **IDS).mask(0).tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (PADDED | {"input_ids": "five"}, '"input_ids" is not a list'),
        ({"input_ids": [1.5]}, '"input_ids" is not a list'),
        ({"assistant_masks": [1]}, 'no field "input_ids"'),
        (MASKED | {"assistant_masks": [1]}, "assistant_masks is not as long as input_ids"),
        (MASKED | {"assistant_masks": "001"}, '"assistant_masks" is not a list'),
    ],
)
@pytest.mark.parametrize("place", [0, 1])
def test_a_bad_record_with_a_mask_can_be_skipped(tmp_path, out, bad, cause, place):
    file = write_jsonl(tmp_path / "a.jsonl", one_among_20(bad, MASKED, place))
    with pytest.raises(RayprepError, match=f"line {place + 1}: .*{cause}"):
        tokenize(file, out, **IDS)
    corpus = tokenize(file, out, on_error="skip", **IDS)
    assert documents(corpus) == one_among_20([], [5, 6, 7], place)
    assert [corpus.mask(number).tolist() for number in range(20)] == one_among_20([], [0, 0, 1], place)
    assert (corpus.counts.num_skipped, corpus.counts.num_empty) == (1, 0)


def test_a_bad_first_record_does_not_make_the_others_need_masks(tmp_path, out):
    file = write_jsonl(tmp_path / "a.jsonl", [MASKED | {"input_ids": "five"}, PLAIN])
    assert documents(tokenize(file, out, on_error="skip", **IDS)) == [[], [5, 6, 7]]


def test_the_report_and_the_summary_see_no_spelled_tokens_in_ids(tmp_path, out):
    corpus = tokenize({"a": lambda: [[5, 6, 0], [7, 0]]}, out, **IDS)
    rayprep.report(corpus, tmp_path / "report.html")
    assert corpus.summary["special_tokens_in_text"] == {}
    assert "Texts spell these" not in (tmp_path / "report.html").read_text()
