#!/bin/bash
# A few videos to each array task, with the variables and files of the SignVerse pipeline (docs/migrating.md).
#   sbatch --array=0-99 slurm/extract_array.slurm manifest.txt [more options of rayjobs extract]

#SBATCH --job-name=rayjobs-array
#SBATCH --nodes=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# shellcheck disable=SC1090,SC2317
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

if [[ $# -gt 0 && $1 != --* ]]; then MANIFEST=$1; shift; fi
[[ -n $MANIFEST ]] || fail "name a manifest, as the first argument or in MANIFEST" 2
: "${VIDEOS_PER_JOB:=5}" "${RUNTIME_ROOT:=$PWD}"
[[ $VIDEOS_PER_JOB =~ ^[1-9][0-9]{0,8}$ ]] || fail "VIDEOS_PER_JOB must be a number above 0, not '$VIDEOS_PER_JOB'" 2
first=$((${SLURM_ARRAY_TASK_ID:-0} * VIDEOS_PER_JOB + 1))
last=$((first + VIDEOS_PER_JOB - 1))

# In the shell, so that it also happens when the environment is broken or Python is killed.
remove_claims() {
  local id folder=${CLAIM_DIR:-${STATE_ROOT:-$RUNTIME_ROOT}/slurm/state/claims}
  while read -r id || [[ -n $id ]]; do
    id=${id##*/}
    case ${id,,} in *.mp4 | *.mkv | *.webm | *.mov) id=${id%.*} ;; esac
    rm -f -- "$folder/$id.claim"
  done < <(tr -d '\000\r"' <"$MANIFEST" | LC_ALL=C sed -En "1s/^(\xEF\xBB\xBF|\xFF\xFE|\xFE\xFF)//; $first,${last}p")
}
[[ -f $MANIFEST ]] && trap remove_claims EXIT

for name in $RAYJOBS_MODULES; do run_module load "$name"; done
if [[ -n $CONDA_ENV ]]; then
  activate_conda "$CONDA_ENV"
  # The system's libstdc++ is often too old for the environment's packages.
  export LD_LIBRARY_PATH=$CONDA_PREFIX/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
elif ! command -v rayjobs >/dev/null; then
  # Slurm runs a copy of this file, and only the controller knows where the original lies.
  original=$(squeue --noheader --jobs="$SLURM_JOB_ID" --format=%o | head -n1)
  PATH=$(dirname "$(realpath -m "${original/.slurm */.slurm}")")/../.venv/bin:$SLURM_SUBMIT_DIR/.venv/bin:$PATH
fi
command -v rayjobs >/dev/null || fail "no rayjobs on PATH or in the checkout's .venv; activate its environment, or set CONDA_ENV"

if [[ -n $TMP_ROOT ]]; then
  mkdir -p -- "$TMP_ROOT" || fail "cannot make TMP_ROOT"
  export TMPDIR=$TMP_ROOT
fi

export RUNTIME_ROOT
rayjobs array-task "$first" "$last" "$MANIFEST" "$@" &
task=$!
trap 'kill -USR1 $task' USR1
trap 'kill -TERM $task' TERM INT
# A signal ends `wait` early.
while wait $task; status=$?; kill -0 $task 2>/dev/null; do :; done
trap '' USR1 TERM INT # The task's id may soon be another process's.
exit $status
