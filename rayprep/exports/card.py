"""The card that tells `datasets` which files make each split, so that it does not guess from their names."""

import glob
import re
from collections import defaultdict

import yaml  # type: ignore[import-untyped]

from rayprep.corpus.splits import splits_of
from rayprep.corpus.stored import StoredCorpus
from rayprep.sources.splits import TRAIN, mixes

CARD = ".huggingface.yaml"  # Readers of a folder of Parquet files skip a hidden file, but not a README.md.
HUB_NAME = re.compile(r"data/(\w+)-\d{5}-of-\d{5}")  # This spells a split out, as in train_sft.


def card(corpus: StoredCorpus, suffix: str, revision: str, *, ignores_splits: bool) -> bytes:
    """`datasets` caches what it loads by the card alone, so `revision` must change when any file does."""
    splits, files = {} if ignores_splits else _splits(corpus), defaultdict(list)
    for shard in corpus.shards:
        if shard.num_documents:
            files[splits.get(shard.name, TRAIN)].append(glob.escape(shard.name + suffix))
    data_files = [{"split": split, "path": paths} for split, paths in files.items()]
    config = {"config_name": "default", "description": f"Revision {revision}", "data_files": data_files}
    text: str = yaml.safe_dump({"configs": [config]})
    return text.encode()


def _splits(corpus: StoredCorpus) -> dict[str, str]:
    """Return the split of each shard that has one, if some are held out and others are not."""
    splits = splits_of(corpus)
    if not mixes(splits.values()):
        return {}
    return {
        name: spelled[1] if (spelled := HUB_NAME.match(name)) else re.sub(r"\W", "_", split)
        for name, split in splits.items()
    }
