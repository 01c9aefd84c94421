"""Writes the files in this folder, with three libraries that share no code with the reader."""

import datetime as dt
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

HERE = Path(__file__).parent
sales = pa.table({
    "at": pa.array([60_000, 61_000, 62_500], pa.timestamp("ms", "UTC")),
    "shop": ["Köln", None, "a, b"],
    "kg": pa.array([0.1, float("nan"), -2], pa.float32()),
    "price": pa.array([Decimal("2.50"), Decimal("-12.00"), None], pa.decimal128(20, 2)),
    "count": pa.array([4_000_000_000, 0, 1], pa.uint32()),
    "paid": [True, False, None],
    "tags": [["x", None, "y"], [], None],
    "buyer": [{"name": "a", "age": 30}, None, {"name": None, "age": 4}],
    "day": [dt.date(1970, 1, 2)] * 3,
    "unread": [b"\xff"] * 3,
})
pq.write_table(sales, HERE / "pyarrow.parquet", row_group_size=2, compression="snappy")
pq.write_table(sales, HERE / "int96.parquet", use_deprecated_int96_timestamps=True,
               compression="gzip")
pl.DataFrame(sales).write_parquet(HERE / "polars.parquet")
duckdb.from_arrow(sales).write_parquet(str(HERE / "duckdb.parquet"), compression="lz4")
pq.write_table(pa.table({
    "at": range(5000),
    "tags": [[str(n)] * (n % 3) for n in range(5000)],
    "shop": pa.array([UUID(int=2**127 + 1).bytes] * 5000, pa.uuid()),
}), HERE / "long.parquet", row_group_size=3000, compression="zstd", data_page_size=1000)
