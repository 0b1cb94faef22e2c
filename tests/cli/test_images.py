"""A column of image files on the command line."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import mlemb

FIT = 'fit train/photos.csv --labels tags -o m.mlemb --set members=["linear"]'


@pytest.fixture
def photos(run):
    """Two folders whose files have the same names. Each label is a colour that is on."""
    rng, names = np.random.default_rng(0), np.array(["blue", "green", "red"])
    for folder, n in {"train": 60, "test": 10}.items():
        Path(folder, "img").mkdir(parents=True)
        Y = np.array([[0, 0, 1], [0, 1, 0], [1, 0, 1], [1, 1, 0]])[rng.integers(4, size=n)]
        files = [f"img/{i}.png" for i in range(n)]
        for file, y in zip(files, Y, strict=True):
            pixels = y[None, None] * 150 + rng.integers(0, 100, (16, 20, 3))
            Image.fromarray(pixels.astype("u1")).save(Path(folder, file))
        table = pd.DataFrame({"photo": files, "tags": ["|".join(names[y == 1]) for y in Y]})
        table.to_csv(f"{folder}/photos.csv", index=False)
    return table


def test_every_command_finds_the_files_beside_its_table(run, photos, tiny_dino):
    assert "--image-model facebook/dinov2-small" in run(FIT).error
    assert (
        run("describe test/photos.csv --labels tags --json").json["columns"][0]["kind"] == "image"
    )
    shutil.copytree(tiny_dino, "dino")
    assert run(f"{FIT} --image-model dino --json").json["held_out"]["f1"] > 0.9
    Path("dino").rename("copy")
    given = "m.mlemb test/photos.csv --image-model copy --json"
    rows = run(f"predict {given} --id photo").json["rows"]
    assert [
        [row["id"]["photo"], "|".join(row["labels"])] for row in rows
    ] == photos.to_numpy().tolist()
    assert run(f"evaluate {given}").json["costs"]["subset"] == 0
    first, *_ = run(f"reasons {given} --row 1 --training train/photos.csv").json
    assert first["features"][0]["effect"] > 0.1
    with pytest.raises(ValueError, match="a list of images"):
        mlemb.reasons(mlemb.load("m.mlemb")[-1], "test/img/0.png", 0, ["test/img/1.png"])
    assert first["similar"][0]["given"] == 1


def test_issues_may_name_rows_by_their_images(run, photos, tiny_dino):
    issues = (
        f'issues train/photos.csv --labels tags --set members=["linear"] --image-model {tiny_dino}'
    )
    assert "img/" in run(f"{issues} --id photo").out


def test_a_comparison_is_made_again_if_an_image_has_changed(run, photos, tiny_dino):
    def is_stored():
        settings = {"image_model": str(tiny_dino), "members": ["linear"]}
        options = {"labels": "tags", "methods": ["mincost"], "splits": [100], "settings": settings}
        before = len([*Path("store").glob("*.json")])
        results, _ = mlemb.experiments.compare(["train/photos.csv"], store="store", **options)
        assert results.frame["test"].max() < 0.3
        return len([*Path("store").glob("*.json")]) == before

    assert (is_stored(), is_stored()) == (False, True)
    shutil.copy("train/img/1.png", "train/img/0.png")
    assert not is_stored()


def test_reasons_for_a_series_look_in_its_folder(run, photos, tiny_dino):
    run(f"{FIT} --image-model {tiny_dino}")
    model = mlemb.load("m.mlemb")
    train, test = (mlemb.data.load(f"{f}/photos.csv", labels="tags").X for f in ("train", "test"))
    one, other = (mlemb.reasons(model, test.iloc[at], "red", train) for at in (0, [0]))
    pd.testing.assert_frame_equal(one.features, other.features)
