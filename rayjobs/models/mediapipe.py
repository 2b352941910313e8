"""The holistic model's networks, made from the TFLite files in Google's wheel."""

import onnx
import onnx.compose
import onnx.parser

from rayjobs.models.tflite_to_onnx import IR_VERSION, OPSET, convert
from rayjobs.models.wheels import Wheel, read_members

WHEEL = Wheel("mediapipe==0.10.21", "05dc4a9e593655a79558d05d6227d31018c2537a4bd3362b51e230cf22aecfe3")

_MEMBERS = {
    "detector": "mediapipe/modules/pose_detection/pose_detection.tflite",
    "body": "mediapipe/modules/pose_landmark/pose_landmark_full.tflite",
    "hand_crop": "mediapipe/modules/holistic_landmark/hand_recrop.tflite",
    "hand": "mediapipe/modules/hand_landmark/hand_landmark_full.tflite",
    "face": "mediapipe/modules/face_landmark/face_landmark.tflite",
}


def fetch_networks() -> dict[str, onnx.ModelProto]:
    """By role. Outputs that nothing reads, such as the body's segmentation, are left out."""
    members = read_members(WHEEL, _MEMBERS.values())
    files = {role: members[name] for role, name in _MEMBERS.items()}
    return {
        "detector": convert(files["detector"], outputs=(0, 1), any_size=True),
        "body": with_refined_landmarks(convert(files["body"], outputs=(0, 1, 3))),
        "hand_crop": convert(files["hand_crop"], outputs=(0,)),
        "hand": convert(files["hand"], outputs=(0, 1)),
        "face": convert(files["face"], outputs=(0, 1)),
    }


# Each landmark moves to its heat map's centre of mass within seven cells, if the map is hot there.
# The window's edges are soft, so that a rounding error cannot make the answer jump.
_STAGE = """
refine (float[batch, 195] flat, float[batch, 39, 64, 64] logits) => (float[batch, 39, 6] landmarks)
<
    int64[3] five_each = {0, 39, 5}, int64[3] columns = {1, 1, 3}, int64[1] row_axis = {2},
    int64[1] column_axis = {3},
    float zero = {0}, float one = {1}, float cells = {64}, float cell_px = {4}, float reach = {4},
    float middle = {0.5}, float cold = {0.4}, float steepness = {5}, float tiny = {0.000001}
>
{
    rows = Reshape(flat, five_each)
    x, y, rest = Split<axis = 2>(rows, columns)
    index = Range(zero, cells, one)
    centres = Add(index, middle)
    WINDOWS
    heat = Sigmoid(logits)
    across = Unsqueeze(x_window, row_axis)
    down = Unsqueeze(y_window, column_axis)
    band = Mul(heat, across)
    near = Mul(band, down)
    peak_4d = GlobalMaxPool(near)
    peak = Squeeze(peak_4d, column_axis)
    x_mass = ReduceSum<keepdims = 0>(near, row_axis)
    y_mass = ReduceSum<keepdims = 0>(near, column_axis)
    mass = ReduceSum(x_mass, row_axis)
    safe_mass = Add(mass, tiny)
    warmth = Sub(peak, cold)
    steep = Mul(warmth, steepness)
    trust = Clip(steep, zero, one)
    MOVES
    landmarks = Concat<axis = 2>(x_new, y_new, rest, peak)
}
"""
_WINDOW = """
    {0}_cell = Div({0}, cell_px)
    {0}_offset = Sub(centres, {0}_cell)
    {0}_distance = Abs({0}_offset)
    {0}_inside = Sub(reach, {0}_distance)
    {0}_window = Clip({0}_inside, zero, one)
"""
_MOVE = """
    {0}_weighted = Mul({0}_mass, index)
    {0}_moment = ReduceSum({0}_weighted, row_axis)
    {0}_mean = Div({0}_moment, safe_mass)
    {0}_hot = Mul({0}_mean, cell_px)
    {0}_gap = Sub({0}_hot, {0})
    {0}_step = Mul({0}_gap, trust)
    {0}_new = Add({0}, {0}_step)
"""


def with_refined_landmarks(body: onnx.ModelProto) -> onnx.ModelProto:
    """From landmarks, presence and heat maps to presence and (N, 39, 6) landmarks.

    A landmark is x, y, z, the logits of its visibility and its presence, and its heat from 0 to 1.
    """
    text = _STAGE
    for mark, lines in (("WINDOWS", _WINDOW), ("MOVES", _MOVE)):
        text = text.replace(mark, lines.format("x") + lines.format("y"))
    stage = onnx.parser.parse_model(f'<ir_version: {IR_VERSION}, opset_import: ["" : {OPSET}]>{text}')
    return onnx.compose.merge_models(body, stage, [("output_0", "flat"), ("output_2", "logits")])
