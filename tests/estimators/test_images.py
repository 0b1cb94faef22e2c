"""The estimators on images, alone and in a table."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.pipeline import make_pipeline

import mlemb
from mlemb import MinCostClassifier, TableEncoder
from mlemb.pretrained import packing

QUICK = {"verbose": False, "random_state": 0}
RNG = np.random.default_rng(0)
# Each label is a colour that is on in a noisy picture.
Y = RNG.integers(0, 2, (120, 3))
PICTURES = (Y[:, None, None] * 150 + RNG.integers(0, 100, (120, 16, 20, 3))).astype("u1")
NAMES = [f"photos/{i}.png" for i in range(120)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("table")).joinpath("photos").mkdir()
    for name, picture in zip(NAMES, PICTURES, strict=True):
        Image.fromarray(picture).save(folder / name)
    return folder


@pytest.fixture
def table(folder):
    table = pd.DataFrame({"photo": NAMES, "size": RNG.normal(size=120)})
    table.attrs["folder"] = str(folder)
    return table


def blend(image_model, members=("linear",), **settings):
    return MinCostClassifier(members=members, image_model=image_model, **QUICK | settings)


@pytest.mark.parametrize("cls", [mlemb.FaCLE, mlemb.TSLE, mlemb.DualEncoder])
def test_a_method_learns_from_files_and_predicts_for_images(cls, folder, tiny_dino, capsys):
    model = cls(image_model=tiny_dino, n_steps=300, **QUICK)
    model.fit([folder / name for name in NAMES[:100]], Y[:100])
    has_label = Y[100:].any(1)
    assert np.mean((model.predict(PICTURES[100:]) == Y[100:])[has_label]) > 0.8
    assert capsys.readouterr().err == ""


def test_the_blend_sees_the_embeddings_and_stores_the_model_by_name(tiny_dino, tmp_path):
    copy = shutil.copytree(tiny_dino, tmp_path / "dino")
    model = blend(copy).fit(list(map(Image.fromarray, PICTURES)), Y)
    vectors = mlemb.ImageModel.load(copy).embed(PICTURES)
    expected = blend(None).fit(vectors, Y).predict_proba(vectors)
    np.testing.assert_allclose(model.predict_proba(PICTURES), expected, atol=1e-4)
    mlemb.save(model, tmp_path / "m.mlemb")
    shutil.rmtree(copy)
    with pytest.raises(OSError, match="image_model=NEW_FOLDER"):
        mlemb.load(tmp_path / "m.mlemb").predict(255 - PICTURES[:1])
    moved = mlemb.load(tmp_path / "m.mlemb", image_model=tiny_dino)
    np.testing.assert_allclose(moved.predict_proba(PICTURES), expected, atol=1e-4)


def test_a_table_has_images_beside_text_and_numbers(table, folder, tiny_dino, tmp_path):
    labels = np.c_[Y[:, 0], table["size"] > 0, np.arange(120) % 2]
    table["note"] = [f"w{i} it is a {'cat' if i % 2 else 'dog'}" for i in range(120)]
    encoder = TableEncoder(keep_text=True, keep_images=True)
    model = make_pipeline(encoder, blend(tiny_dino, ["linear", "keywords"])).fit(table, labels)
    assert list(encoder.report()["kind"]) == ["image", "number", "text"]
    mlemb.save(model, tmp_path / "m.mlemb")
    # Another folder, named as on Windows.
    shutil.copytree(folder / "photos", tmp_path / "new")
    new = table.assign(photo=[f"new\\{i}.png" for i in range(120)])
    new.attrs["folder"] = str(tmp_path)
    assert np.mean(mlemb.load(tmp_path / "m.mlemb").predict(new) == labels, 0).min() > 0.9
    held = table.assign(photo=list(map(Image.fromarray, PICTURES)))
    np.testing.assert_array_equal(model.predict(held), model.predict(new))
    assert TableEncoder(keep_images=True).fit(held).report()["kind"][0] == "image"


def test_an_image_is_embedded_again_only_if_it_has_changed(tiny_dino, tmp_path, monkeypatch):
    model, counts, embed = blend(tiny_dino).fit(PICTURES, Y), [], packing.embed
    monkeypatch.setattr(packing, "embed", lambda *a: counts.append(len(a[3])) or embed(*a))
    for colour in (201, 0, 0), (201, 0, 0), (0, 0, 201):
        Image.new("RGB", (20, 20), colour).save(tmp_path / "a.bmp")
        assert model.predict([tmp_path / "a.bmp"] * 2).tolist() == [np.sign(colour).tolist()] * 2
    assert counts == [1, 1]


def test_fine_tuning_trains_the_image_model(table, tiny_dino, tmp_path):
    settings = {"epochs": 16, "batch_size": 8, "learning_rate": 3e-3}
    unfitted = blend(tiny_dino, ["transformer", "linear"], fine_tune=settings)
    model = make_pipeline(TableEncoder(keep_images=True), unfitted)
    # Pictures of one colour would otherwise be held out together, as duplicates.
    model.fit(table, Y, mincostclassifier__groups=np.arange(120))
    tuned = unfitted.fit_.members["transformer"].model
    assert tuned.report.best_step == 16 * 96 // 8
    before = unfitted.image_model_.encoder.variables["params"]["qkv_0"]["kernel"]
    assert np.abs(tuned.params["qkv_0"]["kernel"] - before).max() > 0.01
    assert unfitted.members_["loss"]["transformer"] < 0.5
    mlemb.save(model, tmp_path / "m.mlemb")
    loaded = mlemb.load(tmp_path / "m.mlemb")
    np.testing.assert_array_equal(loaded.predict_proba(table), model.predict_proba(table))


def test_without_an_image_model_their_names_are_never_learned(table):
    with pytest.warns(UserWarning, match="'photo' holds images.*image_model="):
        assert list(TableEncoder().fit(table).get_feature_names_out()) == ["size"]
    with pytest.raises(ValueError, match=r"'photo' holds images.*image_model="):
        TableEncoder().fit(table[["photo"]])
    for X in NAMES, TableEncoder(keep_images=True).fit_transform(table):
        with pytest.raises(ValueError, match=r"hold images.*image_model="):
            MinCostClassifier().fit(X, Y)


def test_mistakes_are_named(table, tiny_dino):
    with pytest.raises(ValueError, match=r"needs images.*keep_images=True"):
        blend(tiny_dino).fit(table, Y)
    table.loc[7, "photo"], table.loc[9, "photo"] = "gone.png", None
    table.index += 100
    with pytest.raises(
        ValueError, match=r"2 of 120 .* row 107, .*gone.png': no such file; row 109"
    ):
        make_pipeline(TableEncoder(keep_images=True), blend(tiny_dino)).fit(table, Y)
