"""Stand-ins for users' training scripts."""

import json
import os

from hypothesis import strategies as st

# Leaves what it saw in $REPORT.
REPORTER = """
import json, os, sys
seen = {"argv": sys.argv[1:], "env": dict(os.environ), "cwd": os.getcwd(), "prefix": sys.prefix}
with open(os.environ["REPORT"], "w") as file:
    json.dump(seen, file)
print("reported")
"""

# gated.py FOLDER STATUS: runs until the test creates FOLDER/go.
GATED = """
import os, pathlib, sys, time
folder = pathlib.Path(sys.argv[1])
(folder / "started").write_text(str(os.getpid()))
while not (folder / "go").exists():
    time.sleep(0.05)
sys.exit(int(sys.argv[2]))
"""

ALL_REDUCE = """
import json, os, socket, sys
import torch
import torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor([dist.get_rank() + 1])
dist.all_reduce(total)
seen = {"total": total.item(), "host": socket.gethostname(), "argv": sys.argv[2:], "env": dict(os.environ)}
with open(f"{sys.argv[1]}/rank{dist.get_rank()}.json", "w") as file:
    json.dump(seen, file)
dist.destroy_process_group()
"""

AWKWARD_ARGUMENTS = [
    *("--", "", "two words", "it's", '"quoted"', "$(touch pwned)", "`id`", "$$", "${local_rank}", "*", "~"),
    *(
        "--name",
        "-n",
        "--n",
        "--help",
        "--dry-run",
        "a\r\nb",
        "\n#SBATCH --time=1\n",
        "\\",
        "é\udcff\x01\x7f",
    ),
]

arguments = st.lists(
    st.sampled_from(AWKWARD_ARGUMENTS)
    | st.text(st.characters(codec="utf-8", exclude_characters="\0"))
    | st.binary().map(lambda data: os.fsdecode(data.replace(b"\0", b""))),
    max_size=12,
)


def make_project(folder):
    folder.mkdir()
    for name, text in {"report.py": REPORTER, "gated.py": GATED, "all_reduce.py": ALL_REDUCE}.items():
        (folder / name).write_text(text)
    return folder


def read_json(path):
    return json.loads(path.read_text())
