#!/usr/bin/env bash
# Install into a clean environment outside the checkout, and use the product there.
# Usage: check_installation.sh wheel|git       (git installs the last commit)
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
uv=$root/.venv/bin/uv
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

package=git+file://$root
if [ "$1" = wheel ]; then
  "$uv" build --quiet --python "$root/.venv/bin/python" --out-dir dist "$root"
  package=$(echo dist/*.whl)
fi
"$uv" venv --quiet --python "$root/.venv/bin/python" env
"$uv" pip install --quiet --python env/bin/python "$package"

export PATH=$scratch/env/bin:$PATH FSTF_CACHE=$scratch/cache HF_HUB_OFFLINE=1
fstf train ldpnet --epochs 1 --episodes 2 --set pretrain.epochs=1 --set pretrain.episodes=2
fstf export --out served
mkdir -p photos/three photos/eight
cp runs/ldpnet/examples/3.png photos/three
cp runs/ldpnet/examples/8.png photos/eight
fstf explain --image photos/three --model ldpnet-resnet10 --support photos --out report.html
test -s served/1/saved_model.pb
grep -q eight report.html
echo "The $1 installation works."
