"""Writers of token files."""

import struct

import numpy as np

from stepgrid.corpora._tokens import Documents

CODES = {"u1": 1, "i1": 2, "<i2": 3, "<i4": 4, "<i8": 5, "<u2": 8}


def write_megatron(prefix, documents, dtype="<u2", code=None):
    """A document is a list of sequences."""
    sequences = [sequence for document in documents for sequence in document]
    lengths = np.array([len(sequence) for sequence in sequences], "<i4")
    offsets = (np.cumsum([0, *lengths[:-1]]) * np.dtype(dtype).itemsize).astype("<i8")
    bounds = np.cumsum([0, *map(len, documents)]).astype("<i8")
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code or CODES[dtype], len(sequences), len(bounds))
    prefix.with_suffix(".idx").write_bytes(header + lengths.tobytes() + offsets.tobytes() + bounds.tobytes())
    np.array([token for sequence in sequences for token in sequence], dtype).tofile(
        prefix.with_suffix(".bin")
    )
    return prefix


def write_documents(folder, name, documents):
    for file, data in Documents.of(documents).as_files(name).items():
        (folder / file).write_bytes(data)
    return folder / name
