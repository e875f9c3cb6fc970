import pytest

import rayprep
from rayprep.cli import summaries
from rayprep.commands.inspect.summaries import corpus_summary
from tests.texts import call_command, write_jsonl
from tests.tiny import tokenize
from tests.tokenizers_used import GPT2


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/data/tokens", "--data-path /data/tokens/a"),
        ("s3://bucket/tokens", "--data-path s3://bucket/tokens/a"),
        ("gs://bucket/tokens", "it cannot open gs:// paths; copy or mount the corpus"),
    ],
)
def test_info_gives_megatron_only_paths_that_it_can_open(path, expected, tmp_path):
    source = write_jsonl(tmp_path / "a.jsonl", ["text"])
    summary = corpus_summary(rayprep.tokenize(source, tmp_path / "tokens", tokenizer=GPT2, workers=0))
    lines = summaries.of_corpus(summary | {"path": path, "megatron_data_path": [f"{path}/a"]})
    [line] = [line for line in lines if "Megatron" in line]
    assert expected in line


def test_a_count_by_a_field_and_a_corpus_by_folder(tmp_path):
    write_jsonl(tmp_path / "in/web/a.jsonl", [{"text": "Hello", "lang": "en"}, {"text": "Ja", "lang": "de"}])
    write_jsonl(tmp_path / "in/top.jsonl", [{"text": "Hello there", "lang": "en"}])
    counted = call_command("count", tmp_path / "in", "--tokenizer", GPT2, "--by", "lang").stdout
    assert "lang = 'en': 5 tokens (71.4%) from 2 documents" in counted

    tokenize(tmp_path / "in", tmp_path / "out", tokenizer=GPT2, where="lang == 'en'")
    lines = [" ".join(line.split()) for line in call_command("info", tmp_path / "out").stdout.splitlines()]
    assert "dropped 1 record: did not match the filter" in lines
    assert "folder web: 2 tokens (40.0%) from 2 documents; 1 dropped" in lines
    assert "folder .: 3 tokens (60.0%) from 1 document" in lines
