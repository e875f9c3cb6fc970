import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayprep.documents import Documents, TokenizerInfo
from rayprep.records import encoder
from tests.corpora import flat

IDS = st.lists(st.integers(0, 60_000), max_size=3)


@pytest.mark.parametrize("long_document_tokens", [0, 600])
@given(rows=st.lists(st.none() | IDS, max_size=6), prefix=IDS, suffix=IDS)
def test_each_text_is_framed_even_if_it_has_no_ids(monkeypatch, long_document_tokens, rows, prefix, suffix):
    monkeypatch.setattr(encoder, "LONG_DOCUMENT_TOKENS", long_document_tokens)
    info = TokenizerInfo("", "", 65_536, tuple(prefix), tuple(suffix), None, 0, {})
    bare = Documents(flat(filter(None, rows), np.int32), np.array([len(row or ()) for row in rows], np.int64))
    framed = encoder.frame(bare, np.array([row is not None for row in rows], bool), info)
    expected = [[] if row is None else prefix + row + suffix for row in rows]
    assert framed.ids.tolist() == [id_ for ids in expected for id_ in ids]
    assert (framed.lengths.tolist(), framed.ids.dtype) == (list(map(len, expected)), np.uint16)
