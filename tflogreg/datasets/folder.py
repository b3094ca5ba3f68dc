"""A folder of images, with one subfolder for each class."""

import itertools
import os
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

from tflogreg.datasets import files
from tflogreg.datasets.decoding import images
from tflogreg.datasets.listing import Classes, Listing

_SPLIT_NAMES = {
    "train": {"train", "training", "trainset"},
    "validation": {"val", "valid", "validation", "validate", "dev"},
    "test": {"test", "testing", "testset"},
}
_LAYOUT = "one folder of images for each class, either directly or inside train/"


def list_folder(root: Path, known: Collection[str] = ()) -> Listing:
    """The images of a folder, whose classes are the names of their folders.

    With the `known` classes of a trained model, one class or one split is enough.
    """
    root = root.resolve()
    skipped: list[str] = []
    notes: list[str] = []
    top = _unwrapped(root, skipped, known)
    splits = _find_splits(top)
    if splits and known:
        train, test = _list_for_scoring(splits, skipped)
    elif splits:
        train, test = _list_splits(top, splits, skipped, notes)
    else:
        train, test = _list_classes(top, skipped), {}
        if empty := [name for name, paths in train.items() if not paths]:
            notes.append(f"Skipped the folder(s) with no images: {', '.join(empty)}.")
        train = {name: paths for name, paths in train.items() if paths}
        are_splits = all(split_of(name, exact=True) and name not in known for name in train)
        if are_splits or (len(train) < 2 and not known):
            loose = sum(map(files.is_image, files.visible(top)))
            raise ValueError(
                f"{root} must hold {_LAYOUT}{'' if known else ', and two classes or more'}. "
                f"Received: {loose:,} image(s) outside any folder, and images in the folders "
                f"{list(train)[:10]}. If a CSV file gives the classes, name it with --labels."
            )
    if skipped:
        notes.append(
            f"Skipped {len(skipped):,} file(s) that aren't images in a class folder, "
            f"such as {os.path.relpath(skipped[0], root)}."
        )
    return Listing(root.name, train, test, notes)


def _unwrapped(root: Path, skipped: list[str], known: Collection[str]) -> Path:
    """Step into the single folder that unpacking an archive often puts around a data set."""
    entries = files.visible(root)
    folders = [
        entry for entry in entries if files.is_folder(entry) and files.has_images(entry.path)
    ]
    if len(folders) != 1 or _class_name(folders[0]) in known:
        return root
    if split_of(folders[0].name, exact=True) and not known:
        return root
    if any(map(files.is_image, files.visible(folders[0].path))):
        return root
    skipped += [entry.path for entry in entries if not files.is_folder(entry)]
    return Path(folders[0].path)


def split_of(name: str, exact: bool) -> str | None:
    """The split that a folder is named after. Unless `exact`, `seg_train` or `Test Set` counts."""
    words = {name.lower()} if exact else set(re.split(r"[^a-z]+", name.lower()))
    return next((split for split, names in _SPLIT_NAMES.items() if words & names), None)


def _find_splits(root: Path) -> dict[str, Path]:
    """The folder of each split. It is empty if `root` holds the class folders directly."""
    names = [entry.name for entry in files.visible(root) if files.is_folder(entry)]
    found = {
        split: [name for name in names if split_of(name, exact=True) == split]
        or [name for name in names if split_of(name, exact=False) == split]
        for split in _SPLIT_NAMES
    }
    # A folder named train that holds its images directly is a class, as among vehicles.
    if not any(_holds_classes(root / name) for name in found["train"]):
        return {}
    splits = {}
    for split, candidates in found.items():
        if len(candidates) > 1:
            raise ValueError(
                f"{root} must hold one {split} folder. Received: {candidates}. "
                "Merge them, or move all but one away."
            )
        for name in candidates:
            is_doubled = (root / name / name).is_dir() and len(files.visible(root / name)) == 1
            splits[split] = root / name / name if is_doubled else root / name
    return splits


def _holds_classes(folder: Path) -> bool:
    """Whether a folder has more images in its subfolders than outside them."""
    entries = files.visible(folder)
    nested = (
        path for e in entries if files.is_folder(e) for path in files.images_under(e.path, [])
    )
    loose = sum(map(files.is_image, entries))
    return any(itertools.islice(nested, loose, None))


def _list_splits(
    root: Path, splits: dict[str, Path], skipped: list[str], notes: list[str]
) -> tuple[Classes, Classes]:
    """The training and the test files. The latter are empty if no split can serve as a test set."""
    used = {split: folder.relative_to(root).parts[0] for split, folder in splits.items()}
    entries = files.visible(root)
    skipped += [entry.path for entry in entries if not files.is_folder(entry)]
    if others := [e.name for e in entries if files.is_folder(e) and e.name not in used.values()]:
        notes.append(f"Skipped the folder(s) beside {used['train']}/: {', '.join(others)}.")

    train = _list_classes(splits["train"], skipped)
    _check_training_classes(splits["train"], train)
    validation, test = (
        _labelled(splits[split], train, skipped, notes) if split in splits else {}
        for split in ("validation", "test")
    )
    if validation and not test:
        notes.append(f"{used['validation']}/ serves as the test set.")
        return train, validation
    if validation:
        notes.append(
            f"The images in {used['validation']}/ join the training images, from which the "
            "held-out rows are drawn."
        )
    return {name: paths + validation.get(name, []) for name, paths in train.items()}, test


def _list_for_scoring(splits: dict[str, Path], skipped: list[str]) -> tuple[Classes, Classes]:
    """Like `_list_splits`, but a trained model has its classes, so the splits may have any."""
    found = {
        split: {name: paths for name, paths in _list_classes(folder, skipped).items() if paths}
        for split, folder in splits.items()
    }
    return found["train"], found.get("test") or found.get("validation", {})


def _check_training_classes(folder: Path, train: Classes) -> None:
    if len(train) < 2:
        raise ValueError(
            f"{folder} must hold one folder of images for each class, and two classes or more. "
            f"Received: the classes {list(train)}."
        )
    for name, paths in train.items():
        if not paths:
            raise ValueError(
                f"Class {name!r} has no images in {folder}. Add files that end in "
                f"{', '.join(images.SUFFIXES)}, or remove the class."
            )


def _labelled(folder: Path, train: Classes, skipped: list[str], notes: list[str]) -> Classes:
    """The files of a validation or test folder, under the names of the training classes."""
    classes: Classes = {}
    for name, paths in _list_classes(folder, skipped).items():
        if not paths:
            continue
        matches = [name] if name in train else [n for n in train if n.casefold() == name.casefold()]
        if len(matches) != 1:
            raise ValueError(
                f"Class {name!r} is found only in the {folder.name} folder of {folder.parent}. "
                "Give it training images, correct its name, or remove it."
            )
        classes.setdefault(matches[0], []).extend(paths)
    if not classes:
        notes.append(f"{folder.name}/ has no images in class folders, so it isn't used.")
    return classes


def _list_classes(folder: Path, skipped: list[str]) -> Classes:
    """The image files of each subfolder. Other visible files are appended to `skipped`."""
    classes: Classes = {}
    for entry in files.visible(folder):
        if files.is_folder(entry):
            paths = files.images_under(entry.path, skipped, (os.path.realpath(folder),))
            classes.setdefault(_class_name(entry), []).extend(paths)
        else:
            skipped.append(entry.path)
    return classes


def _class_name(folder: os.DirEntry[str]) -> str:
    # macOS stores an accented letter as two characters, and other systems as one.
    return unicodedata.normalize("NFC", files.as_text(folder.name))
