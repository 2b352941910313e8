from benchmarks.chaos import weather


def test_kills_of_actors_nodes_and_drivers_change_no_result(slurm_lab, tmp_path):
    made, problems = weather(slurm_lab, tmp_path, videos=30, kills=5, seed=1)
    assert problems == []
    assert made == {"actor": 3, "driver": 1, "node": 1}
