"""Small files of every format, written without setaudit, and shorthands for reading them."""

import io
import json
import struct

import numpy as np
import pytest

from setaudit.data.hint import DataHint, NamedInput
from setaudit.data.load import load_sets
from setaudit.errors import InputError
from setaudit.options.data import DataOptions

SETS = [
    [[0.125, -1.5, 1234.5], [2.25, 0.375, 3.0]],
    [[1.25, 2.5, -0.75], [4.0, 5.5, 6.125], [7.5, 8.0, 9.25]],
    [[0.5, 0.25, 12000.75]],
]
LABELS = ["chair", "table", "café"]
ROWS = [(index, *row, LABELS[index]) for index, one in enumerate(SETS) for row in one]
CSV = "set_id,x,y,z,label\n" + "".join(",".join(map(str, row)) + "\n" for row in ROWS)

# A square of area 4 at z = 0, and a triangle of area 1 at z = 1.
VERTICES = np.array([[0, 0, 0], [2, 0, 0], [2, 2, 0], [0, 2, 0], [0, 0, 1], [2, 0, 1], [0, 1, 1]], float)
FACES = [[0, 1, 2, 3], [4, 5, 6]]
TRIANGLES = [[0, 1, 2], [0, 2, 3], [4, 5, 6]]

XYZ_MODEL = DataHint(3, (NamedInput("points", "set", 3),))


def load(data, hint=None, default_sample=None, **options):
    return load_sets(data, DataOptions(**options), hint, default_sample)


def refusal(data, hint=None, **options):
    with pytest.raises(InputError) as caught:
        load(data, hint, **options)
    return str(caught.value)


def lists(sets):
    return [one.tolist() for one in sets]


def label_names(sets):
    return [sets.class_names[label] for label in sets.labels]


def notes(sets):
    return " ".join(sets.origin.notes)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def lines(rows, prefix=""):
    return "".join(prefix + " ".join(f"{value:g}" for value in row) + "\n" for row in rows)


def ply(form, faces=FACES):
    header = (
        f"ply\nformat {form} 1.0\ncomment made for a test\nelement vertex {len(VERTICES)}\n"
        "property float x\nproperty double y\nproperty float z\nproperty uchar red\n"
        f"element face {len(faces)}\nproperty list uchar int vertex_indices\nend_header\n"
    )
    if form == "ascii":
        return header + lines([*row, 7] for row in VERTICES) + lines([len(face), *face] for face in faces)
    order = "<" if "little" in form else ">"
    body = [struct.pack(f"{order}fdfB", *row, 7) for row in VERTICES]
    body += [struct.pack(f"{order}B{len(face)}i", len(face), *face) for face in faces]
    return header.encode() + b"".join(body)


def pcd(form, rows=VERTICES, height=1):
    header = (
        "# .PCD v0.7\nVERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\n"
        f"WIDTH {len(rows) // height}\nHEIGHT {height}\nPOINTS {len(rows)}\nDATA {form}\n"
    )
    if form == "ascii":
        return header + lines(rows)
    if form == "binary":
        return header.encode() + rows.astype("<f4").tobytes()
    plain = rows.T.astype("<f4").tobytes()
    packed = b"".join(b"\x03" + plain[at : at + 4] for at in range(0, len(plain), 4))
    return header.encode() + struct.pack("<II", len(packed), len(plain)) + packed


def stl(binary):
    corners = VERTICES[TRIANGLES]
    if binary:
        facets = b"".join(struct.pack("<12fH", 0, 0, 1, *one.ravel(), 0) for one in corners)
        return b"solid, as some binary files start".ljust(80) + struct.pack("<I", len(corners)) + facets
    facet = "facet normal 0 0 1\nouter loop\n{}endloop\nendfacet\n"
    return "solid a\n" + "".join(facet.format(lines(one, "vertex ")) for one in corners) + "endsolid a\n"


def saved(save, *arrays, **named):
    stream = io.BytesIO()
    save(stream, *arrays, **named)
    return stream.getvalue()


MESHES = {
    "text.ply": ply("ascii"),
    "little.ply": ply("binary_little_endian", TRIANGLES),
    "big.ply": ply("binary_big_endian"),
    "glued.off": "OFF7 2 0\n" + lines(VERTICES) + lines([len(face), *face] for face in FACES),
    "materials.obj": "# two parts\n"
    + lines(VERTICES[:4], "v ")
    + "vt 0 0\nusemtl a\nf 1/1 2/1 3/1 4/1\n"
    + lines(VERTICES[4:], "v ")
    + "usemtl b\nf -3 -2 -1\n",
    "text.stl": stl(binary=False),
    "binary.stl": stl(binary=True),
}
SCANS = {
    "text.pcd": pcd("ascii"),
    "binary.pcd": pcd("binary"),
    "packed.pcd": pcd("binary_compressed"),
    "colours.xyz": lines([*row, 10, 20, 30] for row in VERTICES),
    "molecule.xyz": "7\n\n" + lines(VERTICES, "C "),
    "counted.pts": "7\n" + lines([*row, -5] for row in VERTICES),
    "kitti.bin": np.column_stack([VERTICES, np.ones(7)]).astype("<f4").tobytes(),
    "plain.txt": lines(VERTICES),
    "one.npy": saved(np.save, VERTICES),
}
COLLECTIONS = {
    "long.csv": CSV,
    "german.csv": CSV.replace(",", ";").replace(".", ","),
    "long.jsonl": "".join(
        json.dumps(dict(zip(("set_id", "x", "y", "z", "label"), row, strict=True))) + "\n" for row in ROWS
    ),
    "lists.jsonl": "".join(
        json.dumps({"points": one, "label": label}) + "\n" for one, label in zip(SETS, LABELS, strict=True)
    ),
    "flat.npz": saved(np.savez, values=np.concatenate(SETS), offsets=[0, 2, 5, 6], labels=LABELS),
}
