"""How texts from several requests come to share an encoder's batches."""

import asyncio
import random
import threading
from contextlib import closing

import numpy as np
import pytest

from engines.embedding.batcher import Batcher
from engines.types import Encoder, EncoderText


class Noted:
    """An encoder whose result for a text is its first id. It waits until it is let go."""

    def __init__(self, **limits):
        self.batches, self.began, self.may_go = [], threading.Event(), threading.Event()
        self.running, self.most_long = [], 0
        self.batcher = Batcher(Encoder(self.run, **limits), np.stack)

    def run(self, texts):
        self.batches.append(texts)
        self.running.append(texts)
        self.most_long = max(self.most_long, sum(len(t[0].ids) > 50 for t in [*self.running]))
        self.began.set()
        assert self.may_go.wait(60)
        threading.Event().wait(0.001)
        self.running.remove(texts)
        if any(text.ids[0] < 0 for text in texts):
            raise ValueError("a bad text")
        return [np.float32(text.ids[:1]) for text in texts]

    def outcomes(self, requests, cancelled=()):
        """All wait behind a first one."""

        async def run():
            first = asyncio.create_task(self.batcher.rows([EncoderText([0])], 1))
            await asyncio.to_thread(self.began.wait, 60)
            tasks = [asyncio.create_task(self.batcher.rows(texts, 1)) for texts in requests]
            await asyncio.sleep(0)
            for number in cancelled:
                tasks[number].cancel()
            await asyncio.sleep(0.01)
            self.may_go.set()
            return (await asyncio.gather(first, *tasks, return_exceptions=True))[1:]

        with closing(self.batcher):
            return asyncio.run(asyncio.wait_for(run(), 60))


def texts(first_id, *lengths):
    return [EncoderText([first_id + n] * length) for n, length in enumerate(lengths)]


@pytest.mark.parametrize("limits", [{"pads": True}, {"workers": 3, "long_text": 50}], ids=str)
def test_each_text_runs_once_within_the_limits_and_comes_back_in_its_place(limits):
    rng, noted = random.Random(0), Noted(batch_tokens=40, batch_texts=6, **limits)
    requests = [texts(100 * n, *rng.choices([1, 2, 9, 30, 60], k=n)) for n in range(20)]
    for asked, rows in zip(requests, noted.outcomes(requests), strict=True):
        assert rows.ravel().tolist() == [text.ids[0] for text in asked]
    lengths = [[len(text.ids) for text in batch] for batch in noted.batches]
    costs = [max(own) * len(own) if "pads" in limits else sum(own) for own in lengths if own[1:]]
    assert (max(costs) <= 40, max(map(len, lengths)), noted.most_long) == (True, 6, 1)
    assert sum(map(len, lengths)) == 1 + sum(map(len, requests))


def test_a_short_request_shares_the_next_batch_with_a_long_one():
    noted = Noted(batch_tokens=20)
    noted.outcomes([texts(100, *[5] * 50), texts(200, 5), texts(300, 5)])
    assert [text.ids[0] for text in noted.batches[1]] == [100, 200, 300, 101]


def test_a_bad_text_fails_only_its_request_and_a_cancelled_one_never_runs():
    noted = Noted(batch_tokens=20)
    good, bad, _ = noted.outcomes([texts(100, 2), texts(-5, 2), texts(300, 2)], cancelled=[2])
    assert (good.tolist(), type(bad)) == ([[100]], ValueError)
    assert 300 not in [text.ids[0] for batch in noted.batches for text in batch]
