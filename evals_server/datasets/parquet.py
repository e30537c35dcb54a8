"""Reads a Parquet file, and measures its rows before it unpacks them.

A few bytes can repeat a long text any number of times, so texts are first read as numbers into a dictionary.
"""

import math
from collections.abc import Iterator
from typing import Any

from evals_server.core import limits
from evals_server.core.errors import InvalidInput, install_command
from evals_server.datasets.decoding import size_text
from evals_server.datasets.json_records import TOO_LONG

_BYTES_OF_A_VALUE = 8


def parquet_records(data: bytes, name: str, largest: int) -> Iterator[tuple[int, dict[str, object]]]:
    """Yield each row with its number. Raises InvalidInput."""
    try:
        from pyarrow import ArrowException
    except ImportError:
        raise InvalidInput(
            f"{name}: Parquet needs pyarrow. Install it with {install_command('parquet')}."
        ) from None
    try:
        records = (
            record
            for batch in _batches(data, name, largest)
            for record in batch.to_pylist(maps_as_pydicts="strict")
        )
        for number, record in enumerate(records, 1):
            record.pop("__index_level_0__", None)
            if len(str(record)) > limits.ROW_BYTES:
                raise InvalidInput(f"{name}:{number}: {TOO_LONG}")
            yield number, {key: _from_arrow(value, f"{name}:{number}") for key, value in record.items()}
    except (ArrowException, OSError, ValueError, KeyError, OverflowError, RecursionError):
        raise InvalidInput(f"{name}: is not a Parquet file, or it is damaged. Save it again.") from None


def _batches(data: bytes, name: str, largest: int) -> Iterator[Any]:
    from pyarrow import BufferReader
    from pyarrow.parquet import ParquetFile

    too_large = InvalidInput(f"{name}: unpacks to more than the limit of {size_text(largest)}. Split it.")
    metadata = ParquetFile(BufferReader(data)).metadata
    groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
    chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
    if sum(max(one.total_uncompressed_size, one.num_values * _BYTES_OF_A_VALUE) for one in chunks) > largest:
        raise too_large
    texts = {one.path_in_schema for one in chunks if one.physical_type == "BYTE_ARRAY"}
    # Arrow cannot read these encodings into a dictionary.
    texts -= {one.path_in_schema for one in chunks if "DELTA" in str(one.encodings)}
    file, room = ParquetFile(BufferReader(data), read_dictionary=sorted(texts)), largest
    for at, group in enumerate(groups):
        # Each row may repeat one stored value that is as large as its whole group.
        size = max(1, min(1024, largest // max(1, group.total_byte_size)))
        for batch in file.iter_batches(batch_size=size, row_groups=[at]):
            if (room := room - sum(map(_unpacked_size, batch.columns))) < 0:
                raise too_large
            yield batch


def _unpacked_size(array: Any) -> int:
    from pyarrow import compute, types

    if types.is_dictionary(array.type) and array.type.value_type in ("string", "large_string", "binary"):
        return compute.sum(compute.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if types.is_struct(array.type):
        return sum(map(_unpacked_size, array.flatten()))
    if hasattr(array, "storage"):
        return _unpacked_size(array.storage)
    return _unpacked_size(array.values) if types.is_nested(array.type) else int(array.nbytes)


def _from_arrow(value: object, where: str) -> object:
    """Return JSON's types. A column of mappings gives each the keys of all, so the null ones are dropped."""
    if isinstance(value, dict):
        return {str(key): _from_arrow(item, where) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_from_arrow(item, where) for item in value]
    if isinstance(value, bytes):
        raise InvalidInput(
            f"{where}: holds binary data, such as an image. Save the file without that column."
        )
    if isinstance(value, float) and math.isnan(value):
        return None
    return value if isinstance(value, str | int | float | None) else str(value)
