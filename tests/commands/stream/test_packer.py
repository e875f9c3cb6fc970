"""The packer actor's class in a plain event loop, where a seed decides who goes next."""

import asyncio
from random import Random

import numpy as np
import pytest

from rayprep.commands.stream.packer import BatchingOptions, Packer
from rayprep.documents import Documents
from rayprep.packing.options import PackingOptions
from rayprep.tokenizer.spec import unnamed_tokenizer
from rayprep.training.schedule import Schedule
from tests.commands.stream.expected import batches
from tests.corpora import flat
from tests.packing.reference import random_documents


@pytest.mark.parametrize("seed", range(60))
def test_no_order_of_events_or_retry_changes_the_rows_or_blocks_them(monkeypatch, seed):
    random = Random(seed)
    for limit in ("INBOX_BYTES", "OUTBOX_BYTES", "DELIVERY_BYTES"):
        monkeypatch.setattr(f"rayprep.commands.stream.packer.{limit}", random.choice([1, 100, 10_000]))
    documents, world = random_documents(random, 60, 9), random.randint(1, 3)
    cuts = [0, *sorted(random.choices(range(61), k=8)), 60]
    tasks = [documents[cuts[number] : cuts[number + 1]] for number in range(9)]
    schedule = Schedule(num_rows=0, seq_len=5, batch_size=2, rank=0, world_size=world, tail="pad")
    packer = Packer(
        BatchingOptions(PackingOptions(seq_len=5), unnamed_tokenizer().info, False, schedule, 0), len(tasks)
    )
    queue, leaver = enumerate(tasks), random.randint(1, 3)

    async def dawdle():
        for _ in range(random.choice([0, 1, 30])):
            await asyncio.sleep(0)

    async def work():
        for task, rows in queue:
            chunks = [*(Documents(flat([ids], np.int32), np.array([len(ids)])) for ids in rows), None]
            for attempt in chunks[: random.randint(0, len(chunks))], chunks:
                for number, chunk in enumerate(attempt):
                    await dawdle()
                    await packer.put(task, number, chunk)

    async def consume(rank):
        ids = []
        while rank != leaver and (taken := await packer.take(rank)):
            ids += [row for rows in taken for row in rows.ids.tolist()]
            await dawdle()
        await packer.leave(rank)
        return ids

    async def run():
        everyone = asyncio.gather(*map(consume, range(world)), *(work() for _ in range(random.randint(1, 4))))
        return await asyncio.wait_for(everyone, 60)

    for rank, ids in enumerate(asyncio.run(run())[:world]):
        expected = [] if rank == leaver else batches(documents, 5, 2, rank=rank, world_size=world)
        assert ids == [row for batch in expected for row in batch["input_ids"].tolist()]
