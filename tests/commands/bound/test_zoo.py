import json
import subprocess
import sys

import pytest

from benchmarks.zoo_soundness import agree, at_size, audit_export

pytestmark = pytest.mark.corpus

MODELS = ["pointnet", "tnet"]


@pytest.fixture(scope="module")
def zoo(corpus, tmp_path_factory):
    pytest.importorskip("torch")
    folder = tmp_path_factory.mktemp("zoo")
    command = [sys.executable, corpus / "zoo" / "make_zoo.py", folder, "--formats", "legacy17,trace", *MODELS]
    subprocess.run(command, check=True, capture_output=True)
    return folder


@pytest.mark.parametrize("name", MODELS)
def test_formats_agree_and_no_search_breaks_a_bound(zoo, name):
    exports = json.loads((zoo / "manifest.json").read_text())[name]["exports"].values()
    first, second = (audit_export(zoo / export["file"], effort=0.01) for export in exports)
    assert at_size(first) and agree(at_size(first), at_size(second), 1e-4)
    assert all(bound.gap >= 1 for bound in (*first.values(), *second.values()))
