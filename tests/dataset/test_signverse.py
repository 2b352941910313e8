import pickle
import pickletools
import shutil
import zipfile

import numpy as np
import pytest

import rayjobs
from rayjobs.dataset import layout
from rayjobs.dataset.layout import Format
from rayjobs.dataset.loading import check_result
from rayjobs.dataset.poses import frames_of
from rayjobs.people import BODY, FACE, FEET, LEFT_HAND, LEFT_WRIST, RIGHT_HAND, RIGHT_WRIST, People
from tests.support.poses import (
    hands_are_on_wrists,
    old_payload,
    rewrite,
    store,
    store_old,
    store_result,
    three_people,
)


def as_old_readers_do(folder, name="poses.npz"):
    with np.load(folder / "npz" / name, allow_pickle=True) as file:
        return dict(file)


def assert_same_arrays(ours, theirs):
    assert list(ours) == list(theirs)
    for name, array in theirs.items():
        assert (type(ours[name]), ours[name].dtype, ours[name].shape) == (
            np.ndarray,
            array.dtype,
            array.shape,
        )
        if array.dtype == object:
            for payloads in zip(ours[name], array, strict=True):
                assert_same_arrays(*payloads)
        elif array.dtype.kind == "f":
            np.testing.assert_allclose(ours[name], array, atol=1e-6, err_msg=name)
        else:
            assert np.array_equal(ours[name], array), name


def marker_of(folder):
    return list((layout.marker_in(folder / "npz") | {"completed_at": None}).items())


def with_a_weak_shoulder():
    frames = three_people()
    frames[1].scores[1, 5] = 0.2
    return frames


def test_we_write_the_old_file_with_each_hand_on_its_owner(tmp_path):
    frames = with_a_weak_shoulder()
    mended = np.array([old_payload(people, mix_hands=False) for people in frames])
    theirs = store_old(tmp_path / "old", "clip", frames, stride=2, frame_payloads=mended)
    ours = store(tmp_path / "new", "clip", frames, Format.SIGNVERSE, stride=2)
    assert_same_arrays(as_old_readers_do(ours), as_old_readers_do(theirs))
    assert as_old_readers_do(ours)["frame_payloads"][1]["person_001_body_scores"][:3].tolist() == [18, -1, 20]
    assert marker_of(ours) == marker_of(theirs)


def test_we_write_the_per_frame_form(tmp_path):
    frames = with_a_weak_shoulder()
    ours = store(tmp_path / "new", "clip", frames, Format.SIGNVERSE_PER_FRAME, stride=2)
    for position, people in enumerate(frames):
        arrays = as_old_readers_do(ours, f"{1 + 2 * position:08d}.npz")
        assert_same_arrays(arrays, old_payload(people, mix_hands=False))
    assert marker_of(ours) == marker_of(store_old(tmp_path / "old", "clip", per_frame=True, stride=2))


def test_the_marker_names_settings_that_the_old_pipeline_lacks(tmp_path):
    store(tmp_path, "clip", format=Format.SIGNVERSE, precision="fp16", detect_every=1)
    marker = layout.read_marker(tmp_path, "clip")
    assert (marker["precision"], marker.get("detect_every")) == ("fp16", None)


def test_the_pickle_names_only_what_numpy_1_has(tmp_path):
    with zipfile.ZipFile(store(tmp_path, "clip", format=Format.SIGNVERSE) / "npz" / "poses.npz") as file:
        operations = list(pickletools.genops(file.read("frame_payloads.npy")[128:]))
    names = {argument for code, argument, _ in operations if "GLOBAL" in code.name}
    assert names == {"numpy.core.multiarray _reconstruct", "numpy ndarray", "numpy dtype"}
    assert max(code.proto for code, _, _ in operations) <= 3


@pytest.mark.parametrize("per_frame", [False, True])
@pytest.mark.parametrize("writer", ["old", "ours"])
def test_loading_puts_each_hand_on_its_owner(tmp_path, writer, per_frame):
    frames = with_a_weak_shoulder()
    if writer == "old":
        store_old(tmp_path, "clip", frames, per_frame=per_frame, stride=3)
    else:
        store(
            tmp_path, "clip", frames, Format.SIGNVERSE_PER_FRAME if per_frame else Format.SIGNVERSE, stride=3
        )
    poses, truth, kept = rayjobs.load(tmp_path / "clip"), People.concatenate(frames), np.r_[BODY, 23:133]
    np.testing.assert_allclose(poses.keypoints[:, kept], truth.keypoints[:, kept], atol=1e-3)
    assert np.array_equal(poses.scores[:, FACE.start :], truth.scores[:, FACE.start :])
    assert np.array_equal(poses.scores[:, BODY], truth.scores[:, BODY] > 0.3)
    assert not poses.scores[:, FEET].any()
    assert poses.frame_index.tolist() == [1, 4, 7, 10, 13, 16]
    assert poses.track_id.tolist() == [0, 1, 2] * 5
    assert check_result(tmp_path, "clip") is None


def test_a_file_of_ours_is_known_without_its_marker(tmp_path):
    frames = three_people()
    frames[0].keypoints[:, LEFT_HAND.start :] += 10_000 * np.random.default_rng(0).random((3, 42, 2))
    folder = store(tmp_path, "clip", frames, Format.SIGNVERSE)
    copy = shutil.copy(folder / "npz" / "poses.npz", tmp_path / "copy.npz")
    np.testing.assert_allclose(
        rayjobs.load(copy).frame(1).keypoints[:, 91:], frames[0].keypoints[:, 91:], 1e-6
    )


def test_a_file_of_ours_is_known_after_numpy_has_saved_it_again(tmp_path):
    rewrite(store(tmp_path, "clip", format=Format.SIGNVERSE))
    assert hands_are_on_wrists(rayjobs.load(tmp_path / "clip"))


@pytest.mark.parametrize(
    ("indices", "marker"),
    [
        ([], {"optimized_mode": False, "optimized_frame_stride": 4}),
        (np.repeat(range(1, 7), 2), {"decode_mode": "jpg-spill", "optimized_frame_stride": 4}),
        (np.tile(range(1, 7), 2), {}),
    ],
    ids=["empty", "each twice", "all twice"],
)
def test_empty_and_doubled_frame_numbers(tmp_path, indices, marker):
    folder = store_old(tmp_path, "clip", marker=marker, frame_indices=np.array(indices, np.int32))
    assert rayjobs.load(folder).frame_index.tolist() == [1, 2, 3, 4, 5, 6]
    assert check_result(tmp_path, "clip") is None


def test_payloads_that_other_tools_have_saved_again(tmp_path):
    def vary(payloads):
        for payload in payloads:
            for name, array in payload.items():
                payload[name] = np.asfortranarray(array, ">f8") if array.ndim else array[()]
            payload["frame_width"] = int(payload["frame_width"])
        return payloads

    rewrite(store_old(tmp_path, "clip"), frame_payloads=vary)
    assert hands_are_on_wrists(rayjobs.load(tmp_path / "clip"))


@pytest.mark.parametrize("form", ["signverse", "per frame", "native"])
def test_no_pickled_code_is_run(tmp_path, form):
    witness = tmp_path / "witness"

    class Touch:
        def __reduce__(self):
            return witness.touch, ()

    objects = np.array([Touch()] * 6)
    if form == "native":
        rewrite(store(tmp_path, "clip"), keypoints=lambda _: objects)
    else:
        store_old(tmp_path, "clip", per_frame=form == "per frame", frame_payloads=objects)
        np.savez(tmp_path / "clip" / "npz" / "00000002.npz", num_persons=objects)
    with pytest.raises(rayjobs.RayjobsError, match=r"was refused|holds pickled objects"):
        rayjobs.load(tmp_path / "clip")
    assert not witness.exists()
    pickle.loads(pickle.dumps(objects))
    assert witness.exists()


def test_real_hands_go_back_to_their_wrists(reference_data):
    keypoints = rayjobs.load(reference_data / "signverse" / "three_people").keypoints
    roots, wrists = keypoints[:, [LEFT_HAND.start, RIGHT_HAND.start]], keypoints[:, [LEFT_WRIST, RIGHT_WRIST]]
    assert np.linalg.norm(roots - wrists, axis=-1).max() < 10


def test_a_real_file_is_written_back_as_it_was_but_for_its_hands(reference_data, tmp_path):
    original = reference_data / "signverse" / "signer"
    poses, per_frame = rayjobs.load(original), rayjobs.load(reference_data / "signverse-per-frame" / "signer")
    assert np.array_equal(poses.keypoints, per_frame.keypoints)
    store_result(tmp_path, poses.meta, [frames_of(poses)], Format.SIGNVERSE)
    ours, theirs = as_old_readers_do(tmp_path / "signer"), as_old_readers_do(original)
    alone = np.diff(poses.person_offsets) == 1
    for arrays in (ours, theirs):
        arrays["frame_payloads"] = arrays["frame_payloads"][alone]
    assert_same_arrays(ours, theirs)
    assert marker_of(tmp_path / "signer") == marker_of(original)
