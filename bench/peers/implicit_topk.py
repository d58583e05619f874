"""Time implicit's top 10 unseen items for every user, from given factors."""

import argparse
import time
from pathlib import Path

from common import parse, peak_mib, report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("users", type=Path, help=".npy of users x factors")
    parser.add_argument("items", type=Path, help=".npy of items x factors")
    parser.add_argument("seen", type=Path, help=".npz of users x items with CSR's `indptr` and `indices`")
    parser.add_argument("--output", type=Path, help=".npy for the recommended ids")
    args = parse(parser)

    import numpy as np
    from implicit.cpu.als import AlternatingLeastSquares
    from scipy.sparse import csr_matrix
    from threadpoolctl import threadpool_limits

    users, items = (np.ascontiguousarray(np.load(path), np.float32) for path in (args.users, args.items))
    with np.load(args.seen) as arrays:
        indices, indptr = arrays["indices"], arrays["indptr"]
    seen = csr_matrix((np.ones(len(indices), np.float32), indices, indptr), (len(users), len(items)))

    # implicit asks for one BLAS thread, and is faster with it.
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(factors=users.shape[1], num_threads=args.threads)
        model.user_factors, model.item_factors = users, items
        start = time.perf_counter()
        ids, _ = model.recommend(np.arange(len(users)), seen, N=10)
        seconds = time.perf_counter() - start
    if args.output:
        np.save(args.output, ids)
    report(users=len(users), seconds=seconds, peak_mib=peak_mib())


if __name__ == "__main__":
    main()
