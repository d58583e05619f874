"""What a practitioner would build: LightGBM with history features, CatBoost, and a Bayesian FM by myFM.

Each trains on train.csv, chooses on valid.csv and is scored on test.csv. It needs strong-requirements.txt.
"""

import argparse
import time
from collections import defaultdict
from itertools import groupby, product
from pathlib import Path

import catboost
import lightgbm
import myfm
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from sklearn.preprocessing import OneHotEncoder, normalize

HALF_LIVES = np.array([np.inf, 1, 5, 20])  # in a user's moments


def read(folder: Path) -> pd.DataFrame:
    parts = (pd.read_csv(folder / f"{part}.csv", dtype=str) for part in ("train", "valid", "test"))
    rows = pd.concat([part.assign(part=number) for number, part in enumerate(parts)], ignore_index=True).fillna("")
    return rows.astype({name: float for name in ("click", "rating", "time") if name in rows})


def fields(rows: pd.DataFrame) -> list[str]:
    return [name for name in rows if name not in ("click", "rating", "time", "part")]


def history(rows: pd.DataFrame, prior: float) -> np.ndarray:
    """From strictly earlier rows: counts and smoothed rates, the user's mean surprises, and the time since."""
    users, items = defaultdict(lambda: np.zeros(2)), defaultdict(lambda: np.zeros(2))
    surprises, last, found = defaultdict(lambda: np.zeros((2, len(HALF_LIVES)))), {}, np.empty((len(rows), 9))
    ordered = rows.sort_values("time", kind="stable")[["time", "user", "item", "click"]].itertuples()
    for now, group in groupby(ordered, lambda row: row.time):
        moment = list(group)
        for row in moment:
            rates = [(own[1] + 5 * prior) / (own[0] + 5) for own in (users[row.user], items[row.item])]
            weight, total = surprises[row.user]
            counts = users[row.user][0], items[row.item][0]
            found[row.Index] = *counts, *rates, *total / (weight + 1), now - last.get(row.user, np.nan)
        for user in {row.user for row in moment}:
            surprises[user] *= 0.5 ** (1 / HALF_LIVES)
            last[user] = now
        for row in moment:
            users[row.user] += 1, row.click
            items[row.item] += 1, row.click
            surprises[row.user] += [[1], [row.click - found[row.Index, 3]]]
    return found


def lightgbm_with_history(rows: pd.DataFrame) -> float:
    """The best of four on validation. A row sees its own part and the earlier ones."""
    prior, codes = rows.click[rows.part == 0].mean(), rows[fields(rows)].apply(lambda column: column.factorize()[0])
    past = [history(rows[rows.part <= part], prior)[rows.part[rows.part <= part] == part] for part in range(3)]
    results = []
    for leaves, with_ids in product((15, 63), (False, True)):
        used = codes if with_ids else codes.drop(columns=["user", "item"])
        x = [np.column_stack([used[rows.part == part], past[part]]) for part in range(3)]
        y = [rows.click[rows.part == part] for part in range(3)]
        settings = {
            "objective": "binary",
            "metric": "auc",
            "num_leaves": leaves,
            "learning_rate": 0.05,
            "verbosity": -1,
        }
        settings |= {"min_data_in_leaf": 100, "feature_fraction_bynode": 0.5, "min_data_per_group": 200}
        settings |= {"cat_smooth": 50, "cat_l2": 50, "max_cat_threshold": 16}
        train = lightgbm.Dataset(x[0], y[0], categorical_feature=list(range(used.shape[1])))
        stop = [lightgbm.early_stopping(50, verbose=False)]
        model = lightgbm.train(settings, train, 2000, [train.create_valid(x[1], y[1])], callbacks=stop)
        results.append([roc_auc_score(y[part], model.predict(x[part])) for part in (1, 2)])
    return max(results)[1]


def catboost_defaults(rows: pd.DataFrame) -> float:
    train, valid, test = (
        catboost.Pool(part[fields(rows)], part.click, cat_features=fields(rows)) for _, part in rows.groupby("part")
    )
    model = catboost.CatBoostClassifier(verbose=False, allow_writing_files=False).fit(train, eval_set=valid)
    return roc_auc_score(test.get_label(), model.predict_proba(test)[:, 1])


def bayesian_fm(rows: pd.DataFrame) -> float:
    """Rank 16 and 200 Gibbs steps, with the side fields and who-rated-what on both sides."""
    train, test = (rows.part == 0).to_numpy(), (rows.part == 2).to_numpy()
    codes = {side: rows[side].factorize()[0] for side in ("user", "item")}
    shape = codes["user"].max() + 1, codes["item"].max() + 1
    rated = sparse.csr_matrix((np.ones(train.sum()), (codes["user"][train], codes["item"][train])), shape)
    blocks, groups, left = [], [], fields(rows)
    for side, implicit in (("user", rated), ("item", rated.T.tocsr())):
        own = [name for name in left if (rows.groupby(side)[name].nunique() == 1).all()]
        left, first = [name for name in left if name not in own], rows.drop_duplicates(side)
        pieces = [sparse.csr_matrix(first[name].str.get_dummies("|")) for name in own if name != side]
        pieces = [sparse.identity(len(first)), *map(normalize, pieces), normalize(implicit)]
        blocks.append(sparse.hstack(pieces, "csr", float))
        groups += [piece.shape[1] for piece in pieces]
    others = OneHotEncoder().fit(rows[left]) if left else None
    groups = [*map(len, others.categories_), *groups] if others else groups

    def inputs(mask: np.ndarray) -> dict[str, object]:
        related = [myfm.RelationBlock(own[mask], block) for own, block in zip(codes.values(), blocks, strict=True)]
        return {"X": others.transform(rows[left][mask]) if others else None, "X_rel": related}

    model = myfm.MyFMRegressor(16, random_seed=0)
    model.fit(**inputs(train), y=rows.rating[train].to_numpy(), n_iter=200, n_kept_samples=190, group_shapes=groups)
    return root_mean_squared_error(
        rows.rating[test], model.predict(**inputs(test)).clip(*rows.rating.agg(["min", "max"]))
    )


def main() -> None:
    peers = {"lightgbm": (lightgbm_with_history, "time"), "catboost": (catboost_defaults, "click")}
    peers["myfm"] = bayesian_fm, "rating"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="+", help="folders that hold train.csv, valid.csv and test.csv")
    parser.add_argument("--peers", nargs="+", choices=list(peers), default=list(peers))
    options = parser.parse_args()
    print("| Set | Peer | Test AUC or RMSE | CPU seconds |\n| --- | --- | ---: | ---: |")
    for folder, name in product(options.sets, options.peers):
        rows, (run, needed), start = read(folder), peers[name], time.process_time()
        if needed in rows:
            print(f"| {folder.name} | {name} | {run(rows):.4f} | {time.process_time() - start:.0f} |", flush=True)


if __name__ == "__main__":
    main()
