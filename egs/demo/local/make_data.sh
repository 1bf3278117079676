#!/usr/bin/env bash
# Makes data/: synthesised speech, with features from Kaldi. It needs espeak-ng, sox and `make peers`.
set -euo pipefail
cd "$(dirname "$0")/.."
export LC_ALL=C
kaldi=${KALDI_BIN:-../../.peers/kaldi/bin}

rm -rf data
mkdir -p data/wav
while read -r utterance voice words; do
  espeak-ng -v "$voice" --stdout "$words" </dev/null | sox -D -V1 - -r 16000 -b 16 "data/wav/$utterance.wav" gain -3
  echo "$utterance data/wav/$utterance.wav" >>data/wav.scp
  echo "$utterance $words" >>data/text
  echo "$utterance ${utterance%-*}" >>data/utt2spk
done <<'END'
ada-01 en-us+f3 open the gate
ada-02 en-us+f3 seven red kites
bob-01 en-gb rain at noon
bob-02 en-gb pack the boxes
END
awk '{ of[$2] = of[$2] " " $1 } END { for (speaker in of) print speaker of[speaker] }' data/utt2spk | sort >data/spk2utt
"$kaldi/compute-fbank-feats" --dither=0 --num-mel-bins=40 scp:data/wav.scp ark,scp:data/feats.ark,data/feats.scp
