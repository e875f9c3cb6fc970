"""Items whose texts are each too short to match, such as a brief question and its choices.

A *piece* is such a text. A page quotes the item if it has enough of its pieces close together, in any
order and whatever labels come between them.
"""

import numpy as np

from rayprep.curation.characters import WORD_WEIGHT
from rayprep.curation.hashes import Hashes, random_hashes
from rayprep.curation.items import MOST_ITEMS, ItemWords, Role, num_sharing
from rayprep.curation.lookup import HashFilter, HashSet, Phrases, Text
from rayprep.curation.pairs import PAIR, Records, records_of
from rayprep.curation.rolling import RunHasher, whole_hashes
from rayprep.documents import Ids, batches_of, offsets_of, positions_of

GAP_WEIGHT = 6 * WORD_WEIGHT
"""So much text may come between two pieces, as in "Choose one of the following: A."."""
ANCHOR_WORDS = 2
"""A search starts from a piece of at least this many words, which has a letter and is no template."""
REACH_WORDS = 128
BATCH_ANCHORS = 1 << 14


class Pieces:
    def __init__(self, words: ItemWords) -> None:
        self._run_weight, self._whole_weight = words.run_weight, words.whole_weight
        offsets, fields = offsets_of(words.parts.lengths), np.arange(len(words.items)).repeat(words.num_parts)
        weights, letters = words.weights, np.diff(offsets_of(words.parts.has_letter)[offsets])
        is_listed, items = words.num_parts[fields] > 1, words.items[fields]
        # A lone letter in a list is a label, which a page may replace.
        is_label = (
            is_listed
            & (np.diff(offsets_of(words.parts.sizes)[offsets]) == 1)
            & (letters == 1)
            & (weights == WORD_WEIGHT)
        )
        is_text = (weights > 0) & ~is_label
        stands_alone = ~is_listed & (words.roles < Role.CHOICE)
        is_piece = is_text & (weights < np.where(stands_alone, words.whole_weight, words.run_weight))
        chosen = np.flatnonzero(
            is_piece & (np.bincount(items, weights * is_piece)[items] >= words.whole_weight)
        )

        self._words, self._items = words.between(offsets[chosen], offsets[chosen + 1]), items[chosen]
        self._offsets, self._weights, self._fields = self._words.offsets, weights[chosen], fields[chosen]
        self._parts, self._roles = chosen, words.roles[chosen]
        self._field_sizes = np.bincount(fields, is_text).astype(np.int32)
        self._salts = random_hashes(words.items.max(initial=0) + 1, seed=4)
        edges = self._words.ids[self._offsets[:-1]], self._words.ids[self._offsets[1:] - 1]
        self._first_words, self._last_words = (
            HashSet(it.view(np.uint64) + self._salts[self._items]) for it in edges
        )

        self._hashes = whole_hashes(self._words)
        keys = self._hashes + words.names[self._fields].astype(np.uint64)
        is_own = (letters[chosen] > 0) & (num_sharing(keys, self._items.take) <= MOST_ITEMS)
        anchors = np.flatnonzero(is_own & (self._weights >= ANCHOR_WORDS * WORD_WEIGHT))
        self.items = self._items[anchors]
        """The items that can be found."""
        self._anchors = Phrases(self._words.take(anchors), anchors, ANCHOR_WORDS)
        self._heads = HashFilter(self._anchors.heads)

    def find(self, text: Text) -> Records:
        """Return each document with a part of each item that it quotes."""
        if not len(self.items):
            return np.zeros(0, PAIR)
        starts, ends, anchors = self._anchors.find(text, self._heads.likely(text.hashes, ANCHOR_WORDS))
        items, documents = self._items[anchors], text.documents_at(starts)
        # One quote of an item is enough, but each line of a file may be boilerplate or not.
        keys = np.where(self._roles[anchors] == Role.LINE, ~anchors, items)
        found: dict[tuple[int, int], tuple[int, int]] = {}
        for batch in batches_of(np.ones(len(starts), np.int64), BATCH_ANCHORS):
            likely = batch.start + self._with_neighbour(text, starts[batch], ends[batch], items[batch])
            columns = (it[likely].tolist() for it in (documents, keys, starts, items, anchors))
            for document, key, start, item, anchor in zip(*columns, strict=True):
                if (document, key) not in found and self._is_quoted(text, document, start, item):
                    found[document, key] = document, self._parts[anchor]
        return records_of(PAIR, *np.array(list(found.values()), np.int64).reshape(-1, 2).T)

    def _with_neighbour(self, text: Text, starts: Ids, ends: Ids, items: Ids) -> Ids:
        """Return the anchors that may have a piece of their item nearby. Only those few need Python."""
        before = np.maximum(text.starts_before(starts, GAP_WEIGHT + 1), 0)
        after = np.minimum(text.ends_after(ends, GAP_WEIGHT + 1), len(text.hashes))
        found = []
        for edges, firsts, counts in (
            (self._last_words, before, starts - before),
            (self._first_words, ends, after - ends),
        ):
            nearby = text.hashes[positions_of(firsts, counts)] + self._salts[items].repeat(counts)
            found.append(np.arange(len(items)).repeat(counts)[edges.find(nearby)[0]])
        return np.union1d(*found)

    def _is_quoted(self, text: Text, document: int, anchor: int, item: int) -> bool:
        """The pieces must hold a run's worth of text. Less will do with a question and a whole field."""
        first = max(anchor - REACH_WORDS, text.offsets[document])
        words = text.hashes[first : min(anchor + REACH_WORDS, text.offsets[document + 1])]
        weight_before = text.weight_before[first : first + len(words) + 1]
        starts, pieces = self._occurrences(words, item)
        ends = starts + self._words.lengths[pieces]
        is_apart = weight_before[starts[1:]] - np.maximum.accumulate(weight_before[ends])[:-1] > GAP_WEIGHT
        groups = offsets_of(is_apart)
        is_near = groups == groups[starts.searchsorted(anchor - first)]
        starts, ends, pieces = starts[is_near], ends[is_near], np.unique(pieces[is_near])

        # Neither a word that two pieces share nor a text that comes twice counts twice.
        places, roles = np.unique(positions_of(starts, ends - starts)), self._roles[pieces]
        if (roles >= Role.CHOICE).all():  # Stock choices are long only because they repeat their words.
            places = places[np.unique(words[places], return_index=True)[1]]
        _, unlike = np.unique(self._hashes[pieces], return_index=True)
        weight = min(np.diff(weight_before)[places].sum(), self._weights[pieces[unlike]].sum())
        fields, counts = np.unique(self._fields[pieces[roles != Role.STOCK]], return_counts=True)
        is_whole = (counts == self._field_sizes[fields]).any() and (roles != Role.CHOICE).any()
        return bool(weight >= (self._whole_weight if is_whole else self._run_weight))

    def _occurrences(self, words: Hashes, item: int) -> tuple[Ids, Ids]:
        """Return the start and the number of each piece of the item among these words, in order."""
        pieces = np.arange(*self._items.searchsorted([item, item + 1]))
        starts, chosen = np.nonzero(words[:, None] == self._words.ids[self._offsets[pieces]])
        pieces = pieces[chosen]
        ends = np.minimum(starts + self._words.lengths[pieces], len(words))
        is_there = RunHasher(words).between(starts, ends) == self._hashes[pieces]
        return starts[is_there], pieces[is_there]
