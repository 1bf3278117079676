# Source this from the recipe's folder. It puts the commands of this checkout first on the path.
export PATH="$PWD/../../bin:$PATH"
export LC_ALL=C

# A Python that has PyTorch, chosen as the commands choose theirs.
python=${KALDI_SHAR_PYTHON:-$PWD/../../.venv/bin/python}
[ -x "$python" ] || python=${KALDI_SHAR_PYTHON:-python3}
export PYTHONPATH="$PWD/../..${PYTHONPATH:+:$PYTHONPATH}"
