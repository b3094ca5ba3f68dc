"""Reading and labelling photos of mixed sizes, and the accuracy of pretrained features.

    python -m benchmarks.photos FOLDER {reading,phone,predict}
    python -m benchmarks.photos CIFAR {features,again} [--features PRESET]

The first three cases fill FOLDER with synthetic JPEG photos, unless it already holds them.
CIFAR holds train/<class>/ and test/<class>/ images.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.measure import (
    added_memory,
    in_new_process,
    medians,
    peak_memory,
    print_table,
    timed,
)
from tflogreg import datasets, experiments

PHONE = (4032, 3024)
MIXED = [PHONE, (2048, 1536), (1920, 1080), (1280, 960), (1024, 768), (800, 600), (640, 480)]
MIXED += [(500, 375)]
CLASSES = ("red", "green", "blue")


def photo(size, channel, random):
    """A tinted texture with detail at every scale, which compresses about as a photo does."""
    image = Image.fromarray(random.integers(40, 216, (3, 4, 3), np.uint8))
    for shrink, share in [(64, 0.35), (16, 0.25), (4, 0.15), (1, 0.04)]:
        width, height = size[0] // shrink, size[1] // shrink
        noise = Image.fromarray(random.integers(0, 256, (height, width), np.uint8)).convert("RGB")
        image = Image.blend(image.resize(noise.size, Image.Resampling.BILINEAR), noise, share)
    return image.point([min(255, v + 25 * (c == channel)) for c in range(3) for v in range(256)])


def build(root, name, sizes, count, quality=90):
    """A folder of `count` photos. They are links to a few distinct ones, to save disk space."""
    folder, originals = root / name, root / f"originals-{quality}"
    if folder.exists():
        return folder
    originals.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    for i in range(count):
        # Half are portraits, stored on their side with an EXIF orientation as phones store them.
        size, channel, orientation = sizes[i % len(sizes)], i % 3, (1, 6)[i // 24 % 2]
        original = originals / f"{size[0]}-{channel}-{orientation}.jpg"
        if not original.exists():
            exif = Image.Exif()
            exif[0x0112] = orientation
            photo(size, channel, random).save(original, quality=quality, exif=exif)
        (folder / CLASSES[channel]).mkdir(parents=True, exist_ok=True)
        os.link(original, folder / CLASSES[channel] / f"{i}.jpg")
    return folder


def reading(root, arguments):
    import keras

    folder = build(root, f"mixed-{arguments.quality}", MIXED, 2000, arguments.quality)
    size = arguments.image_size

    def read_with_keras():
        for _ in keras.utils.image_dataset_from_directory(
            folder, image_size=(size, size), crop_to_aspect_ratio=True, shuffle=False, verbose=False
        ):
            pass

    calls = {"ours": lambda: datasets.load(folder, size), "Keras": read_with_keras}
    ours, theirs = medians(calls, 3).values()
    print_table(
        [
            "JPEG quality",
            "Target size",
            "`datasets.load`",
            "`image_dataset_from_directory`",
            "Ratio",
        ],
        [[arguments.quality, size, f"{ours:.1f} s", f"{theirs:.1f} s", f"{theirs / ours:.1f}×"]],
    )


def phone(root, arguments):
    folder = build(root, "phone", [PHONE], 1000)
    seconds, memory = timed(lambda: added_memory(lambda: datasets.load(folder)))
    megabytes = np.mean([path.stat().st_size for path in folder.glob("*/*")]) / 1e6
    print_table(
        ["12-megapixel photos", "Mean file size", "`datasets.load`", "Added memory"],
        [["1,000", f"{megabytes:.1f} MB", f"{seconds:.1f} s", f"{memory / 1e6:.0f} MB"]],
    )


def label(run, folder, out):
    predict = experiments.predict  # TensorFlow is imported here, before the clock starts.
    return timed(lambda: predict(run, folder, out, progress=False))[0], peak_memory()


def predict(root, arguments):
    """Time and memory at two counts, and whether `predict` agrees with the saved model."""
    import keras

    from tflogreg import models

    with tempfile.TemporaryDirectory() as work:
        run, rows = Path(work, "run"), []
        training = build(root, "few", MIXED[3:], 120)
        experiments.compare(training, "softmax", image_size=64, out=run, progress=False)
        for count in (2000, 20_000):
            folder, out = (
                build(root, f"small-{count}", MIXED[5:], count),
                Path(work, f"{count}.csv"),
            )
            seconds, memory = in_new_process(label, run, folder, out)
            rows.append([f"{count:,}", f"{seconds:.1f} s", f"{memory / 1e6:.0f} MB"])
        data = datasets.load(root / "small-2000", 64)
        expected = models.predict_proba(keras.models.load_model(run / "best.keras"), data.x_test)
        found = pd.read_csv(Path(work, "2000.csv"), index_col="file").loc[list(data.test_files)]
    print_table(["Photos", "`predict`", "Peak memory"], rows)
    same = np.mean(found["class"] == np.take(data.class_names, expected.argmax(axis=1)))
    gap = np.abs(found["probability"] - expected.max(axis=1)).max()
    print(
        f"\nAgainst the saved model: {same:.0%} of classes agree, and probabilities to {gap:.0e}."
    )


def link_some(classes, target, count):
    """Fills `target` with links to the first `count` images of each class."""
    for folder in classes.iterdir():
        (target / folder.name).mkdir(parents=True)
        for file in sorted(folder.iterdir())[:count]:
            (target / folder.name / file.name).symlink_to(file)


def features(root, arguments):
    """`compare` on 600 training and 400 test images of CIFAR-10."""
    with tempfile.TemporaryDirectory() as work:
        for part, count in [("train", 60), ("test", 40)]:
            link_some(root / part, Path(work, part), count)
        result = experiments.compare(work, features=arguments.features, progress=False)
    print(result.summary())
    print(f"Loading the backbone and computing features took {result.feature_seconds:.0f} s.")


def again(root, arguments):
    """The whole command on 600 images of CIFAR-10, before and after ten of them change class."""
    with tempfile.TemporaryDirectory() as work:
        photos, out = Path(work, "photos"), Path(work, "run")
        link_some(root / "train", photos, 60)
        command = [sys.executable, "-m", "tflogreg", "compare", photos, "--out", out]
        command += ["--features", arguments.features, "--overwrite"]

        def seconds():
            return timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))[0]

        first = seconds()
        source, target = sorted(photos.iterdir())[:2]
        for file in sorted(source.iterdir())[:10]:
            file.rename(target / f"moved-{file.name}")
        second = seconds()
        size = sum(file.stat().st_size for file in out.iterdir())
        model = (out / "best.keras").stat().st_size
    row = [f"{first:.1f} s", f"{second:.1f} s", f"{second / first:.2f}"]
    row += [f"{size / 1e6:.1f} MB", f"{model / 1e6:.1f} MB"]
    print_table(["First run", "Second run", "Ratio", "The folder", "`best.keras`"], [row])


if __name__ == "__main__":
    cases = {case.__name__: case for case in (reading, phone, predict, features, again)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--quality", type=int, default=90)
    parser.add_argument("--features", default="hf://facebook/dinov2-small")
    arguments = parser.parse_args()
    cases[arguments.case](arguments.folder.resolve(), arguments)
