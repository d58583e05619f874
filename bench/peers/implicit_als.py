"""Time implicit's ALS on a log of positive events, and its top 10 unseen items for every user."""

import argparse
import time
from pathlib import Path

from common import FACTORS, parse, peak_mib, report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events", type=Path, help="Parquet with whole numbers in `user` and `item`")
    parser.add_argument("out", type=Path, help="Parquet for the lists")
    args = parse(parser)

    import numpy as np
    import polars as pl
    from implicit.cpu.als import AlternatingLeastSquares
    from scipy.sparse import csr_matrix
    from threadpoolctl import threadpool_limits

    user, item = pl.read_parquet(args.events, columns=["user", "item"]).to_numpy().T
    seen = csr_matrix((np.ones(len(user), np.float32), (user, item)))
    users = np.arange(seen.shape[0])
    # implicit asks for one BLAS thread, and is faster with it.
    with threadpool_limits(1, "blas"):
        # Its own 15 iterations of conjugate gradients, with our confidence and about our mean penalty.
        model = AlternatingLeastSquares(FACTORS, regularization=40, alpha=9, num_threads=args.threads, random_state=0)
        start = time.perf_counter()
        model.fit(seen, show_progress=False)
        fitted = time.perf_counter()
        ids, _ = model.recommend(users, seen, N=10)
        seconds = time.perf_counter() - fitted
    pl.DataFrame({"user": users.repeat(10), "item": ids.ravel()}).write_parquet(args.out)
    report(fit_seconds=fitted - start, seconds=seconds, peak_mib=peak_mib())


if __name__ == "__main__":
    main()
