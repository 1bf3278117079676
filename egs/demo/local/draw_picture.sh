#!/usr/bin/env bash
# Draws docs/plot.png, the picture of shar-plot in the manual, from the demo's audio. It needs the `plot` extra.
set -euo pipefail
cd "$(dirname "$0")/.."
. ./path.sh
picture=${1:-../../docs/plot.png}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
set=$work/set/

wav-copy scp:data/wav.scp "shar:$set"
copy-text ark:data/text "shar:$set"
compute-fbank-feats --num-mel-bins=80 "shar:$set" "shar:$set"
compute-mfcc-feats "shar:$set" ark:- | compute-vad --vad-energy-threshold=9 ark:- ark,t:- |
  tr -d '[]' | copy-int-vector ark:- "shar,field=vad:$set"
shar-plot "$set" ada-02 "$picture"
