#!/usr/bin/env bash
# Writes DIR/SPEAKER/SPEAKER-talk.flac for four speakers. The talks of ada and ben get subtitles.
set -euo pipefail
dir=$1
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

clock() { awk -v at="$1" 'BEGIN { printf "00:%02d:%06.3f", at / 60, at % 60 }'; }

# Each line has a speaker, a voice of espeak-ng, the words per minute, and what is said. Three seconds of silence follow it.
rm -rf "$dir"
while read -r speaker voice speed words; do
  mkdir -p "$dir/$speaker"
  talk=$dir/$speaker/$speaker-talk
  espeak-ng -v "$voice" -s "$speed" -w "$work/line.wav" "$words"
  start=0 before=()
  if [ -e "$talk.flac" ]; then start=$(soxi -D "$talk.flac") before=("$talk.flac"); fi
  sox -D "${before[@]}" "$work/line.wav" "$work/talk.flac" pad 0 3
  mv "$work/talk.flac" "$talk.flac"
  if [[ $speaker =~ ada|ben ]]; then
    end=$(soxi -D "$talk.flac" | awk '{ print $1 - 3 }')
    printf '%s --> %s\n%s\n\n' "$(clock "$start")" "$(clock "$end")" "$words" >>"$talk.srt"
  fi
done <<'LINES'
ada en-us+f3 140 The weather is very nice today.
ada en-us+f3 140 I would like a cup of coffee, please.
ben en-gb 140 Thank you very much for your help.
ben en-gb 140 The children are playing in the garden.
cyd en-us 140 Please open the door and come in.
cyd en-us 140 We are going to the station in the morning.
cyd en-us 300 Plimbo drezh oonk tavvy skroom.
dov en-us+m3 140 This is the first day of the new year.
dov en-us+m3 140 Can you tell me what time it is?
dov en-us+m3 300 Zibble krunt ophlo wemsk jarp.
LINES
