#!/bin/sh
# The same job with stock tools, as a careful team would script it. Prints when the tests began and ended.
# PACKAGE=NAME TESTS=EXPRESSION stock.sh pip|uv PROJECT WORK INDEX_URL
set -eu
installer=$1 project=$2 work=$3 index=$4
rm -rf "$work"
mkdir "$work"
cp -r "$project" "$work/src"
cd "$work"
{
  python -m build --wheel --installer "$installer" --outdir built src
  auditwheel repair --exclude 'libtorch*' --exclude 'libc10*' --exclude 'libgomp*' -w dist built/*.whl
  twine check dist/*.whl
  if [ "$installer" = uv ]; then
    uv venv --python "$(command -v python)" env
    uv pip install --python env/bin/python dist/*.whl pytest
  else
    python -m venv env
    env/bin/pip install dist/*.whl pytest
  fi
  env/bin/python -c "import $PACKAGE"
  mkdir run
  cp -r src/tests src/pyproject.toml run
  started=$(date +%s.%N)
  (cd run && ../env/bin/python -m pytest tests -k "$TESTS")
  ended=$(date +%s.%N)
  twine upload --non-interactive -u any -p any --repository-url "$index" dist/*.whl
} >&2
echo "$started $ended"
