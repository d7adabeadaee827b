"""Claims about one set, and their true worst case by search or brute force."""

import itertools

import numpy as np

from setaudit.network.evaluate import evaluate
from setaudit.proofs.certify.certifier import SetClaim
from tests.support.chains import cube

BOX = cube(2)
SCALE = np.array([1.0, 0.5])


def margins(net, sets, prediction):
    scores = evaluate(net, np.asarray(sets))
    return scores[:, prediction] - np.delete(scores, prediction, axis=1).max(axis=1)


def subject_of(net, points, clearance=0.0):
    classes, kept = np.eye(net.output.width), int(evaluate(net, points[None]).argmax())
    rows = np.delete(classes[kept] - classes, kept, axis=0)
    return SetClaim(points, rows, np.full(len(rows), clearance))


def least_moved(net, subject, radius, random):
    """The least margin that an evolutionary search over the balls finds."""
    best, record = np.zeros_like(subject.points), np.inf
    for spread_ in np.geomspace(2, 0.02, 12):
        steps = best + spread_ * random.normal(size=(96, *best.shape))
        steps /= np.maximum(np.linalg.norm(steps, axis=-1, keepdims=True), 1)
        found = margins(net, subject.points + radius * SCALE * steps, subject.rows[0].argmax())
        if found.min() < record:
            best, record = steps[found.argmin()], found.min()
    return record


def least_edited(net, subject, threat, new):
    """The least margin over every way to drop elements and to add some of `new`."""
    points = subject.points
    sets = [
        np.vstack([points[list(kept)], *added])
        for kept in itertools.combinations(range(len(points)), len(points) - threat.dropped)
        for added in itertools.combinations_with_replacement(points if threat.copies else new, threat.added)
    ]
    return margins(net, sets, subject.rows[0].argmax()).min()


def grid(count):
    return np.array(list(itertools.product(np.linspace(-1, 1, count), repeat=2)))
