import copy
import json
import subprocess
import sys
from dataclasses import astuple, replace
from itertools import combinations

import numpy as np
import onnxruntime
import pytest

import setaudit
from setaudit.commands.session import Session
from setaudit.commands.symmetry.gates import gates_of
from setaudit.commands.symmetry.options import SYMMETRIES, SymmetryOptions
from setaudit.commands.symmetry.recheck import recheck_symmetry
from setaudit.commands.symmetry.subject import roundness
from setaudit.distances.rigid.align import align
from setaudit.errors import InputError
from setaudit.report.plain import plain
from tests.support.geometry import ABOUT_ORIGIN, EXTENT, INVARIANT, PAIRWISE, clouds, write_model

QUICK = {"steps": 0, "trials": 1}


def run_onnx(path, *sets):
    session = onnxruntime.InferenceSession(path)
    return [session.run(None, {session.get_inputs()[0].name: np.float32([one])})[0][0] for one in sets]


def statuses(result):
    return [gate.status for gate in result.gates]


def distortion_status(result, limit):
    return gates_of(result, SymmetryOptions(max_distortion=limit))[0].status


@pytest.fixture(scope="module")
def planar(samples):
    return setaudit.symmetry(samples / "geometric/bilipschitz.onnx", clouds(8, 12, 2), steps=3, trials=1)


@pytest.fixture(scope="module")
def egnn(samples):
    return setaudit.symmetry(samples / "geometric/egnn.onnx", size=5, steps=5, trials=1)


def test_the_bi_lipschitz_sample_has_exponent_one(planar):
    assert astuple(planar.symmetries) == (True, True, True, False)
    assert planar.separation.metric == "procrustes-proper"
    assert planar.holder_exponent == pytest.approx(1, abs=0.1)
    assert 1 < planar.distortion < 10
    assert not [finding for finding in planar.findings if finding.severity != "note"]


def test_the_egnn_sample_has_exponent_two(egnn):
    assert all(astuple(egnn.symmetries)) and egnn.generated and egnn.separation.metric == "procrustes"
    exponents = {family.name: family.exponent for family in egnn.separation.families}
    assert exponents["generic"] == pytest.approx(1, abs=0.1)
    assert exponents["theorem 2.4"] == pytest.approx(2, abs=0.1) == egnn.holder_exponent
    assert any("built on pairwise distances" in finding.advice for finding in egnn.findings)


def test_ratios_between_sets_equal_a_direct_computation(planar, samples):
    sets = clouds(8, 12, 2)
    outputs = run_onnx(samples / "geometric/bilipschitz.onnx", *sets)
    ratios = {
        (i, j): np.linalg.norm(outputs[i] - outputs[j]) / align(sets[i], sets[j], "procrustes-proper").value
        for i, j in combinations(range(8), 2)
    }
    found = planar.separation.between_sets
    assert found.pairs == 28 and (found.smallest.i, found.smallest.j) == min(ratios, key=ratios.get)
    distortion = max(ratios.values()) / min(ratios.values())
    assert found.distortion <= distortion <= found.distortion_ceiling < 1.001 * distortion


def test_the_search_finds_a_collision_that_replays(egnn, samples):
    pair = egnn.separation.collision
    first, second = run_onnx(samples / "geometric/egnn.onnx", pair.x, pair.y)
    assert align(pair.x, pair.y, "procrustes").value == pytest.approx(pair.distance)
    assert np.linalg.norm(first - second) / pair.distance < 0.1 * egnn.separation.between_sets.min_ratio


def test_the_distortion_gate_passes_only_on_the_safe_end(planar, egnn):
    ratios = planar.separation.overall
    between = (ratios.distortion + ratios.distortion_ceiling) / 2
    assert [distortion_status(planar, limit) for limit in (1.1, between, 100)] == ["fail", "unknown", "pass"]
    assert [distortion_status(egnn, limit) for limit in (100, 1e30)] == ["fail", "unknown"]


@pytest.mark.parametrize(
    "body, expected",
    [(ABOUT_ORIGIN, (True, False, True, True)), (EXTENT, (True, True, False, False))],
    ids=["about origin", "extent"],
)
def test_broken_symmetries_come_with_a_motion_that_replays(tmp_path, body, expected):
    path = write_model(tmp_path / "model.onnx", body)
    result = setaudit.symmetry(path, require=SYMMETRIES, max_distortion=1e9)
    assert astuple(result.symmetries) == expected
    assert statuses(result) == [*("pass" if holds else "fail" for holds in expected), "fail"]
    assert result.separation is None and result.holder_exponent is None
    for found in result.invariances:
        points = np.array(found.worst.points)
        moved = points[list(found.worst.order)] @ np.transpose(found.worst.matrix) + found.worst.shift
        before, after = run_onnx(path, points, moved)
        assert np.linalg.norm(before - after) == pytest.approx(found.change, abs=1e-6)


def test_a_faint_dependence_on_pose_is_not_taken_for_rounding(tmp_path):
    leak = EXTENT.replace("y =", "extent =") + "faint = Constant <value = float {1e-4}> ()\n"
    leak += "tiny = Mul(extent, faint)\n y = Concat <axis = 1> (shape, tiny)"
    result = setaudit.symmetry(write_model(tmp_path / "m.onnx", "p = Identity(x)" + PAIRWISE + leak))
    assert result.symmetries.translation and not result.symmetries.rotation


def test_order_dependence_is_found(tmp_path):
    path = write_model(tmp_path / "m.onnx", "z = CumSum(x, one)" + EXTENT.replace("(x)", "(z)"))
    assert statuses(setaudit.symmetry(path, require="permutation")) == ["fail"]


def test_symmetric_data_does_not_hide_a_chiral_model(samples):
    angles = np.arange(12) * np.pi / 6
    rings = [size * np.c_[np.cos(angles), np.sin(angles)] for size in (0.5, 1, 2)]
    result = setaudit.symmetry(samples / "geometric/bilipschitz.onnx", rings, **QUICK)
    assert not result.symmetries.reflection and result.invariances[3].worst.disturbed


def test_a_saturated_output_passes_no_gate(tmp_path):
    body = (
        EXTENT.replace("y =", "e =")
        + "far = Constant <value = float {50}> ()\n s = Add(e, far)\n y = Tanh(s)"
    )
    result = setaudit.symmetry(write_model(tmp_path / "m.onnx", body), require="rotation", max_distortion=9)
    assert statuses(result) == ["unknown", "unknown"] and result.exit_code == 3


def test_outputs_that_are_not_finite_pass_no_gate(tmp_path):
    body = ABOUT_ORIGIN.replace("Exp(scaled)", "Log(squared)")
    path, sets = write_model(tmp_path / "m.onnx", body), clouds()
    sets[2, 0] = 0
    result = setaudit.symmetry(path, sets, require="rotation")
    assert result.skipped_sets == 1 and statuses(result) == ["unknown"]
    with pytest.raises(InputError, match="not finite on any"):
        setaudit.symmetry(path, sets[2:3])


def test_other_features_stay_in_place_and_coordinates_can_be_named(tmp_path):
    body = """
        picked = Constant <value = int64[2] {1, 3}> ()
        p = Gather <axis = 2> (x, picked)
        others = Constant <value = int64[2] {0, 2}> ()
        features = Gather <axis = 2> (x, others)
        mean = ReduceMean <axes = [1], keepdims = 0> (features)
    """
    path = write_model(tmp_path / "m.onnx", body + PAIRWISE + "y = Concat <axis = 1> (shape, mean)", dim=4)
    default = setaudit.symmetry(path, clouds(dim=4), **QUICK)
    assert default.coordinates == (0, 1, 2) and not default.symmetries.rotation
    named = setaudit.symmetry(path, clouds(dim=4), coordinates="1,3", **QUICK)
    assert all(astuple(named.symmetries)) and named.holder_exponent == pytest.approx(2, abs=0.1)
    assert "features 1, 3" in setaudit.render(named, "markdown")


def test_a_model_invariant_in_every_feature_is_tested_in_all(tmp_path):
    path = write_model(tmp_path / "m.onnx", INVARIANT, dim=4)
    assert setaudit.symmetry(path, clouds(2, dim=4), **QUICK).coordinates == (0, 1, 2, 3)


def test_opaque_graphs_are_measured_above_float32_rounding(tmp_path):
    body = "p = Identity(x)" + PAIRWISE + "y = Atanh(shape)"
    result = setaudit.symmetry(
        write_model(tmp_path / "m.onnx", body, dim=2, size=6), clouds(3, dim=2), **QUICK
    )
    assert not result.separation.float64
    assert result.holder_exponent == pytest.approx(2, abs=0.15)


def test_collinear_sets_are_flagged_and_sizes_are_kept_apart(tmp_path):
    path = write_model(tmp_path / "m.onnx", INVARIANT)
    sets = [*clouds(3, 5), *clouds(2, 6), clouds(1, 5)[0] * [1, 1e-3, 1e-3], clouds(1, 1)[0]]
    result = setaudit.symmetry(path, sets, **QUICK)
    assert [one.set for one in result.degenerate] == [5]
    assert result.separation.between_sets.pairs == result.separation.equal_size_pairs == 6 + 1
    assert all(family.counted for family in result.separation.families)
    round_only = setaudit.symmetry(path, sets[:2], **QUICK).separation.families
    assert [family.name for family in round_only if not family.counted] == ["needle"]


def test_roundness_gives_the_c_of_omega():
    points = clouds(1, 20)[0] * [1, 0.2, 0.1] + 5
    centred = points - points.mean(0)
    c = np.linalg.norm(np.cross(centred[:, None], centred), axis=-1).max() / (centred**2).sum()
    assert roundness(points) / 20 == pytest.approx(c)
    assert roundness(np.outer(np.arange(5.0), [1, 2, 3])) < 1e-12


def test_recheck_accepts_a_report_and_catches_edits(egnn, samples):
    session, report = Session(samples / "geometric/egnn.onnx"), plain(egnn)

    def failures(*path, value=None):
        edited = place = copy.deepcopy(report)
        for key in path[:-1]:
            place = place[key]
        if path:
            place[path[-1]] = value
        return [one.name for one in recheck_symmetry(session, edited, None) if one.status != "pass"]

    assert failures() == []
    assert failures("symmetries", "rotation", value=False) == ["symmetry:rotation"]
    assert failures("invariances", 1, "change", value=0.5) == ["symmetry:translation"]
    assert failures("distortion", value=2.0) == ["symmetry:distortion"]
    assert failures("separation", "overall", "largest", "output_distance", value=9) == ["symmetry:distortion"]


def test_every_form_renders(planar):
    assert "Hölder exponent" in setaudit.render(planar, "markdown")
    assert "Every pair tried" in setaudit.render(planar, "html")
    assert "not measured" in setaudit.render(replace(planar, separation=None), "markdown")


def test_the_command_is_repeatable_and_needs_no_torch(samples, egnn):
    script = """
import sys
from setaudit.cli.main import main
code = main(sys.argv[1:])
sys.exit(99 if "torch" in sys.modules else code)
"""
    flags = [
        "--size",
        "5",
        "--steps",
        "5",
        "--trials",
        "1",
        "--jobs",
        "2",
        "--max-distortion",
        "100",
        "--json",
        "-",
    ]
    done = subprocess.run(
        [sys.executable, "-c", script, "symmetry", samples / "geometric/egnn.onnx", *flags],
        capture_output=True,
    )
    assert done.returncode == 1, done.stderr
    assert json.loads(done.stdout)["separation"] == plain(egnn)["separation"]


@pytest.mark.corpus
def test_the_published_pointnet_is_not_rotation_invariant(corpus):
    folder = corpus / "models/published/pointnet_modelnet40"
    result = setaudit.symmetry(folder / "model.onnx", folder / "data.npz", first=4, points=128, trials=1)
    assert result.symmetries.permutation and not result.symmetries.rotation
