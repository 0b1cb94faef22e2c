"""The schema of a model file: every type that it can name, and the keys of each.

The keys belong to the file. They stand in the order of a class's fields, whatever those are called,
so renaming or moving a class or a field changes no file. Never change or reuse a tag or a key. A
new field needs a key here, and a default under which older files predict as they did.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import optax
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor

from mlemb import (
    C2AE,
    CLEMS,
    CPLST,
    PLST,
    TSLE,
    BinaryRelevance,
    DualEncoder,
    FaCLE,
    ImageModel,
    LMkNN,
    MinCostClassifier,
    MLkNN,
    Rules,
    TableEncoder,
    TextModel,
    Triage,
    networks,
    training,
)
from mlemb._settings import OPTIMIZERS
from mlemb.blend import calibration, plan
from mlemb.estimators import decoders, fit, inputs, least_cost
from mlemb.estimators.cost_embedding import DELTAS
from mlemb.features import images, scaling, table_columns, tokens, views
from mlemb.functional import costs, sparse
from mlemb.members import (
    boosting,
    dual,
    forest,
    index,
    kernel,
    linear,
    names,
    network,
    per_label,
    postings,
    proposers,
    regressors,
    trees,
    tuned,
    wrapped,
)
from mlemb.methods import (
    binary_relevance,
    c2ae,
    clems,
    dual_encoder,
    facle,
    kernel_ridge,
    lmknn,
    mlknn,
    open_decoding,
    plst,
    ridge,
    tsle,
)
from mlemb.methods.mincost import joint, reranker, stack
from mlemb.networks.transformer import Transformer, VisionTransformer
from mlemb.persistence.upgrade import retired
from mlemb.pretrained.fine_tuning import FineTuned
from mlemb.pretrained.pixels import Preprocessor
from mlemb.pretrained.tokenizer import Tokenizer

ESTIMATORS: dict[str, type] = {
    "br": BinaryRelevance,
    "c2ae": C2AE,
    "clems": CLEMS,
    "cplst": CPLST,
    "dual": DualEncoder,
    "facle": FaCLE,
    "lmknn": LMkNN,
    "mincost": MinCostClassifier,
    "mlknn": MLkNN,
    "plst": PLST,
    "table": TableEncoder,
    "triage": Triage,
    "tsle": TSLE,
}
"""Stored as their settings and their public fitted attributes, among them ``fit_``."""

_LINEAR = "view C weights intercepts floor"
_LAYERS = "n_layers n_heads width inner_width epsilon dropout attention_dropout dtype"
_STACK = "members n_labels regression reranker by_name offsets is_new"
_TOKENS = "n_texts n_columns n_buckets weights tokens n_used token_width term_width scaler model"
RECORDS: dict[str, tuple[type, str]] = {
    "as_given": (inputs.AsGiven, "like"),
    "blend.calibration": (calibration.Calibration, "rows indices logits labels weights"),
    "blend.dual": (dual.Dual, "model companions"),
    "blend.index": (index.Index, "postings lengths counts n_proposed"),
    "blend.joint": (
        joint.Joint,
        "n_labels slope offsets log_size_weights rest sets log_boosts has_marginals is_new",
    ),
    "blend.names": (names.Names, "terms postings embedding centers"),
    "blend.plan": (plan.Plan, "members n_rows n_folds fold_size boosts_sets reasons"),
    "blend.postings": (postings.Postings, "starts labels values depth"),
    "blend.proposers": (proposers.Proposers, "members names counts"),
    "blend.regression": (stack.Regression, "prior mask shared own"),
    "blend.reranker": (reranker.Reranker, "mean spread start params"),
    "blend.stack": (stack.Stack, _STACK),
    "br.config": (
        binary_relevance.Config,
        "l2 dropout training hidden encoder loss labels_per_row observed",
    ),
    "br.model": (binary_relevance.Model, "config params report"),
    "br.per_label": (per_label.PerLabel, "classifiers"),
    "c2ae.config": (
        c2ae.Config,
        "alpha dropout threshold training n_components hidden feature_hidden signed_labels "
        "n_labels encoder per_label",
    ),
    "c2ae.model": (c2ae.Model, "config params threshold report"),
    "clems.config": (clems.Config, "cost tolerance n_components n_starts n_steps delta"),
    "clems.model": (clems.Model, "config sets is_candidate truths predictions report"),
    "cost.by_label": (costs.ByLabel, "values labels has_order"),
    "cost.fbeta": (costs.FBeta, "beta"),
    "cost.hamming": (costs.Hamming, ""),
    "cost.jaccard": (costs.Jaccard, ""),
    "cost.prices": (costs.Prices, "false_positive false_negative"),
    "cost.rank": (costs.Rank, ""),
    "cost.subset": (costs.Subset, ""),
    "decoder.blend": (least_cost.LeastCost, "stack joint"),
    "decoder.label_table": (decoders.LabelTable, "head"),
    "decoder.nearest": (decoders.Nearest, "codes candidates n_compared usable"),
    "decoder.search": (decoders.Search, "weigher cost"),
    "decoder.threshold": (decoders.Threshold, ""),
    "dual.config": (
        dual_encoder.Config,
        "labels sharpness dropout table_rate training n_components pool_size hidden encoder parts",
    ),
    "dual.head": (dual_encoder.Head, "vectors biases cut threshold never_empty"),
    "dual.labels": (dual_encoder.Labels, "tokens embedding parents frequencies"),
    "dual.model": (dual_encoder.Model, "config params tables head report"),
    "encoder": (networks.Encoder, "module variables learning_rate frozen standardize moments"),
    "facle.config": (
        facle.Config,
        "cost alpha dropout n_triples training n_components hidden feature_hidden drop_inputs "
        "delta bits unit encoder rival_weight input_dropout penalty stretch parts",
    ),
    "facle.model": (facle.Model, "config params report center gain regressor"),
    "fine_tuned": (FineTuned, "module tokenizer params head report"),
    "fit": (fit.Fit, "features members decoder model"),
    "forest.regressor": (regressors.ForestRegressor, "trees values"),
    "forest.trees": (trees.Trees, "roots feature threshold children leaf"),
    "kernel_ridge.model": (
        kernel_ridge.Model,
        "points coefficients intercept gamma penalty manhattan scales columns slopes",
    ),
    "image_model": (ImageModel, "name revision checksum"),
    "lmknn.config": (lmknn.Config, "l2 ridge training n_components n_neighbors exact_neighbors"),
    "lmknn.model": (lmknn.Model, "config regression projection voters report"),
    "member.boosting": (boosting.Boosting, "trees values labels base"),
    "member.transformer": (tuned.Tuned, "model label_vectors verbose data_parallel settings reads"),
    "member.forest": (forest.Forest, "trees prior shares floor smoothing"),
    "member.kernels": (kernel.Kernel, "gammas n_landmarks keep_rows models floor"),
    "member.keyword_svm": (linear.KeywordSvm, _LINEAR),
    "member.linear_model": (linear.Linear, _LINEAR),
    "member.match": (names.Match, "names column slope intercepts"),
    "member.ngram_svm": (linear.NGramSvm, _LINEAR),
    "member.network": (network.Network, "data_parallel training dropout width params prior"),
    "member.pure": (regressors.PureModel, "function model"),
    "member.regressor": (regressors.OwnRegressor, "model"),
    "member.wrapped": (wrapped.Wrapped, "model prior varies floor limit"),
    "mlknn.model": (mlknn.Model, "data log_odds"),
    "ngram_features": (
        retired.NGramFeatures,
        "words characters in_matrix n_others model scaler mentions center keeps_texts",
    ),
    "ngrams": (retired.NGrams, "kind terms idf length reach"),
    "open_decoding.weigher": (open_decoding.Weigher, "sets slopes intercept"),
    "plst.model": (plst.Model, "directions mean regression"),
    "preprocessor": (Preprocessor, "size crop resample"),
    "retired.duplicates": (retired.Duplicates, "projection points counts radius view"),
    "retired.shortlist": (
        retired.Shortlist,
        "length centroids offsets coefficients intercepts prior view",
    ),
    "retired.stack": (retired.StackWithDuplicates, f"{_STACK} strength"),
    "ridge.linear": (ridge.Linear, "weights intercept"),
    "rules": (Rules, "implies excludes"),
    "scaler": (scaling.Scaler, "in_bag mean factor length tail ranks is_amount expects_empty"),
    "sparse_rows": (sparse.SparseRows, "indices values n_features"),
    "table.category": (table_columns.Category, "name values has_other n_buckets"),
    "table.date": (table_columns.Date, "name day_first parts medians marks_missing"),
    "table.images": (images.Images, "name"),
    "table.list": (table_columns.Items, "name separator items n_buckets"),
    "table.number": (table_columns.Number, "name median marks_missing decimal unit"),
    "table.raw_text": (table_columns.RawText, "name"),
    "table.skipped": (table_columns.Skipped, "name kind note"),
    "table.text": (table_columns.Text, "name words idf n_buckets"),
    "table.vector": (table_columns.Vector, "name medians marks_missing"),
    "text_model": (TextModel, "name revision checksum prompt truncate_dim do_lower_case"),
    "token_features": (tokens.TokenFeatures, _TOKENS),
    "tokenizer": (Tokenizer, "definition pad_id max_tokens prompt"),
    "training.data": (training.TrainingData, "features labels known weights extras"),
    "training.report": (training.Report, "history best_step diverged"),
    "training.settings": (
        training.Settings,
        "learning_rate final_rate patience n_steps batch_size optimizer data_parallel",
    ),
    "training.table": (training.Table, "vectors squares rate"),
    "transformer": (
        Transformer,
        f"{_LAYERS} n_tokens n_positions pad_id pooling normalize is_relative n_unpooled "
        "truncate_dim",
    ),
    "tsle.config": (
        tsle.Config,
        "alpha l2 dropout threshold training n_components n_factors hidden decoder_hidden "
        "n_neighbors linear anchored standard_factors label_prior encoder per_label "
        "exact_neighbors parts",
    ),
    "tsle.model": (tsle.Model, "config params threshold never_empty report"),
    "unscaled": (scaling.Unscaled, ""),
    "views": (views.Views, f"{_TOKENS} common matrix_scaler keeps_texts keeps_images"),
    "vision_transformer": (VisionTransformer, f"{_LAYERS} patch_size mean deviation"),
}
"""Dataclasses, with a key for each field."""

FORESTS: dict[str, type] = {
    "extra_trees_regressor": ExtraTreesRegressor,
    "random_forest_regressor": RandomForestRegressor,
}
"""Given as a setting, these are stored as their own settings; their trees are in a record."""

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **DELTAS,
    **{f"optax.{name}": getattr(optax, name) for name in OPTIMIZERS},
    "br.scores": binary_relevance.scores,
    "c2ae.scores": c2ae.scores,
    "dual.embed_features": dual_encoder.embed_features,
    "facle.embed_features": facle.embed_features,
    "kernel_ridge.predict": kernel_ridge.predict,
    "lmknn.scores": lmknn.scores,
    "mlknn.scores": mlknn.scores,
    "plst.scores": plst.scores,
    "tsle.scores": tsle.scores,
}
"""Stored by name."""


def field_names(tag: str) -> dict[str, str]:
    """From each key of a record to the field that it holds."""
    cls, keys = RECORDS[tag]
    # Linen adds two fields to a module, for its place within another.
    added = ("parent", "name") if issubclass(cls, nn.Module) else ()
    fields = [field.name for field in dataclasses.fields(cls) if field.name not in added]
    return dict(zip(keys.split(), fields, strict=True))
