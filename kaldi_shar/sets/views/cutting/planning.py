"""One pass over a set that finds its segments and gives them keys."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import count

from kaldi_shar.codecs.record import place
from kaldi_shar.errors import DataError, UsageError, located
from kaldi_shar.model import manifests, timing
from kaldi_shar.model.item import Item, cut_in
from kaldi_shar.model.manifests import MAIN_FIELDS
from kaldi_shar.model.segments import Piece, key_of_piece, piece_of
from kaldi_shar.model.side_tables import recording_of
from kaldi_shar.model.supervisions import Stretch, end_of, start_in_recording, with_alignments_in
from kaldi_shar.sets.key_index import Seen
from kaldi_shar.sets.key_rules import repeated_key
from kaldi_shar.sets.source import Fields, Source
from kaldi_shar.sets.views.cutting import rules
from kaldi_shar.sets.views.cutting.rules import Cutting
from kaldi_shar.sets.views.cutting.shares import Whole
from kaldi_shar.support import advice, log

Keyed = tuple[str, Piece]
_UNSUPERVISED, _SILENT, _TOO_LONG = "unsupervised", "silent", "too long"


def fields_with_length(source: Source) -> Fields:
    """The fields that tell how long an item is."""
    main = [field for field in MAIN_FIELDS if field in (source.schema or ())]
    return main[:1] or None


def needs_length(cutting: Cutting, item: Item, is_cheap: Callable[[], bool]) -> bool:
    """Whether an item that was read without its audio is to be read again with it.

    Its supervisions then end with it. That alone is not worth a decoding, as its segments are clipped when read.
    """
    cut = cut_in(item)
    if not cut["duration"] and (any(not one["duration"] for one in cut["supervisions"]) or is_cheap()):
        return True
    return bool(cutting.split_at_pauses) and rules.are_just_labels(cut)


def _sound_in(item: Item, cutting: Cutting) -> list[Stretch]:
    line = item.line()
    kinds = {field: manifests.type_of(manifest) for field, manifest in manifests.data_fields(line).items()}
    field = next((field for field in kinds if kinds[field] == "recording" and field in item.fields), None)
    if field is None:
        raise DataError("it has no audio in which to find pauses; cut it with window= instead")
    audio = Whole(item, ()).audio(field, line)
    return rules.between_pauses(audio, cutting.split_at_pauses or 0, cutting.max_pause)


def _at_pauses(cutting: Cutting) -> str:
    return advice.options(**{"split-at-pauses": f"{cutting.group_supervisions or 30:g}"})


def pieces_of(item: Item, cutting: Cutting) -> tuple[list[Piece], bool]:
    """The pieces, and whether they were cut by the item's supervisions. Threads may call this."""
    cut, most = cut_in(item), cutting.group_supervisions
    supervisions = [with_alignments_in(cut, one) for one in cut["supervisions"]]
    is_too_long = most and cut["duration"] > most
    says_nothing = rules.are_just_labels(cut) and (not supervisions or cutting.split_at_pauses or is_too_long)
    with located(item.place):
        if cutting.by_supervisions and not says_nothing:
            grouped = rules.groups(supervisions, most, cutting.max_pause) if most else None
            return grouped or [piece_of([one]) for one in supervisions], True
        if not (cutting.window or cutting.split_at_pauses):
            if cutting.expects_annotations:
                raise DataError(
                    "no annotation beside it has supervisions to cut by; add one, cut such recordings where the sound "
                    f"pauses with {_at_pauses(cutting)}, or leave them out with {advice.permissive()}"
                )
            return [], True
        if not cut["duration"]:
            raise DataError("it has neither audio nor features to tell its length, so it cannot be cut; add them")
        if cutting.window:
            stretches = rules.windows(item.line(), cutting.window, cutting.hop or cutting.window)
        else:
            stretches = _sound_in(item, cutting)
            supervisions = list(rules.without_silent_ends(supervisions, stretches))
    return list(rules.with_supervisions(stretches, supervisions)), False


class Namer:
    """Gives the segments of a set their keys, in order, and counts what the user should know of."""

    def __init__(self, source: Source, cutting: Cutting) -> None:
        self._name, self._cutting = source.name, cutting
        self._keeps_channels = "features" in (source.schema or ())  # They are of all the channels.
        self._keys, self._overhanging = Seen(), Seen()
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}
        self._has_any = False

    def _note(self, what: str, key: str) -> None:
        self._counts[what] += 1
        self._examples.setdefault(what, key)

    def keyed(self, item: Item, pieces: list[Piece], by_supervisions: bool) -> Iterator[Keyed]:
        cut, recording, most = cut_in(item), recording_of(item), self._cutting.group_supervisions
        if not pieces:
            self._note(_UNSUPERVISED if by_supervisions else _SILENT, item.key)
        for piece in pieces:
            if by_supervisions and self._is_taken(piece, cut["duration"]):
                continue
            if by_supervisions and not most:
                if not self._keys.add(key := str(piece.supervisions[0]["id"])):
                    raise repeated_key().at(place(item.origin or self._name, key))
            else:
                stem = key_of_piece(recording, max(start_in_recording(cut) + piece.start, 0), piece.duration)
                key = next(filter(self._keys.add, (f"{stem}-{n}" if n > 1 else stem for n in count(1))))
            if not by_supervisions:
                own = [one | {"id": f"{key}-{number}"} for number, one in enumerate(piece.supervisions)]
                piece = piece._replace(supervisions=own)
            elif most and piece.duration > most + timing.SAME_TIME:
                self._note(_TOO_LONG, key)
            self._has_any = True
            yield key, piece._replace(channels=None) if self._keeps_channels else piece

    def _is_taken(self, piece: Piece, duration: float) -> bool:
        """A supervision that runs through several items is taken once, and whole."""
        if not duration or (piece.start >= 0 and piece.start + piece.duration <= duration + timing.SAME_TIME):
            return False
        return not self._overhanging.add(repr([(one["id"], end_of(one)) for one in piece.supervisions]))

    def report(self) -> None:
        counts, cutting = self._counts, self._cutting
        shown = {what: log.examples([key], counts[what]) for what, key in self._examples.items()}
        pauses = _at_pauses(cutting)
        if counts[_UNSUPERVISED] and not self._has_any:
            raise UsageError(
                f"no item of {self._name} has supervisions to cut by; name them with "
                f"{advice.options(annotations='PATH')}, or cut where the sound pauses with {pauses}"
            )
        if counts[_UNSUPERVISED]:
            log.warn(
                f"{self._name}: left out {counts[_UNSUPERVISED]} cut(s) with no supervision "
                f"({shown[_UNSUPERVISED]}); to cut those where the sound pauses, also give {pauses}"
            )
        if counts[_SILENT]:
            log.warn(f"{self._name}: left out {counts[_SILENT]} recording(s) with no sound ({shown[_SILENT]})")
        if counts[_TOO_LONG]:
            log.warn(
                f"{self._name}: {counts[_TOO_LONG]} supervision(s) over {cutting.group_supervisions:g} s stand alone, "
                f"as no word times allow a cut ({shown[_TOO_LONG]})"
            )
