"""Each page's Python examples run, in order, on a small corpus. Blocks marked `py` are only sketches."""

import re
import shutil
from pathlib import Path

import pytest

import rayprep
from tests.texts import write_shards
from tests.tokenizers_used import GPT2

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def corpus_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    write_shards(folder / "shards", per_shard=200)
    rayprep.tokenize(folder / "shards", folder / "tokens", tokenizer=GPT2, workers=0)
    return folder


@pytest.fixture
def run_examples(corpus_folder, tmp_path, monkeypatch):
    def run(page):
        monkeypatch.chdir(shutil.copytree(corpus_folder, tmp_path / "work"))
        namespace = {"__name__": "__main__"}
        for example in examples(page):
            exec(compile(example, page.name, "exec"), namespace)

    return run


def uses_ray(page):
    return any(re.search(r"^import ray\b", example, re.MULTILINE) for example in examples(page))


@pytest.mark.ray  # An example may start a Ray of its own.
@pytest.mark.parametrize(
    "page", [it for it in PAGES if examples(it) and not uses_ray(it)], ids=lambda page: page.name
)
def test_the_examples_run(page, run_examples):
    run_examples(page)


@pytest.mark.parametrize("page", [it for it in PAGES if uses_ray(it)], ids=lambda page: page.name)
def test_the_examples_run_on_the_callers_ray(page, run_examples, shared_ray):
    run_examples(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}
