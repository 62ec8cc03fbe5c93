"""Keeping users' text from being run as a formula when a CSV or TSV file is opened in a spreadsheet."""

import numpy as np
import pyarrow as pa

from mpirank.arrow import text_buffers

_FORMULA = r"(=|[-+@](?s:.*)[(|])"
_FIRST_BYTES = np.isin(np.arange(256), list(b"=-+@"))


def defuse(texts: pa.LargeStringArray) -> tuple[pa.LargeStringArray, int]:
    """The texts with an apostrophe before each formula, and how many formulas there were."""
    offsets, utf8 = text_buffers(texts)
    if not len(utf8) or not _FIRST_BYTES[utf8.take(offsets[:-1], mode="clip")].any():
        return texts, 0
    import pyarrow.compute as pc

    count = pc.match_substring_regex(texts, f"^{_FORMULA}").true_count
    return pc.replace_substring_regex(texts, f"^{_FORMULA}", r"'\1"), count


def undefuse(texts: pa.LargeStringArray) -> pa.LargeStringArray:
    import pyarrow.compute as pc

    return pc.replace_substring_regex(texts, f"^'{_FORMULA}", r"\1")
