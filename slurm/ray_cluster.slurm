#!/bin/bash
# A Ray cluster inside one Slurm allocation. Any sbatch option goes on top of those below.
#   sbatch -N3 --gres=gpu:2 slurm/ray_cluster.slurm                    serves jobs until it is idle
#   sbatch slurm/ray_cluster.slurm extract manifest.txt --out dataset  runs one command, then ends
# RAYJOBS_MODULES names modules to load, and CONDA_ENV (with CONDA_SH) a conda environment.

#SBATCH --job-name=rayjobs-cluster
#SBATCH --comment=rayjobs-cluster
#SBATCH --nodes=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append

# shellcheck disable=SC1090
trap '' USR1 # Slurm's warning must not end the job before rayjobs is there to hear it.

# From here to the matching line below: a copy of rayjobs/slurm/activate.sh.
fail() { echo "rayjobs: $1" >&2; exit "${2:-1}"; }

# `module` is a shell function, which a batch shell has only where the site exports it.
run_module() {
  local init
  for init in "$MODULESHOME/init/bash" /etc/profile.d/{lmod,modules}.sh; do
    type module &>/dev/null || { [[ -r $init ]] && source "$init"; }
  done
  module "$@" || fail "could not $1 the module${2:+ }${2:-s}"
}

# Takes the environment's name or folder, and may take the conda or mamba that knows it.
activate_conda() {
  local name=$1 program=${2:-${CONDA_EXE:-${MAMBA_EXE:-conda}}} tool=conda hook
  if [[ -z $2 && -n $CONDA_SH ]]; then
    source "$CONDA_SH"
  elif [[ ${program##*/} == *mamba* ]]; then
    tool=${program##*/}
    hook=$("$program" shell hook --shell bash) && eval "$hook"
  else
    hook=$("$program" shell.bash hook) && eval "$hook"
  fi || fail "could not activate the environment $name: no conda was found; set CONDA_SH to your conda.sh"
  "$tool" activate "$name" || fail "could not activate the environment $name"
  # conda puts its folder where the last one stood, which may be behind a venv's.
  export PATH=$CONDA_PREFIX/bin:$PATH
}
# End of the copy.

for name in $RAYJOBS_MODULES; do run_module load "$name"; done
if [[ -n $CONDA_ENV ]]; then
  activate_conda "$CONDA_ENV"
elif ! command -v rayjobs >/dev/null; then
  # Slurm runs a copy of this file, and only the controller knows where the original lies.
  original=$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%o | head -n1)
  PATH=$(dirname "$(realpath -m "${original/.slurm */.slurm}")")/../.venv/bin:$SLURM_SUBMIT_DIR/.venv/bin:$PATH
fi
command -v rayjobs >/dev/null || fail "no rayjobs on PATH or in the checkout's .venv; activate its environment, or set CONDA_ENV"

exec rayjobs cluster serve "$@"
