"""One target for each parser. Whatever the bytes, a target returns or raises one of our own errors.

Targets run in a scratch folder. No input can make them run a command, or open a file or URL that it names.
"""

import io
import json
import shutil
import struct
import tarfile
import warnings
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
from annotation_targets import ANNOTATION_TARGETS
from corpus_targets import CORPUS_TARGETS

from kaldi_shar import specifier
from kaldi_shar.api.tables.records import RecordReader
from kaldi_shar.codecs import arrays, htk, ints, jsontext, npy, posterior, ranges, scalars, tokens
from kaldi_shar.codecs.audio import riff, wave
from kaldi_shar.codecs.audio.decode import header_info, wave_layout
from kaldi_shar.codecs.audio.encode import encode_audio
from kaldi_shar.codecs.audio.flac import decode_intact
from kaldi_shar.codecs.audio.samples import Samples
from kaldi_shar.codecs.record import KALDI_BINARY, VALUE, AudioInfo, Form, StoredRecord
from kaldi_shar.codecs.runs import Run
from kaldi_shar.codecs.script.loader import Loader, script_lines
from kaldi_shar.errors import KaldiSharError
from kaldi_shar.formats.kaldi import ark
from kaldi_shar.formats.tar.read import saved
from kaldi_shar.model import manifests as shar
from kaldi_shar.model.item import Item
from kaldi_shar.sets import named_values
from kaldi_shar.sets.views.expression import Expression
from kaldi_shar.streams import names
from kaldi_shar.streams.files import open_file
from kaldi_shar.streams.output import FileOutput
from kaldi_shar.streams.reader import Reader, from_bytes, from_file
from kaldi_shar.streams.spans import load
from kaldi_shar.streams.tar import archive, footer, headers
from kaldi_shar.support.checksum import crc32
from kaldi_shar.support.skips import Skips
from kaldi_shar.tools import info, listing

KALDI_TEXT = Form("kaldi", text=True)
MATRIX = np.arange(18, dtype=np.float32).reshape(9, 2) / 7
SAMPLES = Samples(np.arange(12, dtype=np.int16).reshape(6, 2), 8000)
VALUES = {
    arrays.MATRIX: MATRIX,
    arrays.DOUBLE_MATRIX: MATRIX.astype(np.float64),
    arrays.VECTOR: np.tile(MATRIX[:, 0], 5),
    arrays.DOUBLE_VECTOR: MATRIX[0].astype(np.float64),
    ints.INT_VECTOR: np.arange(30, dtype=np.int32),
    ints.INT_VECTOR_VECTOR: [np.int32([1, 2]), np.int32([])],
    scalars.INT32: 7,
    scalars.FLOAT: 0.5,
    tokens.TOKEN: "né",
    tokens.TOKEN_VECTOR: ["a", "b"],
    posterior.POSTERIOR: [[(1, 0.5)], []],
    wave.WAVE: SAMPLES,
}
KINDS = [*VALUES, htk.HTK, htk.SPHINX]


def encoded(kind, value, form=KALDI_BINARY):
    return b"".join(kind.convert(StoredRecord("k", VALUE, value, ""), form).parts)


def trickle(data):
    """A pipe that gives a few bytes at a time."""
    stream = io.BytesIO(data)
    return Reader("pipe", receive=lambda size: stream.read(min(size, 7)))


def stored(data):
    Path("input").unlink(missing_ok=True)
    Path("input").write_bytes(data)
    return open_file("input")


def until_refused(items):
    found = []
    with suppress(KaldiSharError):
        for item in items:
            found.append(item)  # noqa: PERF402 - what came before the error is kept
    return found


def fuzz_specifier(data):
    text = data.decode("utf-8", "surrogateescape")
    parsers = specifier.parse_rspecifier, specifier.parse_wspecifier, specifier.split_locations
    for parse in (*parsers, names.parse_rxfilename, names.parse_wxfilename):
        with suppress(KaldiSharError):
            parse(text)
    if not text.startswith("pipe:") and "://" not in text and "|" not in text:
        ((source,),) = specifier.split_locations(specifier.escape(text))
        assert specifier.unescape(source.name) == text


def seed_specifier():
    return [
        b"ark,t,scp:a.ark,| cat",
        b"scp,p,s,cs,job=1/2:a.ark:12",
        b"shar,scp,field=x,codec=lilcom,tick-power=-5,frame-shift=0.01,shard-size=3:a,b,c",
        b"tar,missing=skip:gt=s-{0,1}.tar,cat a |::b\\,c",
    ]


def fuzz_ark(data):
    """The first byte picks the value type. How the bytes arrive must not change what is read."""
    kind, data = KINDS[sum(data[:1]) % len(KINDS)], data[1:]
    whole, piped = (
        [record for _, record in until_refused(ark.scan(reader, kind, Skips(False, "")))]
        for reader in (from_bytes(data), trickle(data))
    )
    assert [(record.key, record.data) for record in whole] == [(record.key, record.data) for record in piped]
    for record in whole:
        for form in (KALDI_BINARY, KALDI_TEXT, Form(kind.codecs[0])):
            with suppress(KaldiSharError):
                kind.convert(record, form)
        with suppress(KaldiSharError):
            kind.value(record)
    with suppress(KaldiSharError):
        kind.decode(StoredRecord("", *kind.frame_file(from_bytes(data), whole=True), ""))


def seed_ark():
    objects = [(kind, encoded(kind, value)) for kind, value in VALUES.items()]
    objects += [(kind, encoded(kind, value, KALDI_TEXT)) for kind, value in VALUES.items() if kind is not wave.WAVE]
    objects += [(arrays.MATRIX, encoded(arrays.MATRIX, MATRIX, Form("kaldi", method=method))) for method in (2, 3, 5)]
    array = encoded(arrays.MATRIX, MATRIX, Form("numpy"))
    objects += [
        (arrays.MATRIX, b"NPY\1" + bytes([len(array)]) + array),
        (htk.HTK, b"\0\0\0\1\0\1\x86\xa0\0\x08\0\x09" + bytes(8)),
        (htk.SPHINX, b"\0\0\0\x0d" + bytes(52)),
    ]
    return [bytes([KINDS.index(kind)]) + 2 * (b"key " + data) for kind, data in objects]


def fuzz_scp(data):
    loader = Loader(arrays.MATRIX)
    for number, key, target in until_refused(script_lines(trickle(data), Skips(True, ""))):
        with suppress(KaldiSharError):
            if names.parse_rxfilename(ranges.split_range(target)[0])[:2] == ("file", "m.ark"):
                arrays.MATRIX.value(loader.record(key, target, "scp", number))
    script = data.split(b"\n")
    run = loader.run(script)  # A run is what its lines give one by one.
    for line, record in zip(script, run.records() if run else (), strict=False):
        key, target = line.decode("utf-8", "surrogateescape").split(" ")
        assert (key, load(loader.record(key, target, "scp").data)) == (record.key, record.data)


def seed_scp():
    forms = KALDI_BINARY, KALDI_TEXT, Form("kaldi", method=2)
    Path("m.ark").write_bytes(b"".join(b"k " + encoded(arrays.MATRIX, MATRIX, form) for form in forms * 4))
    return [
        b"k m.ark:2\nk m.ark:91\n",
        b"a m.ark:2\r\nb\tm.ark:91[0:11,1:1]\n\nc m.ark:512[:,0:1]",
        b"\xef\xbb\xbfk m.ark\nx cat a |[1:2]\n",
    ]


def fuzz_riff(data):
    for whole in (True, False):
        with suppress(KaldiSharError):
            record = StoredRecord("k", "audio", riff.take(trickle(data), whole), "")
            if wave_layout(record.data).plain:  # All else goes to libsndfile, which is not ours.
                assert wave.WAVE.describe(record) == wave.WAVE.decode(record).info
                wave.WAVE.convert(record, KALDI_BINARY)


def seed_riff():
    plain = encoded(wave.WAVE, SAMPLES)
    return [
        plain,
        plain[:40] + b"\xff" * 4 + plain[44:],
        plain[:36] + b"note\3\0\0\0abc\0" + plain[36:] + b"LIST\4\0\0\0INFO",
        riff.header_for(AudioInfo(8000, 1, 2), 32, riff.IEEE_FLOAT) + bytes(8),
    ]


def fuzz_npy(data):
    """What we accept, numpy reads as the same array."""
    with suppress(KaldiSharError):
        array = npy.decode(data)
        real = np.load(io.BytesIO(data))
        assert array.shape == real.shape
        assert array.dtype.kind not in "iuf" or np.array_equal(array, real, equal_nan=True)
    for kind in (arrays.MATRIX, arrays.VECTOR, ints.INT_VECTOR):
        with suppress(KaldiSharError):
            kind.convert(StoredRecord("k", "npy", data, ""), KALDI_BINARY)


def seed_npy():
    seeds = []
    for array in (MATRIX, MATRIX.T.astype(">f8"), np.arange(3), np.array(["a"]), np.zeros(1, "i4,f4"), np.int8(1)):
        np.save(stream := io.BytesIO(), array)
        seeds.append(stream.getvalue())
    return seeds


def _resealed(data):
    """With true checksums, or few changes would get past them."""
    blocks = [bytearray(data[at : at + 512]) for at in range(0, len(data), 512)]
    for block in blocks:
        if block[257:262] == b"ustar":
            block[148:156] = b"%06o\0 " % (sum(block) - sum(block[148:156]) + 8 * 32)
    data = b"".join(blocks)
    if (start := data.rfind(footer.MAGIC, 0, -12)) >= 0:
        data = data[:-12] + crc32(data[start:-12]).to_bytes(4, "little") + data[-8:]
    return data


def fuzz_tar(data):
    with suppress(KaldiSharError):
        headers.parse_pax(data)
    for version in (data, _resealed(data)):
        file = stored(version)
        for reader in (from_file(file), from_bytes(version)):
            with suppress(KaldiSharError):
                for _, payload in archive.members(reader):
                    load(payload)
        with suppress(KaldiSharError), mock.patch.object(footer, "_PIECE", 50):
            if (pieces := footer.read_pieces(file)) and (whole := footer.read(file)):
                assert [name for piece in pieces for name in piece.names] == whole.names
        for offset in range(512, min(len(version), 4096), 512):
            with suppress(KaldiSharError):
                if member := archive.member_at(file, offset):
                    load(member[1])


def seed_tar():
    with FileOutput("seed.tar") as output:
        writer = archive.TarWriter(output)
        writer.add("a.txt", [b"one"])
        writer.add("b" * 120 + ".txt", [b"two"])
        writer.end()
    seeds = [Path("seed.tar").read_bytes(), b"14 path=a.txt\n10 size=3\n"]
    for mode, form in (("w", tarfile.GNU_FORMAT), ("w", tarfile.PAX_FORMAT), ("w:gz", tarfile.USTAR_FORMAT)):
        member, link = tarfile.TarInfo("d" * 60 + "/" + "e" * 60), tarfile.TarInfo("link")
        member.size, link.type, link.linkname = 3, tarfile.LNKTYPE, "link"
        with tarfile.open(fileobj=(stream := io.BytesIO()), mode=mode, format=form) as tar:
            tar.addfile(member, io.BytesIO(b"one"))
            tar.addfile(link)
        data = stream.getvalue()
        seeds.append(data[:3584] if mode == "w" else data[:4] + bytes(4) + data[8:])  # Without gzip's time.
    return seeds


def fuzz_join(data):
    """What we accept, the standard library reads as the same list of sources."""
    with suppress(KaldiSharError):
        sources = saved.read(stored(data).name)["sources"]
        assert [source["source"] for source in sources] == [source["source"] for source in json.loads(data)["sources"]]


def seed_join():
    shard = {"path": "a/0.tar", "size": 2048, "mtime_ns": 10**18, "fingerprint": 7, "index": [0, 512]}
    options = {"missing": "none", "split": "first", "member_pattern": None}
    sources = [{"source": "a", "name": "gt", "shards": [shard]}]
    return [json.dumps({"format": saved.FORMAT, "version": saved.VERSION, **options, "sources": sources}).encode()]


def fuzz_runs(data):
    """Records taken many at a time are those taken one by one, up to the same fault."""
    kind = (ints.INT_ARRAY, arrays.VECTOR, arrays.MATRIX)[len(data) % 3]

    def values(in_runs):
        reader = from_bytes(data * (9000 // (len(data) + 1) + 1))
        for _, block in ark.scan_blocks(reader, kind, Skips(False, ""), in_runs):
            pairs = zip(block.names(), kind.run_values(block), strict=True) if isinstance(block, Run) else None
            for key, value in pairs or [(block.key, kind.value(block))]:
                yield key, value.shape, value.tobytes()

    assert until_refused(values(True)) == until_refused(values(False))


def seed_runs():
    kinds = {ints.INT_VECTOR: np.arange(40, dtype=np.int32), arrays.VECTOR: MATRIX.ravel(), arrays.MATRIX: MATRIX}
    bodies = [encoded(kind, value) for kind, value in kinds.items()] + [b"1 22 333 4444 55555 12345678 0 " * 6 + b"\n"]
    return [b"k" * length + b" " + body for body in bodies for length in (1, 2, 3)]


def fuzz_shar(data):
    """A cut's line, its two manifests and the key index's directory, parted by newlines."""
    cut, *manifests, directory = [*data.split(b"\n"), b"", b"", b""][:4]
    shutil.rmtree("set", ignore_errors=True)
    Path("set/cuts/kaldi_shar").mkdir(parents=True)
    Path("set/cuts.jsonl").write_bytes(cut)
    block = b'{"a":0}'
    end = struct.pack("<QI8s", len(directory), crc32(directory), b"KSHARKEY")
    Path("set/cuts/kaldi_shar/index").write_bytes(block + directory + end)
    items = {"features": npy.encode("a", MATRIX), "recording": encode_audio("a", SAMPLES, "wav")}
    for (field, item), manifest in zip(items.items(), manifests, strict=True):
        with FileOutput(f"set/{field}.tar") as output:
            tar = archive.TarWriter(output)
            tar.add(f"a.{item.extension}", item.parts)
            tar.add("a.json", [manifest])
            tar.end()
    for kind in (arrays.MATRIX, wave.WAVE, tokens.TOKEN_VECTOR):
        with suppress(KaldiSharError), RecordReader("shar:set/", kind) as reader:
            until_refused(map(kind.value, reader.records()))
            if record := reader.find("a"):
                kind.decode(record)


def seed_shar():
    features, recording = shar.features(MATRIX.shape, 80, 8000, "a"), shar.recording("a", SAMPLES.info)
    cut = {**shar.new_cut("a"), "duration": 0.05, "start": 0.01, "custom": {shar.UNCLIPPED: 0.06}}
    cut["supervisions"] = [{**shar.new_supervision(cut, "a"), "text": "hi"}] * 2
    line = json.dumps(cut).encode()
    about, blocks = [["cuts.jsonl", len(line), crc32(line), 1]], [["a", 0, 7, crc32(b'{"a":0}')]]
    rest = (features, recording, {"version": 1, "about": about, "blocks": blocks})
    return [b"\n".join([line, *(json.dumps(part).encode() for part in rest)])]


def fuzz_saved_values(data):
    """The columns of a shard's saved values, one on each line, under the right checksums."""
    shutil.rmtree("set", ignore_errors=True)
    Path("set/cuts/kaldi_shar/values").mkdir(parents=True)
    cuts = b"".join(b'{"id":"%d","duration":1,"custom":{"score":1}}\n' % at for at in range(4))
    Path("set/cuts.jsonl").write_bytes(cuts)
    places = [("implied", name) for name in ("key", "listed_duration", "all_speakers")] + [("cut", "score")]
    columns, blocks = {"implied": {}, "cut": {}, "supervision": {}}, b""
    for (group, name), block in zip(places, data.split(b"\n"), strict=False):
        columns[group][name] = [len(blocks), len(block), crc32(block)]
        blocks += block
    about = {"version": 1, "cuts": [len(cuts), crc32(cuts)], "count": 4, "consulted": {}, "payloads": []}
    directory = json.dumps({**about, "columns": columns}).encode()
    end = struct.pack("<QI8s", len(directory), crc32(directory), b"KSHARVAL")
    Path("set/cuts/kaldi_shar/values/cuts.jsonl.values").write_bytes(blocks + directory + end)
    info.as_text(info.describe("shar:set"))
    list(listing.lines("shar:set", ["score != 2"], ["score"], False, False, ["score"]))


def seed_saved_values():
    return [b'["0","1","2","3"]\n[1.5,null,2.0,1e3]\n[["a"],[],["a","b"],[]]\n[1,"2",{"a":[3]},null]']


def fuzz_stored_flac(data):
    if (declared := header_info(data)) and (samples := decode_intact(data, declared)):
        assert samples.info == declared


def seed_stored_flac():
    return [encode_audio("a", SAMPLES, "flac").joined()]


def fuzz_expression(data):
    """The first line is an expression, and the second the values that it is tested on."""
    text, _, values = data.decode(errors="surrogateescape").partition("\n")
    with suppress(KaldiSharError):
        expression = Expression(text, named_values.getter, named_values.has)
        cut = shar.new_cut("a") | {"duration": 1.5, "custom": jsontext.loads(values.encode(errors="replace") or b"{}")}
        if isinstance(cut["custom"], dict):
            expression.value(named_values.Row(Item("a", {}, cut)))


def seed_expression():
    values = b'{"a":2,"b":"0.5","text":"aaaaaaaaaaaaaaaaaaaaaaab","json":{"x":[1,"y"],"z":true}}'
    texts = (
        b"1 < duration <= 30 and not (a != 2 or c is None)",
        b"-a ** 9 // b % 7 * 1e300 + len(text) / 0 - 1 >= b",
        b"key in ('a', -1.5) and 'y' in json.x and text not in 'abc' or json.z == True",
        rb"matches(text, '(?i)^(a+|\w{2,3})+(?=b)[^c-e]\1?$')",
    )
    return [text + b"\n" + values for text in texts]


TARGETS = {
    "expression": (fuzz_expression, seed_expression),
    "runs": (fuzz_runs, seed_runs),
    "shar": (fuzz_shar, seed_shar),
    "saved_values": (fuzz_saved_values, seed_saved_values),
    "stored_flac": (fuzz_stored_flac, seed_stored_flac),
    "specifier": (fuzz_specifier, seed_specifier),
    "ark": (fuzz_ark, seed_ark),
    "scp": (fuzz_scp, seed_scp),
    "riff": (fuzz_riff, seed_riff),
    "npy": (fuzz_npy, seed_npy),
    "tar": (fuzz_tar, seed_tar),
    "join": (fuzz_join, seed_join),
    **CORPUS_TARGETS,
    **ANNOTATION_TARGETS,
}


def attempt(name, data):
    """Run a target. A warning from numpy's arithmetic would be noise on a user's terminal, so it fails too."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        for harmless in (UserWarning, DeprecationWarning, SyntaxWarning):
            warnings.simplefilter("ignore", harmless)
        TARGETS[name][0](data)
