from rayjobs.storage.leases import claimed_keys
from tests.support.clusters import Corpus
from tests.support.corpora import events
from tests.support.slurm_lab import CLUSTER_SCRIPT


def test_a_lost_nodes_work_runs_elsewhere_uncharged_and_a_late_node_gets_work(
    slurm_lab, tmp_path, marker_model
):
    corpus = Corpus(tmp_path, marker_model)
    corpus.list_endless_videos()
    small = ("--nodelist=n1,n2", "--nodes=2", "--gres=gpu:0", "--cpus-per-task=1")
    job = slurm_lab.sbatch(*small, CLUSTER_SCRIPT, *corpus.extract("--max-video-tries=1"), cwd=tmp_path)

    def segments_of_n2():
        return sum(event["host"] == "n2" for event in events(corpus.dataset, "segment"))

    slurm_lab.wait_until(segments_of_n2, "work on n2")
    slurm_lab.power_off("n2")
    under_way = claimed_keys(corpus.dataset / ".rayjobs")
    slurm_lab.wait_for_log(job, "n2 was lost; its work goes to other nodes")
    slurm_lab.wait_until(lambda: under_way <= set(corpus.done()), "n2's videos to be finished")
    assert under_way and not events(corpus.dataset, "skipped")

    before = segments_of_n2()
    slurm_lab.power_on("n2")
    slurm_lab.wait_until(lambda: segments_of_n2() > before, "work on n2 again")
    assert slurm_lab.job(job)["Restarts"] == "0"
