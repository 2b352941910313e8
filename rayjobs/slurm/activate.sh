# shellcheck shell=bash disable=SC1090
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
