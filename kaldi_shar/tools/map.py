"""Adding the fields that a function computes: the work of shar-map and map_samples."""

from __future__ import annotations

from collections.abc import Callable, Collection

from kaldi_shar import formats
from kaldi_shar.codecs.policy import codecs_of
from kaldi_shar.errors import UsageError
from kaldi_shar.sets.convert import convert
from kaldi_shar.sets.named_values import NameCheck
from kaldi_shar.sets.samples import Sampler, check_fields, field_list
from kaldi_shar.sets.sink import Purpose, Sink, Writing
from kaldi_shar.sets.source import Fields, Source, check_splits_apart
from kaldi_shar.sets.views import selections
from kaldi_shar.sets.views.computed import Computed
from kaldi_shar.sets.views.user_function import UserFunction
from kaldi_shar.sets.work import resuming
from kaldi_shar.specifier import Specifier, parse_rspecifier, parse_wspecifier
from kaldi_shar.support import log
from kaldi_shar.support.executor import Workers


def map_samples(
    rspecifier: str,
    wspecifier: str,
    fn: Callable[..., object],
    *,
    fields: Collection[str] | None = None,
    batch_size: int | None = None,
    num_jobs: int | None = None,
    scheduler: str | None = None,
    resume: bool = False,
    keep_finished: bool = False,
) -> int:
    """Run `fn` over the samples of a set, and add what it returns as fields. Returns the number of samples done.

    Nothing is published until all are done. If `fn` raises, a KaldiSharError names the key, with that exception as
    its cause. With `p` in the rspecifier, such a sample is skipped and counted.

    Args:
        wspecifier: A Shar set (`shar:set/`), a folder added to one (`shar:set/,new/`), or a column of tars
            (`tar:base/,new/`). `mode=update` keeps the values of the keys that are not computed now.
        fn: Takes a sample, as SampleReader gives it, and returns a dict of new fields, or None. A class is made
            once in each worker, with no arguments, and its instance is called.
        fields: Give `fn` only these, and leave the other payloads unread.
        batch_size: Give `fn` lists of up to this many samples. It returns a list with a result for each.
        num_jobs: The processes to use, by default one for each core. With 1, `fn` runs in this process, which it
            must if CUDA is already in use here, or if it is to change this program's variables.
        scheduler: The address of a Dask scheduler to run on.
        resume: Keep the shards that a failed or interrupted run of the same call finished. If the function has
            changed since, this is refused.
        keep_finished: As `resume`, but keep those shards even though the function has changed.
    """
    fields = None if fields is None else field_list(fields)
    for name, count in (("batch_size", batch_size), ("num_jobs", num_jobs)):
        if count is not None and not (isinstance(count, int) and count > 0):
            raise UsageError(f"{name} is a whole number from 1, or None, and not {count!r}")
    source, target = parse_rspecifier(rspecifier), parse_wspecifier(wspecifier)
    chosen = None if fields is None else tuple(fields)
    workers = Workers(num_jobs, scheduler)
    return map_set(source, target, UserFunction(fn), chosen, batch_size, workers, resume, keep_finished)


def _open_sink(target: Specifier, label: str, resume: bool) -> Sink:
    if target.field or target.scp or target.codec in ("kaldi", "jsonl"):
        raise UsageError(f"{target.source}: field=, scp and that codec are for tables; the function names its fields")
    writing = Writing(codecs_of(target), Purpose.ADD_FIELDS, function=label, resumable=True, resume=resume)
    return formats.open_sink(target, writing)


def _open_source(spec: Specifier, fields: Fields, job: tuple[int, int] | None, needed: Collection[str]) -> Source:
    source = formats.open_source(spec)
    check_splits_apart(source)
    check_fields(source, fields)
    NameCheck(source, (), needed).look_ahead()
    return selections.share(source, job) if job and not spec.job else source


def map_set(
    spec: Specifier,
    target: Specifier,
    function: UserFunction,
    fields: Fields,
    batch_size: int | None,
    workers: Workers,
    resume: bool,
    keep_finished: bool = False,
    needed: Collection[str] = (),
) -> int:
    """Returns the number of samples done. Some item must have each of the `needed` fields."""
    fields = (spec.field,) if fields is None and spec.field else fields
    sink = _open_sink(target, function.label, resume or keep_finished)
    if sink.finished is not None:
        log.info("The earlier run had done all the samples, and its result is now published.")
        return sink.finished
    try:
        member_names = spec.shows_members and {"recording", "text"}.isdisjoint(fields or ())
        sampler = Sampler(fields, member_names=member_names)
        source = Computed(_open_source(spec, fields, target.job, needed), function, sampler, batch_size)
        if sink.work_path:
            version = function.version
            if resuming.has_other_version(sink.work_path, version) and not keep_finished:
                raise UsageError(
                    f"{function.name} has changed since the work began, and the finished shards hold its earlier "
                    "results; compute all again without --resume, or keep them with --keep-finished "
                    "(keep_finished=True)"
                )
            resuming.note_version(sink.work_path, version)
    except BaseException:
        sink.abort(keep_work=resuming.has_receipts(sink.work_path))
        raise
    # A run that was refused for lack of a mode can be resumed with one.
    plan = [fields, batch_size, spec.given, spec.where, {k: v for k, v in target.given.items() if k != "mode"}]
    try:
        return convert(source, sink, None, workers, plan)
    except BaseException:
        if resuming.has_receipts(sink.work_path):
            log.info("The finished shards are kept for a run with --resume.")
        raise
