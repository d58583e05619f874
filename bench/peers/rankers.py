"""Test NDCG@10 of popularity, EASE and implicit's ALS, each with the settings that the valid file chooses."""

import argparse
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from lists import K, Rows, ndcg, read_parts, wanted_items
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

Score = Callable[[csr_matrix], np.ndarray]  # users' items to their scores of all items


def popularity(x: csr_matrix) -> Iterator[Score]:
    counts = np.asarray(x.sum(0))
    yield lambda inputs: np.repeat(counts, inputs.shape[0], axis=0)


def ease(x: csr_matrix) -> Iterator[Score]:
    """With fewer users than items, the inverse is taken on the users' side, which gives the same scores."""
    by_users = x.shape[0] < x.shape[1]
    gram = (x @ x.T if by_users else x.T @ x).toarray()
    for penalty in (30, 100, 300, 1000):
        inverse = np.linalg.inv(gram + penalty * np.eye(len(gram), dtype=np.float32))
        if by_users:
            solved = inverse @ x
            diagonal = 1 - np.asarray(x.multiply(solved).sum(0))
            yield lambda inputs, solved=solved, diagonal=diagonal: (inputs @ x.T).toarray() @ solved / diagonal
        else:
            yield lambda inputs, inverse=inverse: -(inputs @ inverse) / np.diag(inverse)


def als(x: csr_matrix) -> Iterator[Score]:
    for factors, (alpha, penalty) in product((32, 64), ((2, 10), (5, 30), (10, 30), (20, 100))):
        with threadpool_limits(1, "blas"):
            model = AlternatingLeastSquares(factors, penalty, alpha, random_state=0)
            model.fit(x, show_progress=False)
        yield (
            lambda inputs, model=model: (
                model.recalculate_user(np.arange(inputs.shape[0]), inputs) @ model.item_factors.T
            )
        )


def measure(folder: Path) -> list[float]:
    train, valid, test = read_parts(folder)
    users, items = (
        {value: n for n, value in enumerate(dict.fromkeys(r[key] for r in train))} for key in ("user", "item")
    )
    names = np.array(list(items))

    def matrix(rows: Rows) -> csr_matrix:
        pairs = np.array(
            list({(users[r["user"]], items[r["item"]]) for r in rows if r["user"] in users and r["item"] in items})
        )
        return csr_matrix((np.ones(len(pairs), np.float32), pairs.T), (len(users), len(items)))

    def judge(earlier: Rows, rows: Rows) -> Callable[[Score], float]:
        wanted = wanted_items(train, earlier, rows)
        inputs = matrix(train + earlier)[[users[user] for user in wanted]]

        def figure(score: Score) -> float:
            scores = score(inputs)
            scores[inputs.nonzero()] = -np.inf
            top = np.argpartition(-scores, K)[:, :K]
            top = np.take_along_axis(top, np.argsort(-np.take_along_axis(scores, top, 1)), 1)
            return ndcg(dict(zip(wanted, names[top].tolist(), strict=True)), wanted)

        return figure

    on_valid, on_test = judge([], valid), judge(valid, test)
    return [on_test(max(family(matrix(train)), key=on_valid)) for family in (popularity, ease, als)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="+", help="folders that hold train.csv, valid.csv and test.csv")
    print("| Set | Popularity | EASE | ALS |\n| --- | ---: | ---: | ---: |")
    for folder in parser.parse_args().sets:
        print("|", " | ".join([folder.name, *(f"{figure:.4f}" for figure in measure(folder))]), "|", flush=True)
