#!/usr/bin/env bash
# A corpus is packed once, gains fields without its audio being rewritten, and goes back to Kaldi.
# The output goes to exp/. --stage N starts at stage N.
set -euo pipefail
cd "$(dirname "$0")"
. ./path.sh
. ../utils/stage.sh

exp=$PWD/exp
cd ../demo # The paths in its scp files start from there.

if [ "$stage" -le 1 ]; then
  echo "== 1. The audio, transcripts and speakers of a data directory become a Shar set"
  shar-pack --overwrite --features=none --shard-size=2 data "$exp/shar"
fi

if [ "$stage" -le 2 ]; then
  echo "== 2. Features are added"
  copy-feats scp:data/feats.scp ark:- | (cd "$exp" && copy-feats ark:- shar:shar/)
fi

cd "$exp"

if [ "$stage" -le 3 ]; then
  echo "== 3. Alignments are added. These are flat ones, which give each word an equal share of the frames"
  copy-text shar:shar/ ark:text
  feat-to-len shar:shar/ ark,t:- |
    awk 'NR == FNR { words[$1] = NF - 1; next }
         { printf "%s", $1; for (t = 0; t < $2; t++) printf " %d", 1 + t * words[$1] / $2; print "" }' text - |
    copy-int-vector ark:- shar,field=ali,frame-shift=0.01:shar/
fi

if [ "$stage" -le 4 ]; then
  echo "== 4. One transcript is corrected, and the others stay"
  echo "ada-01 open the gates" | copy-text ark:- shar,field=text:shar/
fi

if [ "$stage" -le 5 ]; then
  echo "== 5. The set becomes a data directory again"
  shar-unpack --overwrite shar data
  ls data
  cat data/text
fi
