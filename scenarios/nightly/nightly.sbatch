#!/bin/bash
# Usage: sbatch nightly.sbatch [CONFIG]
# It uses the virtual environment in HARNESS_VENV, or else .venv beside the config, or else the PATH.
# The job's exit code is the harness's, so a failed gate is a failed job.
#SBATCH --job-name=harness-nightly
#SBATCH --nodes=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=64
#SBATCH --mem=0
#SBATCH --time=06:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=nightly-%j.log

set -u
config=${1:-harness.yaml}
# cron's PATH has neither harness nor vllm, and sbatch passes it on.
venv=${HARNESS_VENV:-$(dirname "$config")/.venv}
[[ $venv == /* ]] || venv=$PWD/$venv
export PATH=$venv/bin:$PATH
if ! command -v harness >/dev/null; then
    echo "error: harness is not in $venv/bin or on the PATH; set HARNESS_VENV" >&2
    exit 2
fi
# A requeued job keeps its id, and the same --out resumes.
out=$(dirname "$config")/runs/nightly-$SLURM_JOB_ID

out_of_time=false
# $!, because a signal may come after the harness has started and before `run` is set.
trap 'out_of_time=true; kill -TERM $!' USR1
trap 'kill -TERM $!' TERM
harness run "$config" --out "$out" &
run=$!

# A signal ends `wait` early, while the harness is still stopping its servers.
while kill -0 "$run" 2>/dev/null; do wait "$run"; done
wait "$run"
status=$?

if $out_of_time && ((${SLURM_RESTART_COUNT:-0} < 3)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
