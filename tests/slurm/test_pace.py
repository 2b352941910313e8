from types import SimpleNamespace

from rayjobs.slurm import queries


def test_a_wait_asks_seldom_unless_the_folder_has_news(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(queries, "time", clock)
    pace, asked = queries.Pace(), []
    for clock.now in (tick / 4 for tick in range(4 * 310)):
        asked += [clock.now] if pace.is_due("queued") else []
    assert asked[1] <= 1 and len([one for one in asked if one > 10]) <= 30
    assert pace.is_due("started")
