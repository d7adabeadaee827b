"""Seeded selections of public data."""

from pathlib import Path

import numpy as np
import onnxruntime

from setaudit.arrays import Floats
from setaudit.data.collection import SetCollection


def clouds(corpus: Path, count: int) -> SetCollection:
    """ModelNet10 clouds of 100 points. Past the number of shapes, other points of them are used."""
    points = np.load(corpus / "data/modelnet10/modelnet10_voxelsurface_256.npz")["points"]
    points = points[np.random.default_rng(0).permutation(len(points))]
    views = np.concatenate([points[:, :100], points[:, 100:200], points[:, -100:]])
    return SetCollection.from_sets(views[:count])


def dense_clouds(corpus: Path) -> SetCollection:
    """101 ModelNet10 clouds of 1,024 points."""
    points = np.load(corpus / "data/modelnet10/modelnet10_mesh_1024.npz")["points"]
    return SetCollection.from_sets(points[np.random.default_rng(0).permutation(len(points))[:101]])


def texts(corpus: Path, name: str, count: int, words: range) -> SetCollection:
    """Texts as sets of 300-d word vectors."""
    stored = np.load(corpus / "data" / name / f"{name}.npz")
    offsets, tokens = stored["offsets"].astype(np.int64), stored["token_ids"].astype(np.int64)
    sets = SetCollection(stored["table"].astype(np.float64), offsets, np.arange(len(offsets) - 1), tokens)
    fitting = np.flatnonzero(np.isin(sets.sizes, words))
    return sets.take(np.random.default_rng(0).permutation(fitting)[:count])


def model_path(corpus: Path, name: str) -> Path:
    return corpus / "models" / "benchmark" / f"{name}.onnx"


def outputs(corpus: Path, name: str, sets: SetCollection) -> Floats:
    session = onnxruntime.InferenceSession(model_path(corpus, name))
    points = np.array(list(sets), dtype=np.float32)
    return session.run(None, {session.get_inputs()[0].name: points})[0].astype(np.float64)
