"""Run the examples of docs/python.md in the working folder, which has their pictures and videos."""

import doctest
import sys
from pathlib import Path

import rayjobs
from rayjobs.cluster.session import ray_session
from rayjobs.inputs.video_file import VideoFile
from rayjobs.mapping.inputs import read_inputs
from rayjobs.mapping.probing import probe

# A closing fence would count as output.
page = Path(sys.argv[1]).read_text().replace("```", "")
with ray_session(local=True, cpus=1):  # One for all of the examples, to save time.
    rayjobs.extract_poses("videos", "dataset", model="holistic", workers=1)
    # What an actor would give a stage that is mapped over the dataset.
    source = VideoFile.at(read_inputs(Path("dataset"), [], False, None, False, None)[1])
    names = {"rayjobs": rayjobs, "video": rayjobs.Video(source, probe(source, True).info), "out": Path()}
    examples = doctest.DocTestParser().get_doctest(page, names | {"__name__": "__main__"}, "page", None, 0)
    failed, tried = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
print(f"{tried - failed} passed, {failed} failed")
