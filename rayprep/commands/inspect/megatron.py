"""Megatron reads a corpus as it is, within limits. These rules say whether a corpus is inside them."""

from rayprep.corpus.folder import StagedFirst
from rayprep.corpus.index import MAX_FILES
from rayprep.corpus.stored import StoredCorpus
from rayprep.terminal import plural, some

# Megatron splits each file by documents, and every split of every blended file must hold a sequence.
# These fit a split as fine as 969,30,1 with sequences of 4,096 tokens.
MIN_DOCUMENTS = 1_000
MIN_TOKENS = MIN_DOCUMENTS * 4_097


def data_path(corpus: StoredCorpus) -> tuple[list[str], str | None]:
    """Return the prefixes for `--data-path`, or none and the reason why Megatron cannot use the shards."""
    shards = [shard for shard in corpus.shards if shard.num_tokens]
    small = [s.name for s in shards if s.num_documents < MIN_DOCUMENTS or s.num_tokens < MIN_TOKENS]
    remedy = "merge them with rayprep export --to megatron"
    if corpus.manifest.has_masks:
        return [], (
            "this is fine-tuning data, and Megatron reads no loss masks, so it would train on the prompts "
            "too; use rayprep export --to parquet"
        )
    if isinstance(corpus.root, StagedFirst):
        return [], "its files are not all in place; run the command that wrote it again"
    if not shards:
        return [], "the corpus has no tokens, and Megatron cannot open an empty file"
    if len(shards) > MAX_FILES:
        return [], f"Megatron blends at most {MAX_FILES:,} files, and there are {len(shards):,}; {remedy}"
    if small and len(shards) > 1:
        return [], (
            "Megatron needs a sequence for each split from every file that it blends, and "
            f"{plural(len(small), 'shard')} may be too short for that ({some(small, 3)}); {remedy}"
        )
    return [str(corpus.root / shard.name) for shard in shards], None


def blend_weights(corpus: StoredCorpus) -> list[int]:
    """Return the weight of each prefix of `data_path`: its tokens, which Megatron turns into a share."""
    prefixes, _ = data_path(corpus)
    return [shard.num_tokens for shard in corpus.shards if shard.num_tokens] if prefixes else []
