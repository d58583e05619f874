"""Time cmfrec's ALS on a folder from `generate.ratings`, with a fresh fit for each iteration count."""

import argparse
import time
from pathlib import Path

from common import FACTORS, parse, report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--iterations", type=int, nargs="+", default=[1, 2, 3, 5, 8])
    parser.add_argument("--l2", type=float, default=0.035, help="penalty per rating; suits 10M rows, and 0.08 suits 1M")
    parser.add_argument("--cg-steps", type=int, default=3)
    args = parse(parser)

    import numpy as np
    import polars as pl
    from cmfrec import CMF
    from scipy.sparse import coo_matrix
    from threadpoolctl import threadpool_limits

    train, valid = (pl.read_parquet(args.folder / f"{split}.parquet") for split in ("train", "valid"))
    shape = pl.concat([train, valid]).select(pl.col("user", "item").max() + 1).row(0)
    # A sparse matrix spares cmfrec the renumbering that it does for a data frame.
    matrix = coo_matrix((train["rating"].to_numpy(), (train["user"].to_numpy(), train["item"].to_numpy())), shape)

    curve = []
    for iterations in args.iterations:
        model = CMF(
            k=FACTORS,
            niter=iterations,
            lambda_=args.l2,
            scale_lam=True,
            use_float=True,
            use_cg=True,
            max_cg_steps=args.cg_steps,
            finalize_chol=False,
            precompute_for_predictions=False,
            nthreads=args.threads,
        )
        # cmfrec threads over rows itself, and BLAS threads inside those only contend.
        with threadpool_limits(1, "blas"):
            start = time.perf_counter()
            model.fit(matrix)
            seconds = time.perf_counter() - start
        errors = model.predict(valid["user"].to_numpy(), valid["item"].to_numpy()) - valid["rating"].to_numpy()
        curve.append((seconds, float(np.sqrt(np.mean(errors**2)))))
    report(rows=len(train), iterations=args.iterations, curve=curve)


if __name__ == "__main__":
    main()
