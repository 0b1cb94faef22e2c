"""Reading a pretrained model, and what it computes."""

import copy
import json
import pickle
import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file

import mlemb
from mlemb import TextModel

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["the red cat", "", "a very very blue bird and a dog", "unheard of"]


@pytest.fixture(scope="module")
def model(tiny_bert):
    return TextModel.load(tiny_bert)


@pytest.fixture
def folder(tiny_bert, tmp_path):
    return shutil.copytree(tiny_bert, tmp_path / "model")


def edit(path, **changes):
    path.parent.mkdir(exist_ok=True)
    old = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(old | changes))


def add_modules(folder, *kinds, **pooling):
    steps = [{"type": f"sentence_transformers.models.{k}", "path": f"1_{k}"} for k in kinds]
    (folder / "modules.json").write_text(json.dumps(steps))
    edit(folder / "1_Pooling" / "config.json", **pooling)


def hidden_states(model, texts):
    """The states of each text's tokens, from one padded batch."""
    tokens, encoder = model.tokenize(texts), model.encoder
    apply = jax.jit(encoder.module.apply, static_argnames="method")
    states = np.asarray(apply(encoder.variables, tokens, tokens != 0, method="hidden_states"))
    return [rows[ids != 0] for rows, ids in zip(states, tokens, strict=True)]


def test_minilm_equals_transformers(minilm):
    """benchmarks/text/hidden_states.py wrote the reference."""
    model = minilm
    with np.load(Path(__file__).with_name("minilm.npz")) as theirs:
        texts = theirs["texts"].tolist()
        np.testing.assert_array_equal(model.tokenize(texts), theirs["tokens"])
        states = np.concatenate(hidden_states(model, texts))
        np.testing.assert_allclose(states, theirs["states"], rtol=0, atol=1e-4)
    assert (model.name, len(model.revision)) == (MINILM, 40)
    assert (model.width, model.max_tokens, model.encoder.module.normalize) == (384, 256, True)


def test_an_embedding_does_not_depend_on_the_other_texts(model):
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(["red", "cat", "of"], n)) for n in rng.integers(0, 63, 60)]
    texts += [""] * 40
    vectors = model.embed(pd.Series(texts))
    assert vectors.dtype == np.float32
    np.testing.assert_allclose(vectors, np.vstack([model.embed([t]) for t in texts]), atol=1e-5)
    assert model.embed([]).shape == (0, model.width)


@pytest.mark.parametrize(
    "pooling",
    [
        {"pooling_mode": ["cls", "max", "mean", "mean_sqrt_len_tokens"]},
        {f"pooling_mode_{m}": True for m in ("mean_sqrt_len_tokens", "mean_tokens", "max_tokens")}
        | {"pooling_mode_cls_token": True, "pooling_mode_lasttoken": False},
    ],
)
def test_a_model_is_pooled_as_it_says(model, folder, pooling):
    states = hidden_states(model, TEXTS)
    np.testing.assert_allclose(model.embed(TEXTS), [s.mean(0) for s in states], atol=1e-5)
    add_modules(folder, "Transformer", "Pooling", "Normalize", **pooling)
    joined = [np.r_[s[0], s.max(0), s.mean(0), s.sum(0) / len(s) ** 0.5] for s in states]
    expected = joined / np.linalg.norm(joined, axis=1, keepdims=True)
    np.testing.assert_allclose(TextModel.load(folder).embed(TEXTS), expected, atol=1e-5)


def test_a_default_prompt_and_a_truncation_are_applied(model, folder):
    own = {"prompts": {"query": "the red ", "other": "a "}, "default_prompt_name": "query"}
    edit(folder / "config_sentence_transformers.json", **own, truncate_dim=5)
    states = hidden_states(model, [f"the red {text}" for text in TEXTS])
    for pools_prompt, first in (True, 0), (False, 3):
        add_modules(folder, "Pooling", "Normalize", include_prompt=pools_prompt)
        means, prompted = np.array([s[first:].mean(0) for s in states]), TextModel.load(folder)
        expected = means / np.linalg.norm(means, axis=1, keepdims=True)
        np.testing.assert_allclose(prompted.embed(TEXTS), expected[:, :5], atol=1e-5)
    assert prompted.width == 5


@pytest.mark.parametrize("file", ["tokenizer_config.json", "sentence_bert_config.json"])
def test_either_setting_lowers_the_case(folder, file):
    flags = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None}
    edit(
        folder / "tokenizer.json", normalizer={"type": "BertNormalizer", "lowercase": False} | flags
    )
    assert TextModel.load(folder).tokenize(["RED"])[0, 1] == 1
    edit(folder / file, do_lower_case=True)
    assert TextModel.load(folder).tokenize(["RED"])[0, 1] == 4


def test_a_file_from_before_prompts_embeds_as_it_did(model, folder, tmp_path):
    own = {"prompts": {"query": "the red "}, "default_prompt_name": "query", "truncate_dim": 5}
    edit(folder / "config_sentence_transformers.json", **own)
    holder = mlemb.PLST().fit(np.eye(3), np.eye(3))
    # Such a file holds these three fields.
    holder.text_model_ = TextModel(str(folder), None, model.checksum)
    mlemb.save(holder, path := tmp_path / "model.mlemb")
    for loaded in mlemb.load(path), mlemb.load(path, text_model=folder):
        np.testing.assert_array_equal(loaded.text_model_.embed(TEXTS), model.embed(TEXTS))


def test_roberta_skips_its_first_positions_and_old_names_are_read(model, folder):
    weights = load_file(folder / "model.safetensors")
    name = "embeddings.position_embeddings.weight"
    weights[name] = np.vstack([np.ones((1, 16), "f"), weights[name]])
    old = {f"roberta.{k}".replace("Norm.weight", "Norm.gamma"): v for k, v in weights.items()}
    save_file(old, folder / "model.safetensors")
    edit(folder / "config.json", model_type="roberta", max_position_embeddings=65)
    np.testing.assert_array_equal(TextModel.load(folder).embed(TEXTS), model.embed(TEXTS))


def test_weights_in_bfloat16_are_read(model, folder):
    weights = load_file(folder / "model.safetensors")
    narrow = {name: array.astype(jax.numpy.bfloat16) for name, array in weights.items()}
    save_file(narrow, folder / "model.safetensors")
    np.testing.assert_allclose(TextModel.load(folder).embed(TEXTS), model.embed(TEXTS), atol=0.03)


def test_computing_in_bfloat16_stays_close(model):
    encoder = model.encoder.replace(module=model.encoder.module.clone(dtype="bfloat16"))
    vectors = jax.jit(type(encoder).encode)(encoder, model.tokenize(TEXTS))
    assert 1e-5 < np.abs(vectors - model.embed(TEXTS)).max() < 0.03


def test_long_texts_are_cut_with_one_warning(folder):
    edit(folder / "sentence_bert_config.json", max_seq_length=5)
    model = TextModel.load(folder)
    with pytest.warns(UserWarning, match="2 of 3 texts are longer than the 5 tokens") as caught:
        tokens = model.tokenize(["red cat dog", "red cat dog bird", "red cat dog " * 99])
    assert len(caught) == 1
    assert tokens.tolist() == [[2, 4, 7, 8, 3]] * 3
    with pytest.warns(UserWarning, match="1 of 1 texts"):
        assert model.tokenize(["red cat"], max_tokens=3).tolist() == [[2, 4, 3]]
    with pytest.raises(ValueError, match="from 3 to 5"):
        model.tokenize(["red cat"], max_tokens=6)


def test_padding_is_the_tokenizers_and_never_part_of_a_text(folder):
    edit(folder / "config.json", pad_token_id=2)
    edit(folder / "tokenizer.json", truncation={"max_length": 3, "strategy": "LongestFirst"})
    assert TextModel.load(folder).tokenize(["red [PAD] cat"]).tolist() == [[2, 4, 7, 3, 0, 0, 0, 0]]


@pytest.mark.parametrize(
    ("texts", "message"),
    [("cat", "not a str"), (["cat", np.nan], "row 1 holds nan"), (pd.DataFrame(TEXTS), "column")],
)
def test_what_is_no_list_of_texts_is_refused(model, texts, message):
    with pytest.raises(ValueError, match=message):
        model.embed(texts)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: edit(f / "config.json", model_type="deberta"), "is 'deberta'"),
        (lambda f: edit(f / "config.json", position_embedding_type="alibi"), "'alibi'"),
        (lambda f: edit(f / "config.json", auto_map={"AutoModel": "own.Model"}), "code of its own"),
        (lambda f: edit(f / "config.json", num_hidden_layers=2), "lacks 'encoder.layer.1"),
        (lambda f: add_modules(f, "Pooling", "Dense"), "models.Dense"),
        (lambda f: add_modules(f, "Pooling", pooling_mode_lasttoken=True), "'lasttoken'"),
        (lambda f: (f / "model.safetensors").unlink(), "no model.safetensors.*save_pretrained"),
        (lambda f: (f / "model.safetensors").write_text("version 1"), "damaged"),
        (lambda f: (f / "tokenizer.json").unlink(), "no tokenizer.json"),
    ],
)
def test_what_cannot_be_computed_is_refused_by_name(folder, damage, message):
    damage(folder)
    with pytest.raises(ValueError, match=message):
        TextModel.load(folder)


def test_a_model_that_is_not_there_comes_with_advice(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for name in ("nobody/nothing", "./not/a/name"):
        with pytest.raises(OSError, match=r"Check the name.*Without a network"):
            TextModel.load(name)
    with pytest.raises(FileNotFoundError, match="no folder"):
        TextModel.load(tmp_path / "nothing")


def test_a_stored_model_is_read_on_first_use_and_must_be_unchanged(folder):
    model = TextModel.load(folder)
    stored = pickle.dumps(model)
    assert len(stored) < 500
    assert copy.deepcopy(model) == pickle.loads(stored)
    np.testing.assert_array_equal(pickle.loads(stored).embed(TEXTS), model.embed(TEXTS))
    edit(folder / "config.json", layer_norm_eps=0.1)
    changed = pickle.loads(stored)
    with pytest.raises(ValueError, match="has changed since"):
        changed.embed(TEXTS)


def test_a_model_file_takes_another_copy_of_its_text_model(model, folder, tmp_path):
    holder = mlemb.PLST().fit(np.eye(3), np.eye(3))
    holder.text_model_ = model
    mlemb.save(holder, path := tmp_path / "model.mlemb")
    assert mlemb.load(path).text_model_ == model
    assert mlemb.load(path, text_model=folder).text_model_.name == str(folder)
    edit(folder / "config.json", layer_norm_eps=0.1)
    with pytest.raises(mlemb.ModelFileError, match="has other files"):
        mlemb.load(path, text_model=folder)


def test_facle_trains_the_encoder_and_loads_without_code(model, tmp_path):
    tokens, Y = model.tokenize(["red cat", "a blue dog", "red dog", "blue cat"] * 8), np.eye(4)
    facle = mlemb.FaCLE(encoder=model.encoder, batch_size=16, random_state=0)
    facle.fit(tokens, np.tile(Y, (8, 1)))
    assert facle.model_.config.training.n_steps == 500
    before, after = (e.variables["params"] for e in (model.encoder, facle.model_.config.encoder))
    assert not np.allclose(before["qkv_0"]["kernel"], after["qkv_0"]["kernel"])
    mlemb.save(facle, tmp_path / "model.mlemb")
    np.testing.assert_array_equal(mlemb.load(tmp_path / "model.mlemb").predict(tokens[:4]), Y)


def test_half_an_emoji_counts_as_an_unknown_character(model):
    np.testing.assert_array_equal(model.tokenize(["cat \ud83d"]), model.tokenize(["cat \ufffd"]))
