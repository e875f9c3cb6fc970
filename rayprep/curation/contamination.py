"""An index of benchmark items, and the search for them in documents.

A document *quotes* an item if it has a whole field (`_cores`) or enough short texts (`pieces.py`). Otherwise
it may still have *fragments* of it, which count unless they turn out to be boilerplate. The fragments are the
runs of words (`runs.py`), and are numbered first, and then the lines of text files.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from rayprep.curation.items import MOST_ITEMS, Item, ItemWords, Role, num_sharing
from rayprep.curation.lookup import HashSet, Phrases, Text
from rayprep.curation.markup import Bytes, Offsets, unescaped, without_layout
from rayprep.curation.pairs import PAIR, Records, distinct, records_of
from rayprep.curation.pieces import Pieces
from rayprep.curation.rolling import whole_hashes
from rayprep.curation.runs import ItemRuns
from rayprep.curation.words import words_in
from rayprep.documents import Documents, Ids, offsets_of


def most_documents(num_documents: int) -> int:
    """Return in how many documents a fragment may occur before it counts as boilerplate."""
    return min(max(num_documents // 5, 10), 1000)


class BenchmarkIndex:
    def __init__(self, items: list[Item], run_words: int, respell: Callable[[str], str]) -> None:
        words = ItemWords(items, respell, run_words)
        self._run_weight, self._head_words = words.run_weight, words.whole_words
        self._all_runs = ItemRuns(words)
        is_searched = self._all_runs.is_searched
        with ThreadPoolExecutor(1) as pool:
            runs = pool.submit(HashSet, self._all_runs.hashes[is_searched])
            self._pieces, (cores, fields) = Pieces(words), _cores(words, self._all_runs)
            self._cores, self._runs = (
                Phrases(cores, len(words.roles) + fields, self._head_words),
                runs.result(),
            )
        self._heads = self._all_runs.heads
        self._heads.add(self._cores.heads)
        # A text that is found whole is a part or a field, and they are numbered in that order.
        is_line = words.roles == Role.LINE
        self._is_line = np.append(is_line, is_line[words.first_parts] & (words.num_parts == 1))
        self._items = np.append(words.items.repeat(words.num_parts), words.items)
        self.num_fragments = len(self._runs) + len(self._items)

        self.is_searched = np.zeros(len(items), bool)
        self.is_searched[self._all_runs.items_at(np.flatnonzero(is_searched))] = True
        self.is_searched[words.items[fields]] = self.is_searched[self._pieces.items] = True

    def items_with(self, fragments: Ids, common: Ids) -> Documents:
        """Return the items that each of these sorted fragments stands for, given the boilerplate."""
        count, hashes = len(self._runs), self._runs.hashes
        of_runs = self._all_runs.items_with(
            hashes[fragments[fragments < count]], hashes[common[common < count]]
        )
        of_lines = self._items[fragments[fragments >= count] - count]
        return Documents(np.append(of_runs.ids, of_lines), np.append(of_runs.lengths, np.ones_like(of_lines)))

    def search(self, data: Bytes, offsets: Offsets) -> tuple[Records, Records]:
        """Return each UTF-8 document's position with the items that it quotes, and with its fragments."""
        data, offsets = unescaped(data, offsets)
        bare, bare_offsets, owners = without_layout(data, offsets)
        owners = np.append(np.arange(len(offsets) - 1), owners)
        data, offsets = np.append(data, bare), np.append(offsets, len(data) + bare_offsets[1:])

        whole, runs = self._find(Text(words_in(data, offsets, has_symbols=False)))
        is_line = self._is_line[whole["match"]]
        quotes, lines = whole[~is_line], whole[is_line]
        quotes["match"] = self._items[quotes["match"]]
        lines["match"] += len(self._runs)
        fragments = np.append(runs, lines)
        for pairs in quotes, fragments:
            pairs["document"] = owners[pairs["document"]]
        return distinct(quotes), distinct(fragments)

    def _find(self, text: Text) -> tuple[Records, Records]:
        """Return each document with the texts that it has whole, and with its runs."""
        starts = self._heads.likely(text.hashes, self._head_words)
        places, _, fields = self._cores.find(text, starts)
        whole = np.append(records_of(PAIR, text.documents_at(places), fields), self._pieces.find(text))

        ends = text.ends_after(starts, self._run_weight)
        fits = text.fits(starts, ends)
        found, runs = self._runs.find(text.between(starts[fits], ends[fits]))
        return whole, records_of(PAIR, text.documents_at(starts[fits][found]), runs)


def _cores(words: ItemWords, runs: ItemRuns) -> tuple[Documents, Ids]:
    """Return the words of each field without any template at its ends, and the field's number."""
    own = np.flatnonzero(~runs.is_template_word[: len(words.is_telling)])
    bounds = own.searchsorted(words.offsets)
    fields = np.flatnonzero(np.diff(bounds))
    starts, ends = own[bounds[fields]], own[bounds[fields + 1] - 1] + 1

    weights, telling = offsets_of(words.parts.weights), offsets_of(words.is_telling)
    is_enough = (weights[ends] - weights[starts] >= words.whole_weight) & (telling[ends] > telling[starts])
    cores, fields = words.between(starts[is_enough], ends[is_enough]), fields[is_enough]
    keys = whole_hashes(cores) + words.names[fields].astype(np.uint64)
    chosen = np.flatnonzero(num_sharing(keys, words.items[fields].take) <= MOST_ITEMS)
    return cores.take(chosen), fields[chosen]
