import numpy as np
import onnx.parser
import onnxruntime

from rayjobs.models.mediapipe import with_refined_landmarks

PASS_THROUGH = """
<ir_version: 8, opset_import: ["" : 17]>
body (float[batch, 195] guess, float[batch, 39, 64, 64] maps)
    => (float[batch, 195] output_0, float[batch, 39, 64, 64] output_2)
{
    output_0 = Identity(guess)
    output_2 = Identity(maps)
}
"""


def test_a_landmark_moves_only_to_heat_that_is_strong_and_near():
    guess = np.tile(np.float32([100, 40, 1, 2, 3]), (1, 39, 1))
    maps = np.full((1, 39, 64, 64), -30, np.float32)
    maps[0, 0, 11, 23:25] = 30  # hot, two cells wide
    maps[0, 1, 11, 23] = -1  # too faint
    maps[0, 2, 11, 40] = 30  # too far
    model = with_refined_landmarks(onnx.parser.parse_model(PASS_THROUGH))
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])

    (landmarks,) = session.run(None, {"guess": guess.reshape(1, -1), "maps": maps})

    expected = [[94, 44, 1, 2, 3, 1], [100, 40, 1, 2, 3, 0.269], [100, 40, 1, 2, 3, 0]]
    np.testing.assert_allclose(landmarks[0, :3], expected, atol=0.001)
