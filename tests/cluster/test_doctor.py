from tests.support.commands import rayjobs


def test_a_laptop_is_fine_and_is_told_what_it_lacks(tmp_path):
    laptop = {"PATH": tmp_path, "RAYJOBS_CACHE": tmp_path / "cache", "CUDA_VISIBLE_DEVICES": ""}
    done = rayjobs("doctor", env=laptop, cwd=tmp_path)

    assert done.returncode == 0, done.stdout + done.stderr
    for text in ("Slurm: is not set up", "rayjobs models pull dwpose", "no session or kernel was run"):
        assert text in done.stdout
    assert list(tmp_path.iterdir()) == []


def test_each_failure_comes_with_its_remedy(tmp_path):
    (tmp_path / "file").touch()
    # No machine has this GPU, so CUDA really fails to start.
    broken = {"PATH": tmp_path, "RAYJOBS_HOME": tmp_path / "file/home", "CUDA_VISIBLE_DEVICES": "99"}
    done = rayjobs("doctor", env=broken | {"RAYJOBS_CACHE": tmp_path / "cache"}, cwd=tmp_path)
    lines = done.stdout.splitlines()
    failures = {
        line.partition(":")[0]: lines[n + 1] for n, line in enumerate(lines) if line.startswith("FAIL")
    }

    assert (done.returncode, list(failures)) == (1, ["FAIL  cluster folder", "FAIL  GPU 99"])
    assert "RAYJOBS_HOME" in failures["FAIL  cluster folder"] and "nvidia-smi" in failures["FAIL  GPU 99"]
    assert "the GPU did not start" in done.stdout
