#!/usr/bin/env bash
# Makes every accelerator figure that docs/results.md lists. Run it again to continue.
#   scripts/gpu_figures.sh NWPU_FOLDER OVERLAPPING_TEST_IMAGES.txt [OUTPUT_FOLDER]
set -euo pipefail
nwpu=${1:?the NWPU VHR-10 folder} overlapping=${2:?the list of overlapping test images}
out=${3:-runs/gpu}
scripts=$(dirname "$0")

for config in "$scripts/sweeps/nwpu_sr.py" superyolo_nwpu:paper "$scripts/sweeps/nwpu_gates.py"; do
  python -m rsjax.main sweep --config "$config" --config.data.root="$nwpu" --workdir "$out"
done

python -m rsjax.main sweep --config "$scripts/sweeps/nwpu_recipe.py" --config.data.root="$nwpu" \
  --workdir "$out/tuning"

for run in "$out"/runs/*/*/; do
  python -m rsjax.main evaluate --model "$run" --workdir "$run/without-overlap" \
    --config.data.exclude="$overlapping"
done

python "$scripts/large_scene.py" --config superyolo | tee "$out/large_scene.txt"
python "$scripts/unusual_inputs.py" | tee "$out/unusual_inputs.txt"
python "$scripts/benchmark.py" --nwpu "$nwpu" --json "$out/benchmark.json"
