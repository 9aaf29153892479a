import pickle
import subprocess
import sys

import numpy as np
import pytest

from streamd.tracking.tracker import Tracker, TrackerSettings

SCRIPT = """
import sys, pickle
from numba.core.registry import CPUDispatcher
from streamd import load_model
from streamd.tracking.pictures import kv_view
from streamd.tracking.tracker import Tracker, TrackerSettings
from streamd.tracking.warmup import warm_up
from streamd.wire.frames import encode_frame

def loaded():
    kernels = {each for module in sys.modules.values() for each in vars(module).values() if type(each) is CPUDispatcher}
    return {(each.__name__, signature) for each in kernels for signature in each.signatures}

warm_up(sys.argv[2])
before, model = loaded(), load_model(sys.argv[1])
tracker = Tracker(model, TrackerSettings(estimator=sys.argv[2]))
for frame in pickle.load(sys.stdin.buffer):
    frame, track = tracker.answer(encode_frame(frame))
    kv_view(model, frame, track, tracker.comparison)
model.field(track.weights)
print(loaded() - before or "")
"""


@pytest.mark.parametrize("estimator", ["adaptive", "bilinear"])
def test_no_frame_needs_a_kernel_that_the_warm_up_missed(model_path, room_arc, estimator):
    frames = pickle.dumps(list(room_arc.frames())[:40])
    run = subprocess.run(
        [sys.executable, "-c", SCRIPT, model_path, estimator], input=frames, stdout=subprocess.PIPE, check=True
    )
    assert run.stdout.strip() == b""


def test_rehearsing_changes_no_estimate(model, room_arc):
    plain, rehearsed = (Tracker(model, TrackerSettings()) for _ in range(2))
    for frame in list(room_arc.frames())[:40]:
        track = plain.step(frame)
        assert rehearsed.step(frame) == track
        rehearsed.rehearse(frame, 200)
    assert np.isfinite(track.target_mm).all()
