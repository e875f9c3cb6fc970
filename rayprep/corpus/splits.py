"""The refusal to train on a corpus's test split beside its training split."""

from collections import defaultdict
from collections.abc import Iterable

from rayprep.corpus.manifest import FIRST_SHARDS, FirstShard
from rayprep.corpus.reader import Subfolder
from rayprep.corpus.stored import StoredCorpus
from rayprep.errors import RayprepError
from rayprep.options import SPLITS, FieldNames, ignored_names
from rayprep.sources.globs import braced, globs_for, quoted
from rayprep.sources.splits import is_held_out, mixes, named_splits, refusal


def require_unmixed(corpora: Iterable[StoredCorpus], ignore: FieldNames | None) -> None:
    if message := mixing(corpora, ignore):
        raise RayprepError(message)


def mixing(corpora: Iterable[StoredCorpus], ignore: FieldNames | None) -> str | None:
    """Say why these cannot be trained on together. The parts of one corpus are judged as one."""
    if SPLITS in ignored_names(ignore):
        return None
    parts = defaultdict(list)
    for corpus in corpora:
        parts[corpus.root.resolved()].append(corpus)
    return next(filter(None, map(_mixing, parts.values())), None)


def mixed_splits(shards: Iterable[FirstShard]) -> list[str]:
    """Return the splits that a blend's first shards are named after, if one source had both kinds."""
    by_source = defaultdict(list)
    for shard in shards:
        by_source[shard.corpus].append(shard.input or shard.shard)
    return [split for paths in by_source.values() for split in named_splits(paths).values()]


def splits_of(corpus: StoredCorpus) -> dict[str, str]:
    """Return the split of each shard that has one. The first release recorded none, so there names decide."""
    if recorded := {shard.name: shard.split for shard in corpus.shards if shard.split}:
        return recorded
    named = named_splits([shard.input or shard.name for shard in corpus.shards])
    return {it.name: named[path] for it in corpus.shards if (path := it.input or it.name) in named}


def _mixing(parts: list[StoredCorpus]) -> str | None:
    whole = parts[0].whole if isinstance(parts[0], Subfolder) else parts[0]
    shards = [shard for part in parts for shard in part.shards if shard.num_tokens]
    is_unmarked_blend = FIRST_SHARDS in whole.manifest.files and not any(it.split for it in whole.shards)
    if is_unmarked_blend and (blended := mixed_splits(whole.first_shards)):
        return refusal(str(whole.location), blended, "a blend of only the training split")
    known = splits_of(whole)
    splits = {shard.name: known[shard.name] for shard in shards if shard.name in known}
    if not mixes(splits.values()):
        return None
    wanted = {shard.name for shard in shards if not is_held_out(splits.get(shard.name, ""))}
    empty = {shard.name for shard in whole.shards if not shard.num_tokens}
    glob = braced(globs_for(wanted, whole.shard_numbers.keys() - wanted - empty))
    return refusal(str(whole.location), splits.values(), quoted([f"{whole.location}/{glob}"]))
