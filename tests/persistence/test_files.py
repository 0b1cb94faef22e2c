"""Writing whole files, and refusing those that are not."""

import io
import os
import pickle
import zipfile

import numpy as np
import pytest

import mlemb
from mlemb import ModelFileError
from mlemb.persistence import archive, arrays, read_metadata


def replacing(name, old, new):
    def edit(members):
        assert old in members[name]
        members[name] = members[name].replace(old, new)

    return edit


def test_metadata_come_back(model, path):
    metadata = {"labels": ["=1+1", "é"], "layout": {"type": None, "n": 3, "share": 0.5}}
    mlemb.save(model, str(path), metadata=metadata)
    assert read_metadata(str(path)) == metadata
    mlemb.save(model, path)
    assert read_metadata(path) == {}


@pytest.mark.parametrize("metadata", [{1: 2}, {"a": (1,)}, {"a": np.nan}, {"a": np.ones(1)}, []])
def test_metadata_that_json_would_change_are_refused(model, path, metadata):
    with pytest.raises(ModelFileError, match="metadata must be"):
        mlemb.save(model, path, metadata=metadata)


def test_saving_a_loaded_model_gives_the_same_bytes(saved):
    before = saved.read_bytes()
    mlemb.save(mlemb.load(saved), saved, metadata=read_metadata(saved))
    assert saved.read_bytes() == before


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(28, "No space left on device")])
@pytest.mark.parametrize(("module", "step"), [(arrays, "to_bytes"), (os, "fsync")])
def test_an_interrupted_save_leaves_the_old_file(model, saved, monkeypatch, error, module, step):
    def fail(*arguments):
        raise error

    before = saved.read_bytes()
    monkeypatch.setattr(module, step, fail)
    with pytest.raises(type(error)):
        mlemb.save(model, saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.skipif(os.name != "posix", reason="needs permission bits and links")
def test_permissions_and_links_are_those_of_an_ordinary_write(model, saved):
    plain, link = saved.with_name("plain"), saved.with_name("link")
    plain.touch()
    assert saved.stat().st_mode == plain.stat().st_mode
    saved.chmod(0o600)
    link.symlink_to(saved)
    mlemb.save(model, link, metadata={"new": 1})
    assert read_metadata(saved) == {"new": 1}
    assert saved.stat().st_mode & 0o777 == 0o600


def test_a_wrong_path_is_named(model, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"m\.mlemb"):
        mlemb.save(model, tmp_path / "absent" / "m.mlemb")
    with pytest.raises(FileNotFoundError, match=r"m\.mlemb"):
        mlemb.load(tmp_path / "m.mlemb")
    with pytest.raises(ModelFileError, match="folder"):
        mlemb.save(model, tmp_path)


def test_foreign_files_are_refused(path):
    arrays = io.BytesIO()
    np.savez(arrays, X=np.ones(2))
    foreign = {
        b"": "empty",
        b"a,b\n1,2\n": "no mlemb model",
        pickle.dumps([1]): "pickle",
        arrays.getvalue(): "zip file without mlemb.json",
    }
    for content, message in foreign.items():
        path.write_bytes(content)
        with pytest.raises(ModelFileError, match=message):
            mlemb.load(path)


def test_a_truncated_file_is_refused(saved):
    content = saved.read_bytes()
    for size in [*range(1, len(content), 97), len(content) - 1]:
        saved.write_bytes(content[:size])
        with pytest.raises(ModelFileError, match="cut short"):
            mlemb.load(saved)


def test_a_flipped_bit_is_refused_wherever_it_is(saved):
    content, rng = saved.read_bytes(), np.random.default_rng(0)
    # The zip's own records, of which no member's checksum knows, are mostly at the end.
    for position in [*rng.integers(len(content), size=200), *range(-600, 0)]:
        changed = bytearray(content)
        changed[position] ^= 1 << int(rng.integers(8))
        saved.write_bytes(changed)
        with pytest.raises(ModelFileError):
            mlemb.load(saved)
    for changed in (content + b"\n", content[:-64], content[:-66] + bytes(66)):
        saved.write_bytes(changed)
        with pytest.raises(ModelFileError, match="damaged"):
            mlemb.load(saved)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (replacing("model.json", b'"l2":0.1', b'"l2":0.2'), "model.json.*checksum"),
        (replacing("metadata.json", b"kept", b"lost"), "metadata.json.*checksum"),
        (lambda members: members.pop("arrays/0.npy"), "added, removed"),
        (lambda members: members.update(extra=b""), "added, removed"),
        (replacing("mlemb.json", b'"version":3', b'"version":4'), "version 4.*upgrade"),
    ],
)
def test_an_altered_or_newer_file_is_refused(saved, rewrite, edit, message):
    rewrite(saved, edit, sign=False)
    with pytest.raises(ModelFileError, match=message):
        mlemb.load(saved)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"scaler"', b'"fractions.Fraction"', "unknown type 'fractions.Fraction'.*upgrade"),
        (b'"l2":0.1', b'"l2":{"type":"function","tag":"print"}', "unknown function"),
        (b'"l2":0.1', b'"l3":0.1', "unknown 'l3' in a PLST.*upgrade"),
        (b'"seed_"', b'"__class__"', "no fitted attribute"),
        (b'"l2":0.1', b'"l2":' + b"[" * 5000 + b"]" * 5000, "damaged"),
    ],
    ids=["type", "function", "setting", "attribute", "nesting"],
)
def test_a_file_chooses_nothing_outside_the_tags(saved, rewrite, old, new, message):
    rewrite(saved, replacing("model.json", old, new))
    with pytest.raises(ModelFileError, match=message):
        mlemb.load(saved)


def test_a_setting_that_an_older_file_lacks_gets_its_default(saved, rewrite):
    rewrite(saved, replacing("model.json", b'"n_components":2,', b""))
    assert mlemb.load(saved).n_components is mlemb.PLST().n_components


@pytest.mark.parametrize(("descr", "shape"), [("<f8", (10**12,)), ("|O", (1,))])
def test_an_array_must_be_the_numbers_that_it_claims(saved, rewrite, descr, shape):
    stream, header = io.BytesIO(), {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, header)
    rewrite(saved, lambda members: members.update({"arrays/0.npy": stream.getvalue() + bytes(8)}))
    with pytest.raises(ModelFileError, match="not an array of numbers"):
        mlemb.load(saved)


def test_nothing_is_expanded(saved, rewrite):
    rewrite(saved, lambda members: None, compression=zipfile.ZIP_DEFLATED)
    with pytest.raises(ModelFileError, match="not compressed"):
        mlemb.load(saved)


def test_json_has_one_limit_for_writing_and_reading(model, saved, monkeypatch):
    monkeypatch.setattr(archive, "MAX_JSON_BYTES", 100)
    with pytest.raises(ModelFileError, match="limit"):
        mlemb.load(saved)
    with pytest.raises(ModelFileError, match="limit"):
        mlemb.save(model, saved)


@pytest.mark.parametrize("dtype", ["?", "i2", ">i4", "f4", "f8"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_compressed_array_comes_back_exactly(dtype, order):
    array = np.random.default_rng(0).poisson(0.3, (300, 200)).astype(dtype, order)
    content = arrays.to_bytes(array)
    assert len(content) < array.nbytes / 3
    np.testing.assert_array_equal(arrays.from_bytes(content), array)


def test_no_array_takes_over_64_times_its_bytes():
    zeros = np.zeros(2**20, np.uint8)
    content = arrays.to_bytes(zeros)
    assert len(content) == 2**14
    np.testing.assert_array_equal(arrays.from_bytes(content), zeros)
    assert arrays.from_bytes(content[:-1]) is None
