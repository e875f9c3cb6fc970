"""The facts of `--json`, told to a person."""

import shlex
from collections.abc import Iterator
from typing import Any

from rayprep.options import as_flags
from rayprep.terminal import plural, quantity, some

Facts = dict[str, Any]

LISTED = 10


def totals(facts: Facts) -> str:
    documents, tokens = plural(facts["num_documents"], "document"), plural(facts["num_tokens"], "token")
    return f"{tokens} from {documents} in {plural(facts['num_shards'], 'shard')}"


def of_run(facts: Facts) -> Iterator[str]:
    yield f"{'Wrote' if 'output' in facts else 'Counted'} {totals(facts)}, in {facts['seconds']:.1f} s"
    if "output" in facts:
        yield _row("output", facts["output"])
    if facts.get("num_shards_reused"):
        yield _row("resumed", f"{plural(facts['num_shards_reused'], 'shard')} already done")
    yield from _of_tokens(facts)
    for record in facts["skipped"][:LISTED]:
        yield _row("", f"{record['input']}:{record['line']}: {record['cause']}")
    if facts["num_skipped"] and "output" in facts:
        yield _row("", "all are listed in the .skipped.jsonl files beside the shards")
    if facts["inputs_without_tokens"]:
        yield _row("no tokens in", some(facts["inputs_without_tokens"], 3))
    if facts["ids_field"]:
        yield _row("engine", f'none: the ids in "{facts["ids_field"]}" were taken as they are')
    elif facts["engine"]:
        yield _row("engine", _engine(facts))
    if facts["passed_over"]:
        yield _row("passed over", some(facts["passed_over"]))


def of_corpus(facts: Facts) -> Iterator[str]:
    yield f"{facts['path']}: {totals(facts)}"
    yield from _of_tokens(facts)
    yield _row("stored as", f"{facts['dtype']}, format version {facts['format_version']}")
    data_path = f"--data-path {shlex.join(facts['megatron_data_path'])}"
    yield _row("Megatron", facts["megatron_obstacle"] or data_path)


def of_document(facts: Facts) -> Iterator[str]:
    yield f"Document {facts['index']}, in {facts['shard']}: {plural(len(facts['ids']), 'token')}"
    if "spans" in facts:
        yield f"The loss applies to {sum(facts['mask']):,} of them, shown between ⟦ and ⟧.\n"
        yield "".join(f"⟦{span['text']}⟧" if span["supervised"] else span["text"] for span in facts["spans"])
    else:
        yield "\n" + facts["text"]
    yield f"\n{facts['ids']}"


def of_untrained(tokens: list[Facts], model: str) -> Iterator[str]:
    if not tokens:
        yield f"Every id in the corpus looks trained in {model}."
        return
    yield f"The corpus uses {plural(len(tokens), 'id')} that {model} seems never to have trained:"
    yield f"{'id':>8} {'count':>14}  token and reason"
    for token in tokens:
        yield f"{token['id']:>8} {token['count']:>14,}  {token['token']!r}: {token['reason']}"


def of_packing(facts: Facts) -> Iterator[str]:
    rows = f"{plural(facts['num_rows'], 'row')} of {plural(facts['seq_len'], 'token')}"
    yield f"Wrote {rows} in {plural(facts['num_shards'], 'file')} to {facts['output']}"
    for fate in "kept", "padding", "truncated", "dropped":
        documents = facts.get(f"{fate}_documents")
        source = f", from {plural(documents, 'document')}" if documents else ""
        yield _row(fate, plural(facts[f"{fate}_tokens"], "token") + source)


def _of_tokens(facts: Facts) -> Iterator[str]:
    ending = f"documents end with {facts['eos_token']}" if facts["eos_token"] else "no EOS is added"
    yield _row("tokenizer", f"{facts['tokenizer']}; {ending}")
    yield _row("vocabulary", f"{facts['num_ids_used']:,} of {facts['vocab_size']:,} ids occur")
    if facts["num_bytes"] and facts["num_tokens"]:
        ratio = facts["num_bytes"] / facts["num_tokens"]
        yield _row("text", f"{quantity(facts['num_bytes'], 'B')}, {ratio:.2f} bytes per token")
    if facts["kind"] != "text":
        without = f"{plural(facts['num_unsupervised'], 'document')} with none"
        yield _row("supervised", f"{plural(facts['num_supervised_tokens'], 'token')}; {without}")
    if spelled := facts["special_tokens_in_text"]:
        found = some([f"{token} {plural(count, 'time')}" for token, count in spelled.items()], 3)
        yield _row("special", f"the text spells {found}; --split-special-tokens keeps it as text")
    if facts["num_empty"]:
        yield _row("empty", plural(facts["num_empty"], "document"))
    if facts["num_skipped"]:
        yield _row("skipped", plural(facts["num_skipped"], "bad record"))


def _engine(facts: Facts) -> str:
    notes = [
        facts["engine"] + (f", because {as_flags(facts['engine_reason'])}" if facts["engine_reason"] else "")
    ]
    if facts["num_audited"]:
        notes.append(f"{plural(facts['num_audited'], 'document')} checked against the reference")
    if facts["num_fallbacks"]:
        notes.append(f"{facts['num_fallbacks']:,} left to it")
    return "; ".join(notes)


def _row(label: str, text: str) -> str:
    return f"  {label:<12} {text}".replace("\n", "\\n")
