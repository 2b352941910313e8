"""The body of job.sh, the one script that every back end runs."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from rayjobs.experiments.code import Code
from rayjobs.experiments.runs import Backend, Run
from rayjobs.slurm.activation import Environment, setup_lines
from rayjobs.slurm.profiles import Profile
from rayjobs.slurm.sbatch import Resources, command_line, quote

_FREE_PORT = 'import socket; s = socket.socket(); s.bind(("", 0)); print(s.getsockname()[1])'
# Slurm 20.11 has no SLURM_GPUS_ON_NODE.
_GRANTED_GPUS = """$(awk -F, '{print NF}' <<<"${CUDA_VISIBLE_DEVICES:-0}")"""


@dataclass(frozen=True)
class JobScript:
    run: Run
    backend: Backend
    code: Code
    arguments: Sequence[str]
    resources: Resources
    profile: Profile
    environment: Environment
    torchrun: bool

    def body(self) -> list[str]:
        has_node_step = self.torchrun and self.backend is Backend.SLURM
        if has_node_step:
            launcher = [*self._srun(), self._itself("node")]
        elif self.torchrun or self._srun():
            launcher = [*self._srun(), *self._torchrun(), self._itself("worker")]
        else:
            launcher = []
        return [
            *(self._as_worker() if launcher else []),
            *(self._own_address() if self._srun() else []),
            *(self._as_node() if has_node_step else []),
            *self._slurm_bookkeeping(),
            *setup_lines(self.profile, self.environment),
            f"cd {quote(self.code.place_of(self.code.here))} || exit",
            self._python_path(),
            "export PYTHONUNBUFFERED=1",
            "",
            *(self._launch(launcher) if launcher else [self._command()]),
        ]

    def _command(self) -> str:
        arguments = (word.replace("{output_dir}", str(self.run.folder)) for word in self.arguments)
        line = command_line([*self.code.words(), *arguments])
        return f"{self.environment.python} {line}" if self.code.is_python() else line

    def _python_path(self) -> str:
        # PYTHONPATH cannot hold a colon, as a run's name can, but Python resolves relative entries.
        start = self.code.place_of(self.code.here)
        entries = (
            os.path.relpath(path, start) if ":" in str(path) else path for path in self.code.import_folders()
        )
        folders = quote(":".join(map(str, entries)))
        return f"export PYTHONPATH={folders}${{PYTHONPATH:+:$PYTHONPATH}}"

    def _slurm_bookkeeping(self) -> list[str]:
        if self.backend is not Backend.SLURM:
            return ["[[ $SLURM_JOB_ID ]] && export TRAIN_ON_CLUSTER=1"]
        return [
            "# Slurm soon forgets a job, and not every site has sacct.",
            f"status_file={quote(self.run.status_file)}",
            'rm -f "$status_file"',
            """trap 'echo $? >"$status_file"' EXIT""",
            "trap 'exit 143' TERM",
            "export TRAIN_ON_CLUSTER=1",
        ]

    def _as_worker(self) -> list[str]:
        return [
            "# Each worker comes back here. torchrun would rewrite arguments that hold a $, and both it",
            "# and srun report a status of their own when one worker's failure ends the others.",
            f"first_failure={quote(self.run.first_failure_file)}",
            "if [[ $1 == worker ]]; then",
            "  trap : INT TERM USR1 USR2",
            f"  {self._command()} && exit",
            "  status=$?",
            '  set -o noclobber; echo $status 2>/dev/null >"$first_failure"',
            "  exit $status",
            "fi",
            "",
        ]

    def _itself(self, role: str) -> str:
        return f"bash {quote(self.run.script)} {role}"

    def _own_address(self) -> list[str]:
        python = quote(sys.executable)
        import_path = quote(os.environ.get("PYTHONPATH", ""))
        return [
            "# As a cluster chooses it: a host's name need not resolve, or may lead to a slow network.",
            "own_address() {",
            f"  [[ -x {python} ]] || {{ hostname; return; }}  # Nodes need not have rayjobs.",
            f'  PYTHONPATH={import_path} {python} -P -m rayjobs.slurm.network "$@"',
            "}",
            "",
        ]

    def _as_node(self) -> list[str]:
        return [
            "# srun comes back here on each node. torchrun would guess these two from the host's name.",
            "if [[ $1 == node ]]; then",
            '  PET_LOCAL_ADDR=$(own_address "$MASTER_ADDR:$MASTER_PORT") || exit',
            '  [[ $PET_LOCAL_ADDR == "$MASTER_ADDR" ]] && is_host=1 || is_host=0',
            "  export PET_LOCAL_ADDR PET_RDZV_CONF=is_host=$is_host",
            f"  exec {' '.join(self._torchrun())} {self._itself('worker')}",
            "fi",
            "",
        ]

    def _launch(self, launcher: list[str]) -> list[str]:
        lines = []
        if self.backend is Backend.SLURM:
            free_port = f"$({self.environment.python} -I -c {quote(_FREE_PORT)})"
            lines = [
                'rm -f "$first_failure"',
                "MASTER_ADDR=$(own_address) || exit",
                "export MASTER_ADDR NNODES=$SLURM_JOB_NUM_NODES",
                f"export MASTER_PORT=${{MASTER_PORT:-{free_port}}}",
            ]
        return [
            *lines,
            f"{' '.join(launcher)} && exit",
            "status=$?",
            'ls "${first_failure%/*}" >/dev/null  # NFS would remember that the file was missing.',
            '[[ -s $first_failure ]] && status=$(<"$first_failure")',
            'exit "$status"',
        ]

    def _srun(self) -> list[str]:
        """One process on one node needs no step, which leaves the script free to call srun itself."""
        raw = " ".join(self.resources.sbatch)
        needs_step = any(option in raw for option in ("--nodes", "--ntasks", "--signal"))
        if self.backend is not Backend.SLURM or not (self.torchrun or needs_step or self._nodes() > 1):
            return []
        # Since Slurm 22.05, srun does not inherit the CPUs of the job.
        srun = ["srun --kill-on-bad-exit=1 --export=ALL", "${SLURM_CPUS_PER_TASK:+-c $SLURM_CPUS_PER_TASK}"]
        return [*srun, '--ntasks="$NNODES" --ntasks-per-node=1'] if self.torchrun else srun

    def _torchrun(self) -> list[str]:
        if not self.torchrun:
            return []
        granted = _GRANTED_GPUS if self.backend is Backend.SLURM else 1
        return [
            f'torchrun --nnodes="$NNODES" --nproc_per_node={self.resources.gpus or granted}',
            '--rdzv_backend=c10d --rdzv_endpoint="$MASTER_ADDR:$MASTER_PORT"',
            quote(f"--rdzv_id={self.run.name}"),
            "--no_python",
        ]

    def _nodes(self) -> int:
        return self.resources.nodes or 1
