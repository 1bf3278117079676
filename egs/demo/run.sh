#!/usr/bin/env bash
# Kaldi features into a Lhotse Shar set and back, byte for byte. The output goes to exp/.
set -euo pipefail
cd "$(dirname "$0")"
. ./path.sh

rm -rf exp
mkdir exp

echo "== Features that Kaldi computed go into a Shar set"
copy-feats scp:data/feats.scp shar:exp/shar/

echo "== The audio and the transcripts join them"
wav-copy scp:data/wav.scp shar:exp/shar/
copy-text ark:data/text shar:exp/shar/
ls exp/shar

echo "== The features come back as a Kaldi archive"
copy-feats shar:exp/shar/ ark,scp:exp/feats.ark,exp/feats.scp
cmp data/feats.ark exp/feats.ark
echo "exp/feats.ark has the same bytes as data/feats.ark."
echo "Lhotse opens the set with: CutSet.from_shar(in_dir='$PWD/exp/shar')"
