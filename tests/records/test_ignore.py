import json

import pytest

from rayprep import RayprepError
from tests.tiny import tokenize
from tests.tokenizers_used import SMOLLM2

CHAT = {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}], "id": 1}


def run(tmp_path, name, **options):
    (tmp_path / "in.jsonl").write_text(json.dumps(CHAT | {"text": "Hi"}))
    corpus = tokenize(tmp_path / "in.jsonl", tmp_path / name, **options)
    return json.loads((tmp_path / name / "manifest.json").read_text())["settings"], corpus


def test_what_is_ignored_is_a_setting_unless_it_is_only_the_splits(tmp_path):
    chat = {"tokenizer": SMOLLM2, "messages_field": "messages"}
    settings, _ = run(tmp_path, "a", ignore="tools,splits,reasoning", **chat)
    assert settings["ignore"] == ["reasoning", "tools"]
    assert "ignore" not in run(tmp_path, "b", ignore="splits", **chat)[0]


@pytest.mark.parametrize("name", ["reasonning", "reasoning"])
def test_a_name_that_means_nothing_for_the_input_is_refused(tmp_path, name):
    with pytest.raises(RayprepError, match=f'no field "{name}"(.|\n)*`ignore` names this field'):
        run(tmp_path, "out", ignore=name)


def test_the_main_field_cannot_be_ignored(tmp_path):
    with pytest.raises(RayprepError, match="`ignore` and `messages_field` name the same field"):
        run(tmp_path, "out", messages_field="messages", ignore="messages")
