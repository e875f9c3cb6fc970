import io

from hypothesis import given
from hypothesis import strategies as st

from rayprep.storage.remote import RemoteFile

DATA = bytes(range(251)) * 4
PLACES = st.integers(0, len(DATA) + 20)


def opened(plan, requests):
    def read(span):
        requests.append(span)
        return DATA[span.start : span.stop]

    return io.BufferedReader(RemoteFile(read, len(DATA), plan, range(8, 32), 2), 4)


@given(
    st.lists(st.builds(range, PLACES, PLACES), max_size=6), st.lists(st.tuples(PLACES, PLACES), max_size=12)
)
def test_any_reads_under_any_plan_give_the_files_bytes(plan, reads):
    with opened(plan, []) as file:
        for start, size in reads:
            file.seek(start)
            assert file.read(size) == DATA[start : start + size]


def test_two_columns_that_are_read_in_turns_are_fetched_once_and_nothing_between_them():
    requests, columns = [], [range(400), range(600, 1000)]
    with opened(columns, requests) as file:
        for offset in range(0, 400, 8):
            for column in columns:
                file.seek(column.start + offset)
                file.read(8)
    assert sorted(byte for span in requests for byte in span) == [*columns[0], *columns[1]]
