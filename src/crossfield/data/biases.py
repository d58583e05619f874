"""The bias-only baseline, `mean + b_user + b_item`, scored once for each data set."""

import numpy as np

from crossfield.data.dataset import Part

_PRIOR = 5.0  # a bias is shrunk as if it had this many more ratings, all at the mean
_ROUNDS = 8
_BLOCK = 1 << 21


def add_bias_scores(train: Part, held_out: list[Part]) -> None:
    """Writes `bias_label` and `bias_rating` into the held-out parts, as far as the data has those roles."""
    keys = {role: train[role] for role in ("user", "item") if role in train}
    weights = train.get("weight")
    for name in ("label", "rating"):
        if not keys or name not in train:
            continue
        targets = train[name]
        mean = train.mean(name)
        biases = {role: np.zeros(ids.max() + 2) for role, ids in keys.items()}  # the spare last one is for -1, unseen
        for role in list(keys) * _ROUNDS:
            sums, counts = np.zeros((2, len(biases[role])))
            for block in (slice(start, start + _BLOCK) for start in range(0, len(train), _BLOCK)):
                rest = targets[block] - mean - sum(biases[other][keys[other][block]] for other in keys if other != role)
                weight = None if weights is None else weights[block]
                sums += np.bincount(keys[role][block], rest if weight is None else rest * weight, len(sums))
                counts += np.bincount(keys[role][block], weight, len(sums))
            biases[role] = sums / (counts + _PRIOR)
        for part in held_out:
            scores = mean + sum(biases[role][part[role]] for role in keys)
            np.save(part.folder / f"bias_{name}.npy", np.asarray(scores, np.float32))
