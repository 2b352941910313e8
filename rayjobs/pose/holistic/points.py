"""Which of MediaPipe's landmarks stand for the 133 points."""

# The body network's landmarks. After the first 33 come two that frame the person for the next crop.
BODY_LANDMARKS = 33
HIP_CENTRE, ABOVE_HEAD = 33, 34
HEAD = list(range(11))
NOSE, LEFT_EYE, RIGHT_EYE = 0, 2, 5
SHOULDERS, WRISTS = [11, 12], [15, 16]  # left, then right
LITTLE_FINGERS, FOREFINGERS, HIPS = [17, 18], [19, 20], [23, 24]

BODY_FROM_LANDMARKS = {
    **dict(enumerate((0, 2, 5, 7, 8, 11, 12, 13, 14, 15, 16, 23, 24, 25, 26, 27, 28))),
    **{17: 31, 19: 29, 20: 32, 22: 30},  # big toes and heels; there are no little toes
}

FACE_FROM_MESH = [
    *(127, 234, 93, 132, 58, 136, 150, 176, 152, 400, 379, 365, 288, 361, 323, 454, 356),  # jaw
    *(70, 63, 105, 66, 107, 336, 296, 334, 293, 300),  # brows
    *(168, 197, 5, 4, 98, 97, 2, 326, 327),  # nose
    *(33, 160, 158, 133, 153, 144, 362, 385, 387, 263, 373, 380),  # eyes
    *(61, 39, 37, 0, 267, 269, 291, 405, 314, 17, 84, 181),  # outer lips
    *(78, 82, 13, 312, 308, 317, 14, 87),  # inner lips
]
MESH_RIGHT_EYE, MESH_LEFT_EYE = 33, 263
