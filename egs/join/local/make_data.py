"""Three parallel folders of plain tars, as another tool would leave them. Only Python's tarfile writes here."""

import io
import json
import sys
import tarfile
from pathlib import Path

import numpy as np


def write_shards(folder, suffix, payloads, size):
    folder.mkdir(parents=True)
    items = list(payloads.items())
    for shard, start in enumerate(range(0, len(items), size)):
        with tarfile.open(folder / f"shard_{shard:03}.tar", "w") as tar:
            for number, data in items[start : start + size]:
                header = tarfile.TarInfo(f"samples/sample_{number:04}.{suffix}")
                header.size = len(data)
                tar.addfile(header, io.BytesIO(data))


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


out = Path(sys.argv[1])
images = {number: np.full((8, 8), 20 * number, np.uint8) for number in range(12)}
write_shards(out / "base", "pgm", {n: b"P5 8 8 255\n" + image.tobytes() for n, image in images.items()}, 4)
# The labels lack sample 5. The features are in another order, and in shards of another size.
labels = {n: json.dumps({"label": "bright" if n > 8 else "dark"}).encode() for n in images if n != 5}
write_shards(out / "ground_truth", "json", labels, 4)
features = {n: npy(images[n][:2].astype(np.float32) / 255) for n in reversed(images)}
write_shards(out / "extracted_features", "features.npy", features, 5)
