"""The arguments that SampleReader and SampleDataset share."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from kaldi_shar import formats
from kaldi_shar.codecs.decoding import Decoder, decode_field
from kaldi_shar.sets.samples import Sampler, check_fields, field_list
from kaldi_shar.sets.source import MemberFn, Reading, Source
from kaldi_shar.specifier import parse_rspecifier


def open_samples(
    rspecifier: str,
    fields: Collection[str] | None,
    member_fn: MemberFn | None,
    common_names: bool,
    decoder: Decoder = decode_field,
    in_blend: bool = False,
    shards_by_set: Sequence[int] = (),
) -> tuple[Source, Sampler]:
    """The source, and the maker of its samples. They have `fields`, or else the one that `field=` names, or else all.

    A source that is `in_blend` always has the common names, and ignores `member_fn` unless it is a tar.
    """
    spec = parse_rspecifier(rspecifier)
    if fields is not None:
        fields = field_list(fields)
    elif spec.field:
        fields = [spec.field]
    if in_blend:
        common_names, member_fn = True, member_fn if spec.format.has_members else None
    source = formats.open_source(spec, Reading(member_fn, shards_by_set=shards_by_set))
    check_fields(source, fields)
    member_names = spec.shows_members and not common_names
    return source, Sampler(None if fields is None else tuple(fields), decoder, member_names)
