"""OFF, STL and OBJ. trimesh would refuse OFF's mixed polygons, and regroup OBJ's vertices by material."""

from __future__ import annotations

import io
import re
import warnings

import numpy as np

from setaudit.arrays import Ints
from setaudit.data.clouds.cloud import mesh, named, numbers_in, truncated
from setaudit.data.clouds.polygons import Polygons
from setaudit.data.columns import AXES
from setaudit.data.reading import Reading, read_bytes, read_text
from setaudit.data.stored import Stored

_OBJ_EXTRAS = {3: (), 4: ("w",), 6: ("red", "green", "blue"), 7: ("red", "green", "blue", "alpha")}


def read_off(reading: Reading) -> Stored:
    lines = _statements(read_text(reading))
    text = "\n".join(lines)
    header = re.match(r"(?:ST)?C?N?OFF\s*([0-9]{1,18}) +([0-9]{1,18})\b.*", text)
    if header is None:
        raise reading.error("does not start with OFF and the counts of vertices and faces. Export it again.")
    count, faces, body = int(header[1]), int(header[2]), text[header.end() :].split("\n")[1:]
    if len(body) < count + faces:
        raise truncated(count + faces, len(body), "vertices and faces", reading)
    reading.tally("Rows not read, being beyond the declared count", len(body) - count - faces)
    rows = numbers_in([" ".join(line.split()[:3]) for line in body[:count]], 3, "vertex", reading)

    def polygons() -> Polygons:
        found = []
        for row, (size, *words) in enumerate(map(str.split, body[count : count + faces])):
            with reading.parsing("OFF"):
                found.append([int(word) for word in words[: int(size)]])
            if len(found[-1]) != int(size):
                raise reading.error(f"face {row} lacks some of its {size} corners. Export it again.")
        return found

    def convex(faces: Polygons) -> Ints:
        from trimesh.geometry import triangulate_quads

        return np.asarray(triangulate_quads([np.array(face) for face in faces]))

    return mesh(named(rows), polygons, reading, convex)


def read_stl(reading: Reading) -> Stored:
    from trimesh.exchange.stl import load_stl

    raw = read_bytes(reading)
    if len(raw) != 84 + 50 * int.from_bytes(raw[80:84], "little"):
        text = read_text(reading).strip().lower()
        if not text.startswith("solid") or not text.rpartition("\n")[2].lstrip().startswith("endsolid"):
            raise reading.error(
                "is truncated or is not STL: it lacks triangles or its endsolid. Copy it again."
            )
        # trimesh stumbles over keywords in a solid's name, and over normals such as -1.#IND.
        vertex_lines = re.findall(r"^[ \t]*vertex\s.*", text, re.MULTILINE)
        if len(vertex_lines) != 3 * len(re.findall(r"^[ \t]*endfacet", text, re.MULTILINE)):
            raise reading.error("has a facet without three vertices. Export it again.")
        raw = "\n".join(["solid", *vertex_lines, "endsolid"]).encode("ascii", "replace")
    with reading.parsing("STL"), warnings.catch_warnings(action="error", category=DeprecationWarning):
        loaded = load_stl(io.BytesIO(raw))
    solids = loaded["geometry"].values() if "geometry" in loaded else [loaded]
    corners = np.concatenate([np.empty((0, 3), np.float32), *(solid["vertices"] for solid in solids)])
    if len(corners) % 3:
        raise reading.error("has a vertex without three coordinates. Export it again.")
    # STL repeats a vertex for every triangle that touches it.
    vertices, faces = np.unique(corners, axis=0, return_inverse=True)
    return mesh(named(vertices), lambda: faces.reshape(-1, 3), reading)


def read_obj(reading: Reading) -> Stored:
    statements = [line.partition(" ")[::2] for line in _statements(read_text(reading).replace("\\\n", " "))]
    vertices = [rest for keyword, rest in statements if keyword == "v"]
    if not vertices:
        raise reading.error("has no vertices (lines that start with v). Export it again as Wavefront OBJ.")
    widths = {len(vertex.split()) for vertex in vertices}
    extras = _OBJ_EXTRAS.get(min(widths), ())
    names = (*AXES, *extras)
    if widths != {len(names)}:
        vertices = [" ".join(vertex.split()[: len(names)]) for vertex in vertices]
    rows = numbers_in(vertices, len(names), "vertex", reading)
    return mesh(named(rows, names), lambda: _obj_polygons(statements, reading), reading)


def _obj_polygons(statements: list[tuple[str, str]], reading: Reading) -> Polygons:
    polygons, seen = [], 0
    for keyword, rest in statements:
        seen += keyword == "v"
        if keyword == "f":
            with reading.parsing("OBJ"):
                indices = [int(corner.partition("/")[0]) for corner in rest.split()]
            # Indices count from 1, and negative ones back from the latest vertex.
            polygons.append([index - 1 if index >= 0 else seen + index for index in indices])
    return polygons


def _statements(text: str) -> list[str]:
    """The lines that are not blank, without their comments."""
    lines = (line.partition("#")[0].strip() for line in text.replace("\t", " ").split("\n"))
    return [line for line in lines if line]
