#!/usr/bin/env bash
# Long recordings are cut into segments. Whisper labels those with no subtitles, and its confidence filters them.
# It needs espeak-ng, sox, torch and transformers, and downloads openai/whisper-tiny (150 MB).
# The output goes to exp/. --stage N starts at stage N.
set -euo pipefail
cd "$(dirname "$0")"
. ./path.sh
. ../utils/stage.sh

usable="shar,where=labelled_by is None or confidence >= 0.6:exp/set/"

if [ "$stage" -le 1 ]; then
  echo "== 1. Four synthetic speakers give a talk each. Two have subtitles, and the other two end in babble"
  local/synthesize.sh exp/audio
fi

if [ "$stage" -le 2 ]; then
  echo "== 2. The talks become segments at Whisper's sampling rate, by their subtitles or else at their pauses"
  shar-pack --overwrite --group-supervisions=30 --split-at-pauses=30 --resample=16000 --speaker=top_folder \
    --shard-size=6 exp/audio exp/set
fi

if [ "$stage" -le 3 ]; then
  echo "== 3. The model adds the missing transcripts. If this is interrupted, --stage 3 goes on from there"
  shar-map --resume --fields=recording --batch-size=6 local/label.py:Transcribe \
    "shar,where=text is None:exp/set/" shar:exp/set/
fi

if [ "$stage" -le 4 ]; then
  echo "== 4. The segments with subtitles or a confident label are split, with no speaker in both lists"
  shar-split --by=speaker --seed=0 "$usable" exp/lists train=rest dev=0.25
fi

if [ "$stage" -le 5 ]; then
  echo "== 5. The result. The transcripts with a confidence are model-labelled, and nobody has checked them"
  for list in train dev; do
    echo "-- $list"
    shar-list --fields=speaker,confidence,text "shar,keys=exp/lists/$list:exp/set/" | tee "exp/$list.tsv"
  done
fi
