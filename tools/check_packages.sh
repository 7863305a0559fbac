#!/bin/sh
# Install the wheel, the sdist and a git URL, each into a clean environment outside the checkout,
# and run the README's example there. All three are made from the last commit.
# Usage: check_packages.sh PYTHON TORCH_REQUIREMENT
set -eu
python=$(command -v "$1")
torch=$2
root=$(cd "$(dirname "$0")/.." && pwd)
commit=$(git -C "$root" rev-parse HEAD)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH

mkdir "$work/source"
git -C "$root" archive "$commit" | tar -x -C "$work/source"
"$python" -m venv "$work/builder"
cd "$work"
builder/bin/python -m pip install -q build
# The wheel is built from the sdist, so a file that the sdist lacks is missed in both.
builder/bin/python -m build --outdir dist source >build.log 2>&1 || { cat build.log; exit 1; }

for package in dist/*.whl dist/*.tar.gz "git+file://$root@$commit"; do
    echo "== $package"
    builder/bin/python -m venv --clear env
    env/bin/python -m pip install -q --no-compile "$torch"
    env/bin/python -m pip install -q --no-compile "$package"
    env/bin/python -m pip check
    env/bin/python source/tools/run_snippets.py source/README.md
done
