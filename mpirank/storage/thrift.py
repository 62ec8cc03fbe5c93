"""Thrift's compact protocol, as far as a Parquet footer uses it. Writing what was read gives the same bytes."""

from io import BytesIO
from typing import Any

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, STRUCT = *range(1, 10), 12

Struct = dict[int, tuple[int, Any]]  # by a field's number, its type and value; a list is (type, elements)

_WIDTHS = {TRUE: 1, FALSE: 1, BYTE: 1, DOUBLE: 8}  # of the values that are kept as their bytes
_LONG_LIST = 15  # in place of a length that does not fit in four bits


def _read_unsigned(source: BytesIO) -> int:
    number = shift = 0
    while (byte := source.read(1)[0]) >= 128:
        number, shift = number | (byte - 128) << shift, shift + 7
    return number | byte << shift


def _unsigned(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _unsigned(number // 128)


def read(source: BytesIO, kind: int = STRUCT) -> Any:
    if kind in (I16, I32, I64):
        half, negative = divmod(_read_unsigned(source), 2)
        return ~half if negative else half
    if kind == LIST:
        length, of = divmod(source.read(1)[0], 16)
        return of, [
            read(source, of) for _ in range(_read_unsigned(source) if length == _LONG_LIST else length)
        ]
    if kind != STRUCT:
        return source.read(_read_unsigned(source) if kind == BINARY else _WIDTHS[kind])
    fields: Struct = {}
    number = 0
    while header := source.read(1)[0]:
        step, of = divmod(header, 16)
        number = number + step if step else read(source, I16)
        fields[number] = of, None if of in (TRUE, FALSE) else read(source, of)
    return fields


def written(value: Any, kind: int = STRUCT) -> bytes:
    """A value that is bytes stands for itself, so a struct may be written ahead of the list that it is in."""
    if isinstance(value, bytes):
        return _unsigned(len(value)) + value if kind == BINARY else value
    if kind in (I16, I32, I64):
        return _unsigned(2 * value if value >= 0 else 2 * ~value + 1)
    if kind == LIST:
        of, elements = value
        header = bytes([16 * min(len(elements), _LONG_LIST) + of])
        length = _unsigned(len(elements)) if len(elements) >= _LONG_LIST else b""
        return b"".join([header, length, *(written(element, of) for element in elements)])
    parts, last = [], 0
    for number, (of, field) in value.items():
        step, last = number - last, number
        parts.append(bytes([16 * step + of]) if 0 < step < 16 else bytes([of]) + written(number, I16))
        parts.append(b"" if field is None else written(field, of))
    return b"".join([*parts, b"\0"])
