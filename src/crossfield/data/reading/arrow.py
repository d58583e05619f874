"""Arrow arrays as Polars series, for the types that Polars does not take as they are."""

import polars as pl
import pyarrow as pa


def to_series(name: str, array: pa.Array | pa.ChunkedArray) -> pl.Series:
    if array.type == pa.uuid():
        return pl.Series(name, [value and str(value) for value in array.to_pylist()], pl.String)
    readable = _readable(array.type)
    return pl.Series(name, array if readable == array.type else array.cast(readable))


def _readable(dtype: pa.DataType) -> pa.DataType:
    """Text stands in for wide decimals and for zones that are a bare offset."""
    if isinstance(dtype, pa.BaseExtensionType):
        return _readable(dtype.storage_type)
    if pa.types.is_decimal256(dtype) or (pa.types.is_timestamp(dtype) and str(dtype.tz)[0] in "+-"):
        return pa.string()
    inner = [dtype.field(n).with_type(_readable(dtype.field(n).type)) for n in range(dtype.num_fields)]
    if all(field.type == dtype.field(n).type for n, field in enumerate(inner)):
        return dtype
    if pa.types.is_map(dtype):
        return pa.map_(*(field.type for field in inner[0].type))
    return pa.struct(inner) if pa.types.is_struct(dtype) else pa.large_list(inner[0])
