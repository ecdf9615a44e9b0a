# What compare and sweep share. They set $saved, the file of measurements.
set -euo pipefail
cd "$(dirname "$0")/../.."
mpi=${MPI_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/ibex/mpi}
only=${ONLY:-}
only=" ${only//,/ } "
status=0
measured=false

prepare() {
  bench/rivals/install "$mpi"
  go build -o bin/ ./cmd/ib_bench ./cmd/ibex ./cmd/softroce ./bench/rivals
}

# wanted NAME[:ARG] reports whether ONLY names the workload, or is empty.
wanted() { [[ -z ${only// /} || $only == *" $1 "* || $only == *" ${1%%:*} "* ]]; }

# measure 'FLAGS' LINK NAME:ARG... runs the workloads that are wanted.
measure() {
  local flags link=$2 spec specs=() vm=()
  read -ra flags <<<"$1"
  for spec in "${@:3}"; do
    if wanted "$spec"; then specs+=("$spec"); fi
  done
  [ ${#specs[@]} -gt 0 ] || return 0
  [ "$link" != rc ] || vm=(bin/softroce run --)
  measured=true
  "${vm[@]}" "$PWD/bin/rivals" -mpi "$mpi" -ib_bench "$PWD/bin/ib_bench" "${common_flags[@]}" "${flags[@]}" \
    measure "$saved" "$link" "${specs[@]}" || status=1
}

# finish table|worst prints what is saved.
finish() {
  $measured || { echo "ONLY=$ONLY names none of the workloads in $0" >&2; exit 2; }
  bin/rivals "$1" "$saved"
}
