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
fail() { echo "rayjobs: $1" >&2; exit 1; }

for name in $RAYJOBS_MODULES; do
  for init in "$MODULESHOME/init/bash" /etc/profile.d/{lmod,modules}.sh; do
    type module &>/dev/null || { [[ -r $init ]] && source "$init"; }
  done
  module load "$name" || fail "could not load the module $name"
done

if [[ -n $CONDA_ENV ]]; then
  source "${CONDA_SH:-$("${CONDA_EXE:-conda}" info --base)/etc/profile.d/conda.sh}" || fail "set CONDA_SH to your conda.sh"
  conda activate "$CONDA_ENV" || fail "could not activate the conda environment $CONDA_ENV"
  PATH=$CONDA_PREFIX/bin:$PATH
elif ! command -v rayjobs >/dev/null; then
  # Slurm runs a copy of this file, and only the controller knows where the original lies.
  original=$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%o | head -n1)
  PATH=$(dirname "$(realpath -m "${original/.slurm */.slurm}")")/../.venv/bin:$SLURM_SUBMIT_DIR/.venv/bin:$PATH
fi
command -v rayjobs >/dev/null || fail "no rayjobs on PATH or in the checkout's .venv; activate its environment, or set CONDA_ENV"

exec rayjobs cluster serve "$@"
