import pytest

from rayjobs.errors import UsageError
from rayjobs.slurm.profiles import Profile, choose_profile
from rayjobs.slurm.sbatch import Resources

SITES = """
[profiles.north]
hosts = ["login*.north.example", "gpu-??"]
partition = "long"
time = 12:00:00
gpus = 2
gpu_type = "V100"
gpu-constraint = "gpu={type}"
sbatch = ["--exclusive"]

[profiles.south]
hosts = "south*"
time = 90
variables = { OMP_NUM_THREADS = 4 }
"""


@pytest.fixture
def write_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYJOBS_CONFIG", str(tmp_path / "rayjobs.toml"))
    return (tmp_path / "rayjobs.toml").write_text


@pytest.mark.parametrize(
    ("host", "name"),
    [("LOGIN2.north.example", "north"), ("gpu-01.elsewhere", "north"), ("south1", "south"), ("laptop", None)],
)
def test_the_host_picks_a_profile(write_settings, monkeypatch, host, name):
    write_settings(SITES)
    monkeypatch.setattr("socket.gethostname", lambda: host)
    assert choose_profile().name == name
    assert choose_profile("south").variables == {"OMP_NUM_THREADS": "4"}


def test_options_beat_the_profile_and_the_profile_beats_defaults(write_settings):
    write_settings(SITES)
    asked = Resources(gpus=4, sbatch=("--mail-type=END",))
    assert choose_profile("north").sbatch_options(asked, Resources(cpus=8, time="5")) == [
        *("--ntasks-per-node=1", "--cpus-per-task=8", "--gres=gpu:4", "--constraint=gpu=V100"),
        *("--time=12:00:00", "--partition=long", "--exclusive", "--mail-type=END"),
    ]


def test_without_profiles_there_is_an_empty_one():
    assert choose_profile() == Profile()


def test_an_unknown_name_gets_a_suggestion(write_settings):
    write_settings(SITES)
    with pytest.raises(UsageError, match="no profile 'nroth'; did you mean 'north'"):
        choose_profile("nroth")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('partiton = "a"', "unknown setting 'profiles.south.partiton'; did you mean 'partition'"),
        ("gpus = true", "'gpus': takes a whole number"),
        ("nodes = 0", "'nodes': nodes must be at least 1"),
        ('mem = "much"', "'mem': mem 'much' is not"),
        ('module-purge = "yes"', "'module-purge': takes true or false"),
        ('gpu-constraint = "gpu"', "'gpu-constraint': takes a text with {type}"),
        ('variables."A;B" = "1"', "'variables': 'A;B' cannot be"),
    ],
)
def test_a_wrong_setting_is_named_with_its_line(write_settings, line, cause):
    write_settings(f"[profiles.north]\ngpus = 1\n\n[profiles.south]\n{line}\n")
    with pytest.raises(UsageError) as refusal:
        choose_profile("north")
    assert f"rayjobs.toml, line 5: {cause}" in str(refusal.value)
