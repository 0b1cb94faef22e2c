"""Raw text and pretrained models."""

from benchmarks.figures import (
    Measured,
)
from benchmarks.targets.checks import Checks, at_least
from benchmarks.text import figures as text

target = Checks()


@target("On n-grams alone, MinCost reaches its marks on text in a third of release 12e6c92's time")
def _ngrams(measured: Measured) -> tuple[bool, str]:
    ours, release = (text.run(measured, "goemotions", name) for name in ("ngrams", "release"))
    return at_least(
        {
            "GoEmotions' micro-F1": (ours["micro_f1"], 0.59),
            "macro-F1": (ours["macro_f1"], 0.49),
            "times as fast": (release["cpu_seconds"] / ours["cpu_seconds"], 3),
            "cooking's precision@1": (text.run(measured, "cooking", "ngrams").precision_at_1, 0.72),
        }
    )


@target("Frozen MiniLM reaches its mark on cooking, and does no harm on GoEmotions")
def _frozen(measured: Measured) -> tuple[bool, str]:
    ours, without = (text.run(measured, "goemotions", name) for name in ("frozen", "ngrams"))
    return at_least(
        {
            "cooking's precision@1": (text.run(measured, "cooking", "frozen").precision_at_1, 0.75),
            "GoEmotions' micro-F1": (ours["micro_f1"], without["micro_f1"]),
            "macro-F1": (ours["macro_f1"], without["macro_f1"]),
        }
    )


@target("Fine-tuned MiniLM reaches 0.605 and 0.523 on GoEmotions, and its twin in PyTorch")
def _fine_tuned(measured: Measured) -> tuple[bool, str]:
    ours, twin = (text.run(measured, "goemotions", name) for name in ("fine-tuned", "pytorch_twin"))
    marks = {"micro_f1": 0.605, "macro_f1": 0.523}
    return at_least({text.TITLES[m]: (ours[m], max(twin[m], marks[m])) for m in marks})


@target("With eight rows a label, the labels' names raise macro-F1 by 0.03")
def _label_names(measured: Measured) -> tuple[bool, str]:
    without, named = text.on_few_rows(measured).loc["mean"]
    return at_least({"by": (named - without, 0.03)})


@target("The hidden states of pretrained text models are within 1e-4 of those of transformers")
def _hidden_states(measured: Measured) -> tuple[bool, str]:
    rows = measured.rows("text_hidden_states")
    met = rows["error"].max() <= 1e-4 and rows["same_tokens"].all()
    return met, f"at most {rows['error'].max():.1e}, for {len(rows)} models"


@target("A fine-tuning step is at least 1.3 times as fast as PyTorch's in the same precision")
def _fine_tuning_step(measured: Measured) -> tuple[bool, str]:
    rows = measured.rows("text_step_time").set_index("dtype")
    ratios = rows["pytorch"] / rows["mlemb"]
    defaults = rows.loc["float32", "pytorch"] / rows.loc["bfloat16", "mlemb"]
    found = [f"{ratio:.2f} times in {dtype}" for dtype, ratio in ratios.items()]
    return ratios.min() >= 1.3, "; ".join([*found, f"{defaults:.2f} times with each one's default"])
