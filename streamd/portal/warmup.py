"""Judge made-up images once, so that no real one waits for the compiler."""

import contextlib

import numpy as np
from scipy import ndimage

from streamd.formats.unusable import UnusableImageError
from streamd.geometry.plane import Picture, Plane
from streamd.portal.checker import Checker
from streamd.portal.fluence import fluence
from streamd.portal.reference import Reference


def warm_up(checker: Checker) -> None:
    plane, rng = Plane((96, 96), (1.0, 1.0)), np.random.default_rng(0)
    values = ndimage.gaussian_filter(np.pad(np.ones((56, 56), np.float32), 20), 1.5)
    faulty = values * (1 + rng.normal(0, 0.003, plane.shape) + rng.normal(0, 0.005, 96)).astype(np.float32)
    faulty[40:50, 40:50] *= 1.1
    Checker(Reference(mean=Picture(values, plane), beams=[]), checker.limits).judge(Picture(faulty, plane))
    for beam in checker.reference.beams[:1]:
        fluence(beam, plane)
        with contextlib.suppress(UnusableImageError):
            checker.judge(Picture(faulty, plane), beam=beam.number)
