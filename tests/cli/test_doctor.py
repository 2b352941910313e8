from tests.support.commands import rayjobs
from tests.support.packages import install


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


def test_a_pytorch_for_cuda_13_is_named_even_on_a_login_node(tmp_path):
    install(tmp_path / "site", "nvidia-cudnn-cu12==9.10.2.21", "nvidia-cudnn-cu13==9.24.0.43")
    variables = {"PATH": tmp_path, "PYTHONPATH": tmp_path / "site", "RAYJOBS_CACHE": tmp_path / "cache"}
    login, node = (rayjobs("doctor", env=variables | {"CUDA_VISIBLE_DEVICES": gpus}) for gpus in ("", "99"))

    cause = "GPU libraries: nvidia-cudnn-cu13 has overwritten nvidia-cudnn-cu12\n      Give rayjobs[gpu] an"
    assert f"note  {cause}" in login.stdout and f"FAIL  {cause}" in node.stdout
