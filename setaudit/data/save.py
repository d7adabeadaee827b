"""Writes sets as an .npz file that every command reads."""

import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from setaudit.data.collection import SetCollection
from setaudit.files import atomic_write


def save_sets(path: str | os.PathLike[str], sets: SetCollection) -> None:
    """Write the sets in float64, with their labels and extras. `source_index` holds their `ids`."""
    class_names = None if sets.class_names is None else np.array(sets.class_names, dtype=str)
    elements, labels = _elements(sets), sets.element_labels
    if labels is not None and "points" in elements:
        labels = labels.reshape(len(sets), -1)
    arrays = {
        **sets.extras,
        **elements,
        "element_labels": labels,
        "labels": sets.labels,
        "targets": sets.targets,
        "class_names": class_names,
        "source_index": sets.ids,
    }
    # np.savez would stamp the time into the file, and take an extra called `file` for its own argument.
    with atomic_write(Path(path)) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, array in arrays.items():
            if array is not None:
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, np.ascontiguousarray(array), allow_pickle=False)


def _elements(sets: SetCollection) -> dict[str, NDArray[Any] | None]:
    if sets.tokens is not None:
        return {"token_ids": sets.tokens, "offsets": sets.offsets, "table": sets.rows if sets.dim else None}
    size = int(sets.sizes[0])
    # Square sets stay flat, where the features' axis cannot be mistaken.
    if np.all(sets.sizes == size) and size != sets.dim:
        return {"points": sets.rows.reshape(len(sets), size, sets.dim)}
    return {"values": sets.rows, "offsets": sets.offsets}
