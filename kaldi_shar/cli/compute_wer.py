from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple, cast

import click

from kaldi_shar.api.tables.records import RecordReader
from kaldi_shar.cli.command import kaldi_command, option
from kaldi_shar.cli.loop import Loop
from kaldi_shar.codecs.runs import Run
from kaldi_shar.codecs.tokens import TOKEN, TRANSCRIPT
from kaldi_shar.errors import MissingKeyError, UsageError
from kaldi_shar.sets.key_rules import repeated_key
from kaldi_shar.streams.lines import key_bytes, key_text
from kaldi_shar.support.lazy import np

if TYPE_CHECKING:
    from kaldi_shar.text.edit_counts import Counts

_BATCH_BYTES = 1 << 20


class _Batch(NamedTuple):
    keys: list[bytes]
    references: list[bytes]
    hypotheses: list[bytes]
    absent: int


def _transcripts(reader: RecordReader) -> Iterator[tuple[list[bytes], list[bytes]]]:
    """The keys and their texts, many at a time."""
    keys, texts, size = list[bytes](), list[bytes](), 0
    for block in reader.blocks():
        if isinstance(block, Run):
            keys += block.keys
            texts += TRANSCRIPT.run_values(block)
            size += block.size()
        else:
            keys.append(key_bytes(block.key))
            texts.append(TRANSCRIPT.value(block))
            size += len(keys[-1]) + len(texts[-1])
        if size >= _BATCH_BYTES:
            yield keys, texts
            keys, texts, size = [], [], 0
    yield keys, texts


def _by_key(reader: RecordReader) -> dict[bytes, bytes]:
    found: dict[bytes, bytes] = {}
    for keys, texts in _transcripts(reader):
        count = len(found)
        found.update(zip(keys, texts, strict=True))
        if len(found) < count + len(keys):
            # The new keys are in the dict in their order, so the first one that is out of step is a repeat.
            added = [*list(found)[count:], None]
            repeat = next(key for key, new in zip(keys, added, strict=False) if key != new)
            raise repeated_key().at(f"{reader.spec.source}, key {key_text(repeat)}")
    return found


def _batches(references: RecordReader, hypotheses: RecordReader, mode: str) -> Iterator[_Batch]:
    by_key = _by_key(hypotheses)
    for keys, texts in _transcripts(references):
        found = list(map(by_key.get, keys))
        absent = found.count(None)
        if absent and mode == "strict":
            raise MissingKeyError(
                f"{hypotheses.spec.source} has no hypothesis for {key_text(keys[found.index(None)])}; "
                "decode it, or give --mode=present to leave it out or --mode=all to score it as empty"
            )
        if absent and mode == "present":
            is_there = [text is not None for text in found]
            keys, texts = list(compress(keys, is_there)), list(compress(texts, is_there))
            found = list(compress(found, is_there))
        yield _Batch(keys, texts, [text or b"" for text in found] if absent else cast(list[bytes], found), absent)


def _scores(batch: _Batch, by_character: bool, normalize: bool) -> Counts:
    """A row for each pair: its length, insertions, deletions and substitutions, whether it is wrong, and 1."""
    from kaldi_shar.text.edit_counts import edit_counts

    sides = [batch.references, batch.hypotheses]
    if normalize:
        from kaldi_shar.text.error_rates import normalized

        sides = [[key_bytes(normalized(key_text(text))) for text in side] for side in sides]
    counts = edit_counts(sides[0], sides[1], by_character)
    return np.column_stack([counts, counts[:, 1:].any(axis=1), np.ones(len(counts), np.int64)])


def _percent(part: int, whole: int) -> str:
    """In float32, and with what Kaldi prints for a division by zero."""
    if not whole:
        return str(math.inf) if part else "-nan"
    return f"{float(np.float32(100 * float(np.float32(part)) / float(np.float32(whole)))):.2f}"


def _rates(totals: Counts, by_character: bool) -> tuple[str, str]:
    length, insertions, deletions, substitutions, wrong, sentences = totals.tolist()
    errors = insertions + deletions + substitutions
    kinds = f"{insertions} ins, {deletions} del, {substitutions} sub"
    return (
        f"%{'C' if by_character else 'W'}ER {_percent(errors, length)} [ {errors} / {length}, {kinds} ]",
        f"%SER {_percent(wrong, sentences)} [ {wrong} / {sentences} ]",
    )


def _speaker_of(speakers: RecordReader, key: str) -> bytes:
    if (record := speakers.find(key)) is None:
        raise MissingKeyError(f"{speakers.spec.source} gives no speaker for {key}; add its line")
    return key_bytes(TOKEN.decode(record))


@kaldi_command(
    "compute-wer",
    "--mode=present ark:data/test/text ark:hyp.txt",
    "--normalize --utt2spk=shar,field=speaker:out/ shar:out/ shar,field=hyp:out/",
)
@option(
    "--mode",
    "strict",
    "A missing hypothesis is an error (strict), is left out (present), or counts as empty (all).",
    type=click.Choice(["strict", "present", "all"]),
)
@option("--text", False, "Ignored, as in Kaldi.")
@option("--cer", False, "Count characters, and not the spaces between them.")
@option("--normalize", False, "Apply NFKC, fold the case and drop punctuation first.")
@option("--utt2spk", "", "Add a line for each speaker of this table.", metavar="RSPECIFIER")
@click.argument("reference", metavar="REF-RSPECIFIER")
@click.argument("hypothesis", metavar="HYP-RSPECIFIER")
def command(reference: str, hypothesis: str, mode: str, text: bool, cer: bool, normalize: bool, utt2spk: str) -> None:
    """Print the word error rate of hypotheses against their references."""
    totals, absent = np.zeros(6, np.int64), 0
    by_speaker: defaultdict[bytes, Counts] = defaultdict(lambda: np.zeros_like(totals))
    with Loop(may_be_empty=True) as loop:
        references, hypotheses = loop.open(reference, TRANSCRIPT), loop.open(hypothesis, TRANSCRIPT)
        if references.spec.name in ("", "-") and hypotheses.spec.name in ("", "-"):
            raise UsageError("the references and the hypotheses cannot both be standard input; name a file for one")
        speakers = loop.open(utt2spk, TOKEN) if utt2spk else None
        for batch in _batches(references, hypotheses, mode):
            counts = _scores(batch, cer, normalize)
            totals += counts.sum(axis=0)
            absent += batch.absent
            if speakers:
                for key, row in zip(batch.keys, counts, strict=True):
                    by_speaker[_speaker_of(speakers, key_text(key))] += row
        words, sentences = _rates(totals, cer)
        lines = [words + " [PARTIAL]" * bool(absent), sentences]
        lines += [f"Scored {totals[-1]} sentences, {absent} not present in hyp."]
        lines += [" ".join([key_text(name), *_rates(by_speaker[name], cer)]) for name in sorted(by_speaker)]
        loop.create_file("-").write(key_bytes("\n".join(lines) + "\n"))
