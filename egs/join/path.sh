# Source this from the recipe's folder. It puts the commands of this checkout first on the path.
export PATH="$PWD/../../bin:$PATH"
export LC_ALL=C
export PYTHONPATH="$PWD/../..${PYTHONPATH:+:$PYTHONPATH}"
# The Python that the commands use.
python=${KALDI_SHAR_PYTHON:-$PWD/../../.venv/bin/python}
command -v "$python" >/dev/null || python=python3
