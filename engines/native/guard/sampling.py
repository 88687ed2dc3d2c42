"""The compiled sampler, compared with NumPy's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from engines.generation.sampler import Sampler
from engines.generation.sampling import Query, Ranking, Sampled, answer, in_whole_groups
from engines.native.formats.format import PANEL
from engines.native.sampling.kernel import SamplingStage
from engines.native.sampling.records import CHUNK
from engines.native.sampling.stage import CompiledSampler
from engines.native.targets.target import Target
from engines.native.threads.job import StepJob
from engines.native.threads.pool import Pool
from engines.sampling_params import Sampling
from engines.types import Logits

_SIZE = 2 * CHUNK + 301  # It ends within a chunk, a group and a vector.
_CASES = (
    Sampling(temperature=0, repetition_penalty=3),
    Sampling(temperature=1.5, frequency_penalty=1, logit_bias={_SIZE - 1: 9}),
    Sampling(temperature=0.7, top_p=0.9),
    Sampling(top_k=7, top_p=0.95),
    Sampling(temperature=2, top_k=40, min_p=0.1),
)


def compiled_answers(
    queries: Sequence[Query], logits: Logits, target: Target, pool: Pool, threads: int = 1
) -> list[Sampled]:
    size = logits.shape[1]
    sampler, rows = CompiledSampler(size, target), np.pad(logits, [(0, 0), (0, -size % PANEL)])
    pool.run(
        StepJob([sampler.record]),
        threads,
        lambda: sampler.ask(queries, [rows[query.row] for query in queries]),
    )
    return sampler.answers()


def are_alike(ours: Sampled, exact: Sampled) -> bool:
    if not (ours.is_finite and exact.is_finite):
        return ours.is_finite == exact.is_finite
    return (
        (ours.token, ours.best) == (exact.token, exact.best)
        and np.allclose(
            [ours.probability, ours.log_total], [exact.probability, exact.log_total], 1e-4, 1e-5
        )
        and np.allclose(ours.drawn_from, exact.drawn_from, 1e-6, 1e-5)
    )


def check_sampling(kernel: SamplingStage, target: Target) -> bool:
    rng = np.random.default_rng(0)
    logits = 4 * rng.standard_normal((len(_CASES) + 1, _SIZE), np.float32)
    logits[-1, -1] = np.nan
    queries = []
    for row, sampling in enumerate([*_CASES, Sampling()]):
        mask = in_whole_groups(rng.random(_SIZE) < 0.8, _SIZE)
        likely = np.argsort(-logits[row])[:3].tolist()
        sampler = Sampler(replace(sampling, seed=row), likely[:1], _SIZE)
        queries.append(Query(row, sampler.draw(likely[1:], mask), Ranking(row, mask), True))
    ours = compiled_answers(queries, logits, target, Pool(1, target))
    return all(map(are_alike, ours, map(answer, queries, logits)))
