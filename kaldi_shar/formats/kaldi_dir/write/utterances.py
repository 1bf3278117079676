"""How a cut becomes the utterances of a data directory, and their labels."""

from __future__ import annotations

import re
from collections import Counter
from itertools import islice
from typing import NamedTuple

from kaldi_shar.formats.kaldi_dir.read.tables import label_file
from kaldi_shar.formats.kaldi_dir.rules import text_faults
from kaldi_shar.formats.kaldi_dir.write.files import KaldiFiles
from kaldi_shar.formats.names import TidiedNames
from kaldi_shar.model import manifests
from kaldi_shar.model.item import Item
from kaldi_shar.model.manifests import SUPERVISION_FIELDS, Custom, CutLine, Supervision
from kaldi_shar.model.side_tables import SEGMENT_END, SEGMENT_START
from kaldi_shar.support import log

_BOOKKEEPING = (SEGMENT_START, SEGMENT_END, "shard_origin", "shar_epoch")  # Values in a cut that get no file.
_SPACE = re.compile(r"\s+", re.ASCII)
_MOST_FAULTS = 5
_GENDERS = {"m": "m", "male": "m", "f": "f", "female": "f"}
_WHOLE_WITHIN = 0.005  # Seconds by which a supervision may miss the ends of a cut that it covers.


class Utterance(NamedTuple):
    key: str
    speaker: str
    supervision: Supervision
    span: tuple[float, float] | None  # Seconds within the cut, unless it is the whole cut.


class Remarks:
    """What did not fit into the data directory as it was: names that were tidied, and all that the warnings tell."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.left_out: set[str] = set()
        self.refused_texts: dict[str, str] = {}  # Each fault that Kaldi would find, and the first key that has it.
        self.speaker_with_two_genders = ""  # The first one, if there are several.
        self.names = TidiedNames()

    def token(self, kind: str, name: object) -> str:
        """The name of a speaker, a recording or a language as one word, which no other has become."""
        return self.names.checked(kind, str(name), token(name))

    def report(self) -> None:
        for remark, times in self.counts.items():
            log.warn(f"{times} {remark}.")
        for fault, key in islice(self.refused_texts.items(), _MOST_FAULTS):
            log.warn(f"Kaldi will refuse the text of {key}: {fault}.")
        if self.left_out:
            log.warn(f"Left out: {', '.join(sorted(self.left_out))}.")


def token(text: object) -> str:
    return _SPACE.sub("_", str(text).strip(" ")) or "_"


def _with_fields(supervision: Supervision, item: Item, cut: CutLine) -> Supervision:
    """A stored field such as `text` wins over the supervision, and a value in `custom` fills a gap in it."""
    merged, custom = supervision.copy(), cut.get("custom", {})
    for name in SUPERVISION_FIELDS:
        if name in custom and (name in item.fields or supervision.get(name) is None):
            manifests.set_key(merged, name, custom[name])
    return merged


def add_utterances(files: KaldiFiles, item: Item, cut: CutLine, prefixed: bool, remarks: Remarks) -> list[Utterance]:
    """One for each supervision, or for the cut if it has none. With `prefixed`, a key starts with its speaker."""
    duration, several = cut["duration"], len(cut["supervisions"]) > 1
    utterances = []
    for supervision in cut["supervisions"] or [{"start": 0, "duration": duration}]:
        offset = supervision["start"]
        start, end = max(offset, 0), min(offset + supervision["duration"], duration)
        if end <= start and duration:
            remarks.counts["supervision(s) outside their cuts are left out"] += 1
            continue
        if max(-offset, offset + supervision["duration"] - duration) > _WHOLE_WITHIN:
            remarks.counts["supervision(s) reach beyond their cuts, so their text has words that the audio lacks"] += 1
        supervision = supervision if several else _with_fields(supervision, item, cut)
        name = supervision["id"] if several else item.key
        key = token(name)
        if key != name:
            remarks.counts["id(s) have _ in place of whitespace"] += 1
        speaker = None if supervision.get("speaker") is None else remarks.token("speaker", supervision["speaker"])
        if prefixed and speaker and not key.startswith(f"{speaker}-"):
            key = f"{speaker}-{key}"
        if several and files.get("utt2spk", key) is not None:
            key = f"{key}-{token(item.key)}"  # A supervision that runs through several cuts.
        if speaker is None:  # It becomes a speaker of its own.
            remarks.names.checked("speaker", f"{key} (an utterance with no speaker)", key)
        files.add("utt2spk", key, speaker or key)
        whole = start <= _WHOLE_WITHIN and duration - end <= _WHOLE_WITHIN
        utterances.append(Utterance(key, speaker or key, supervision, None if whole else (start, end)))
    return utterances


def _custom_values(cut: CutLine, supervision: Supervision) -> Custom:
    """The values in `custom` that no other file of the directory holds."""
    unwanted = {*_BOOKKEEPING}
    for field in manifests.data_fields(cut):
        unwanted.update((field, *manifests.companions(field)))
    return {
        name: value
        for name, value in ((supervision.get("custom") or {}) | (cut.get("custom") or {})).items()
        if name not in unwanted and not (name in supervision and name in SUPERVISION_FIELDS)
    }


def add_labels(files: KaldiFiles, cut: CutLine, utterance: Utterance, remarks: Remarks) -> None:
    key, speaker, supervision, _ = utterance
    language = supervision.get("language")
    labels = {"text": supervision.get("text"), "utt2lang": language and remarks.token("language", language)}
    for name, value in _custom_values(cut, supervision).items():
        file = label_file(name)
        is_free = name.isidentifier() and labels.get(file) is None
        if is_free and isinstance(value, str | int | float):
            labels[file] = value
        elif value != labels.get(file):
            remarks.left_out.add(name)
    for file, value in labels.items():
        if value is not None:
            files.add(file, key, _SPACE.sub(" ", str(value)).strip(" "))
    for fault in text_faults(_SPACE.sub(" ", str(labels["text"] or ""))):
        remarks.refused_texts.setdefault(fault, key)
    if supervision.get("alignment"):
        remarks.left_out.add("the alignments of supervisions")
    _add_gender(files, speaker, supervision, remarks)


def _add_gender(files: KaldiFiles, speaker: str, supervision: Supervision, remarks: Remarks) -> None:
    gender = _GENDERS.get(str(supervision.get("gender")).lower())
    if gender and (known := files.get("spk2gender", speaker)) is None:
        files.add("spk2gender", speaker, gender)
    elif gender and known != gender.encode():
        remarks.speaker_with_two_genders = remarks.speaker_with_two_genders or speaker
    elif supervision.get("gender") and not gender:
        remarks.left_out.add("genders other than m and f")
