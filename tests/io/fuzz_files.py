"""Fuzzes the readers of files with atheris: `python tests/io/fuzz_files.py -max_total_time=600`.

Any file must be read or refused with a message of one line. A Matrix Market file that is read must
have the values that `plain_reader` finds. HDF5 is left out: another process parses it.
"""

import gzip
import io
import sys
import tempfile
import warnings
from pathlib import Path
from random import Random

import atheris
import numpy as np
import scipy.sparse
from plain_reader import by_the_standard

with atheris.instrument_imports(include=["sellgpu._io"]):
    import sellgpu
    from sellgpu._io import hdf5, matrix_market, memory, reading

import samples
import test_files
import test_harwell_boeing
import test_matrix_market

PARTS = [bytes([c]) for c in b"0129.+-eEdq,% \t\r\n\f\x1a"]
PARTS += [b"inf", b"nan", b"308", b"-100", b"99999999", b"\r\n", b"\xc2\xa0"]
EXTREMES = [0, 1, 2, 3, -1, -2, 2**31 - 1, -(2**31), 2**32, 2**32 + 1, 2**63 - 1, -(2**63)]


def nearly_valid_text(random):
    """Random bytes would seldom get past the header."""
    header = matrix_market.header
    layout, field, symmetry = (
        random.choice(list(known)) for known in (header.LAYOUTS, header.FIELDS, header.SYMMETRIES)
    )
    indexed, count = layout == "coordinate", {"general": 4, "skew-symmetric": 1}.get(symmetry, 3)
    text = f"%%MatrixMarket matrix {layout} {field} {symmetry}\n2 2{f' {count}' * indexed}\n"
    start = len(text) - 4
    for _ in range(count):
        indices = random.choices(["1", "2"], k=2 * indexed)
        values = ["7", "-12"] if "integer" in field else ["7", "-1.5", "2.5e-3"]
        text += " ".join(indices + random.choices(values, k=header.FIELDS[field][0])) + "\n"
    content = bytearray(text.encode())
    for _ in range(random.randint(1, 3)):
        at = random.randint(start, len(content))
        content[at : at + random.randint(0, 1)] = b"".join(random.choices(PARTS, k=1 + at % 2))
    return bytes(content)


def nearly_valid_npz(random):
    """A zip file's checksums would stop every mutation."""
    a = samples.A.asformat(random.choice(["csr", "csc", "coo", "bsr", "dia"]))
    arrays = dict(np.load(io.BytesIO(samples.written(scipy.sparse.save_npz, a))))
    for name in random.choices([name for name in arrays if arrays[name].ndim], k=2):
        array = arrays[name] = arrays[name].astype(np.result_type(arrays[name], np.int64))
        if random.random() < 0.2:
            arrays[name] = np.resize(array, random.choices(range(4), k=random.randint(0, 3)))
        elif array.size:
            array.flat[random.randrange(array.size)] = random.choice(EXTREMES)
    return samples.written(np.savez, **arrays)


def fuzz(path, raw):
    """Each input is a file, and also the seed of another."""
    random = Random(raw)
    for content in (raw, random.choice([nearly_valid_text, nearly_valid_npz])(random)):
        try:
            check(path, content)
        except BaseException:
            print("The file:", content)
            raise


def check(path, content):
    if hdf5.recognises(content):
        return
    path.unlink(missing_ok=True)  # This is far quicker than cutting the old file short.
    path.write_bytes(content)
    try:
        if content[:1] in (b"7", b"\x93"):
            reading.read_vector(path, 2)
            return
        A = sellgpu.load(path, backend="cpu", threads=1)
    except (ValueError, MemoryError) as error:
        message = str(error)
        assert message.startswith(f"{path}: ")
        assert message.isprintable()
        if matrix_market.recognises(content[:1024]):
            assert ": line " in message or "which float64 cannot" in message
        return
    if matrix_market.recognises(content) and max(A.shape) < 1000:
        wanted = by_the_standard(content.replace(b"\xc2\xa0", b" ").decode("latin-1"))
        np.testing.assert_allclose(A.toarray(), wanted, rtol=1e-15)
    elif content.startswith(b"PK") and "offsets" in (arrays := np.load(io.BytesIO(content))):
        rows, columns = A.tocsr().nonzero()
        assert set((columns - rows).tolist()) <= set(arrays["offsets"].ravel().tolist())


def seeds():
    clean = test_matrix_market.CLEAN
    yield from (change(clean).encode() for change in test_matrix_market.DIALECTS.values())
    yield from test_files.READABLE.values()
    yield from test_files.VECTORS.values()
    yield gzip.decompress(test_files.READABLE["suitesparse"])
    yield b"7\n8\n"
    yield b"row,col,value\n2,3\n1,1,1.5\n2,3,-2\n"
    yield test_harwell_boeing.SYMMETRIC.encode()
    yield (samples.DATA / "octave-kinds.txt").read_bytes()


if __name__ == "__main__":
    warnings.simplefilter("error")
    memory.limit = lambda: 10**7
    with tempfile.TemporaryDirectory() as folder:
        (corpus := Path(folder, "corpus")).mkdir()
        for number, seed in enumerate(seeds()):
            (corpus / str(number)).write_bytes(seed)
        # With a file as an argument, libFuzzer replays it instead.
        replays = any(Path(argument).is_file() for argument in sys.argv[1:])
        arguments = [*sys.argv, "-timeout=10", *([] if replays else [str(corpus)])]
        atheris.Setup(arguments, lambda raw: fuzz(Path(folder, "input"), raw))
        atheris.Fuzz()
