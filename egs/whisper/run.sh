#!/usr/bin/env bash
# Whisper is fine-tuned for a few steps with Hugging Face's Trainer.
# It needs torch, transformers and accelerate, and downloads openai/whisper-tiny (150 MB).
# The output goes to exp/. --stage N starts at stage N.
set -euo pipefail
cd "$(dirname "$0")"
. ./path.sh
. ../utils/stage.sh

exp=$PWD/exp

if [ "$stage" -le 1 ]; then
  echo "== 1. The demo's data directory becomes a set at Whisper's sampling rate"
  # The paths in the scp files start from the demo's folder.
  (cd ../demo && shar-pack --overwrite --features=none --resample=16000 --channel=mix data "$exp/set")
  shar-split --overwrite --by=speaker exp/set/ exp/lists/ train=rest dev=0.3
fi

if [ "$stage" -le 2 ]; then
  echo "== 2. Four steps of training. For several GPUs, start the same script with torchrun"
  "$python" local/finetune.py "shar,keys=exp/lists/train:exp/set/" exp/model "shar,keys=exp/lists/dev:exp/set/"
fi
