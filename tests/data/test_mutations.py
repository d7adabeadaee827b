"""A damaged file gives sets or an `InputError`: no other exception, and no warning."""

import contextlib
import os
import random
import re
import zlib

import numpy as np
import pytest

from setaudit.errors import InputError
from tests.support.data import COLLECTIONS, MESHES, SCANS, load, write

FILES = {
    name: content.encode() if isinstance(content, str) else content
    for name, content in (MESHES | SCANS | COLLECTIONS).items()
}
ROUNDS = int(os.environ.get("SETAUDIT_MUTATIONS", "120"))
WORDS = (
    b"0",
    b"-1",
    b"99999999999999",
    b"9" * 5000,
    b"1e999",
    b"nan",
    b"null",
    b"[]",
    b"{}",
    b"",
    b'"',
    b"\xb2",
)
SELF_DESCRIBING = [name for name in FILES if re.search(r"\.(ply|pcd|off|stl|pts|npy|npz)$|molecule", name)]

pytestmark = pytest.mark.filterwarnings("error")


def mutated(content, rng):
    at, kind = rng.randrange(len(content) + 1), rng.randrange(6)
    if kind == 0:
        return content[:at]
    if kind == 1:
        return content[:at] + rng.randbytes(1) + content[at + 1 :]
    if kind == 2:
        return content[:at] + content[at + rng.randrange(1, 12) :]
    if kind == 3:
        return content[:at] + rng.choice([*WORDS, b"\n", b",", b" ", b"\xff" * 4]) + content[at:]
    if kind == 4 and (words := list(re.finditer(rb"[\w.]+", content))):
        word = rng.choice(words)
        return content[: word.start()] + rng.choice([*WORDS, rng.choice(words)[0]]) + content[word.end() :]
    lines = content.split(b"\n")
    lines.insert(rng.randrange(len(lines)), rng.choice(lines))
    del lines[rng.randrange(len(lines))]
    return b"\n".join(lines)


def outcome(path, **options):
    try:
        sets = load(path, **options)
    except InputError as error:
        assert path.name in str(error)
        return None
    assert sets.sizes.min() > 0
    assert np.isfinite(sets.rows).all()
    return sets


@pytest.mark.parametrize("name", FILES)
def test_mutations(tmp_path, name):
    rng = random.Random(zlib.crc32(name.encode()))
    for _ in range(ROUNDS):
        content = FILES[name]
        for _ in range(rng.randint(1, 3)):
            content = mutated(content, rng)
        outcome(write(tmp_path / name, content), points=rng.choice([None, 4]))


def test_mutations_of_a_label_file(tmp_path):
    rng, sets = random.Random(0), write(tmp_path / "sets.csv", FILES["long.csv"])
    for _ in range(ROUNDS):
        content = rng.choice([b"set_id,label\n2,a\n0,b\n1,a\n", b"3\n0\n1\n", b"0 a\n1 b\n2 c\n"])
        with contextlib.suppress(InputError):
            assert len(load(sets, labels=write(tmp_path / "labels.txt", mutated(content, rng)))) == 3


@pytest.mark.parametrize("name", SELF_DESCRIBING)
def test_a_file_that_declares_its_size_never_loses_points_silently(tmp_path, name):
    whole = outcome(write(tmp_path / name, FILES[name]))
    for length in range(0, len(FILES[name]), 3):
        cut = outcome(write(tmp_path / name, FILES[name][:length]))
        # What is left of a first line can be a table of one number.
        assert cut is None or length < 4 or cut.sizes.tolist() == whole.sizes.tolist(), length
