"""The holistic model's networks, made from the TFLite files in Google's wheel."""

import onnx

from rayjobs.models.heat_maps import with_refined_landmarks
from rayjobs.models.tflite_to_onnx import convert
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
