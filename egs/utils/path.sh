# Each recipe's path.sh sources this from its own folder. It puts this checkout first on the paths.
export PATH="$PWD/../../bin:$PATH"
export PYTHONPATH="$PWD/../..${PYTHONPATH:+:$PYTHONPATH}"
export LC_ALL=C

# The Python that the commands use.
python=${KALDI_SHAR_PYTHON:-$PWD/../../.venv/bin/python}
command -v "$python" >/dev/null || python=python3
