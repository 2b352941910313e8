"""A map as a job for the engine."""

import pickle
import sys
from functools import partial
from pathlib import Path

from rayjobs.console import counted, say
from rayjobs.dataset.layout import check_output_folder
from rayjobs.dataset.provenance import Consent
from rayjobs.engine.job import Job, Placement
from rayjobs.errors import UsageError
from rayjobs.mapping.output import MapOutput
from rayjobs.mapping.stage import ChildSettings, ChildStage
from rayjobs.mapping.user_class import UserClass
from rayjobs.process.environment import portable_variables
from rayjobs.redaction import secrets_in


def map_job(user_class: UserClass, out: Path, consent: Consent, gpus: float, timeout_s: float | None) -> Job:
    """Raises UsageError now, so that nothing is submitted, or written into a folder that is not ours."""
    placement = _FixedGpus(gpus)
    check_output_folder(out)
    pickled = _pickled(user_class)  # so that only the child imports the user's code
    recipe = user_class.recipe()
    output = MapOutput(out.absolute(), recipe, consent)
    output.check()
    settings = ChildSettings(
        class_name=user_class.name,
        build_request=pickle.dumps((pickled, recipe.code if user_class.is_in_a_file else None)),
        variables=portable_variables(),
        working_folder=Path.cwd(),
        import_path=[str(Path.cwd())] if isinstance(user_class.target, str) else sys.path,
        secrets=secrets_in(user_class.settings),
        timeout_s=timeout_s,
        results=output.folder,
    )
    return Job("map", "done", partial(ChildStage, settings), output.folder, output, placement=placement)


class _FixedGpus(Placement):
    def __init__(self, gpus: float) -> None:
        if not (gpus == 0 or 0.01 <= gpus < 1 or (gpus >= 1 and float(gpus).is_integer())):
            raise UsageError(f"--gpus-per-actor must be a whole number, or from 0.01 to 1, not {gpus:g}")
        super().__init__()
        self._gpus = gpus
        self.wants_gpus = bool(gpus)

    def gpus_per_actor(self, node_gpus: int) -> float:
        if self._gpus > node_gpus:
            raise UsageError(
                f"--gpus-per-actor is {self._gpus:g}, and no node has more than {counted(node_gpus, 'GPU')}; "
                "ask Slurm for them with --gres=gpu:N"
            )
        if node_gpus and not self._gpus:
            say("note: the actors see no GPU; --gpus-per-actor 1 gives each one")
        return self._gpus

    def why_no_gpus(self) -> str:
        return "--gpus-per-actor is 0"


def _pickled(user_class: UserClass) -> bytes:
    if isinstance(user_class.target, str) and all(type(one) is str for one in user_class.settings.values()):
        return pickle.dumps(user_class)  # The command's, for which a login node need not import Ray.
    from ray import cloudpickle  # It also takes a class of a script or a notebook.

    try:
        return bytes(cloudpickle.dumps(user_class))  # type: ignore[no-untyped-call]
    except (TypeError, pickle.PicklingError) as error:
        raise UsageError(f"{user_class.name} or its settings can't be sent to the actors: {error}") from None
