"""A model of images and text as a classifier: each class is a sentence."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from robustcheck.data.labels import imagenet_classes, is_synset
from robustcheck.errors import RobustcheckError
from robustcheck.models.loaded import LoadedModel
from robustcheck.models.outputs import agree
from robustcheck.wording import details

_TEXTS_AT_ONCE = 64


class ZeroShot(nn.Module):
    """The sentences are embedded once, so only the half for images runs."""

    def __init__(self, model: Any, texts: Tensor | None = None) -> None:
        super().__init__()
        self.model = model
        # No buffer: the digest of the weights must not depend on a machine's rounding.
        self.embedded = texts

    def forward(self, images: Tensor) -> Tensor:
        assert self.embedded is not None
        features = _unit(self.model.get_image_features(pixel_values=images))
        scores: Tensor = features @ self.embedded.T * self.model.logit_scale.exp()
        return scores + getattr(self.model, "logit_bias", 0)


def _unit(features: Any) -> Tensor:
    return normalize(getattr(features, "pooler_output", features), dim=1)


def with_prompt(loaded: LoadedModel, tokenizer: Any, prompt: str) -> LoadedModel:
    model: Any = loaded.module
    if not all(hasattr(model, name) for name in ("get_image_features", "get_text_features", "logit_scale")):
        raise RobustcheckError(
            f"{loaded.name} is no model of images and text like CLIP, so it takes no prompt."
        )

    def tokens(texts: Sequence[str]) -> Any:
        # SigLIP reads its last position, so it needs the padding that it was trained with.
        length = model.config.text_config.max_position_embeddings
        return tokenizer(texts, padding="max_length", max_length=length, truncation=True, return_tensors="pt")

    @torch.no_grad()
    def prompted(names: Sequence[str]) -> nn.Module:
        texts = [prompt.replace("{}", words) for words in _in_words(names, loaded.name)]
        parts = (texts[at : at + _TEXTS_AT_ONCE] for at in range(0, len(texts), _TEXTS_AT_ONCE))
        module = ZeroShot(
            model, torch.cat([_unit(model.get_text_features(**tokens(part))) for part in parts])
        )
        side = getattr(model.config.vision_config, "image_size", 224)
        image = torch.linspace(-1, 1, side).expand(1, 3, side, side).to(model.dtype)
        if not agree(
            module(image)[:, :2], model(pixel_values=image, **tokens(texts[:2])).logits_per_image, 1e-3
        ):
            raise RobustcheckError(
                f"{loaded.name} scores images and text in another way than CLIP and SigLIP do."
            )
        return module.eval()

    return replace(loaded, module=ZeroShot(model), prompted=prompted, scores="logits")


def _in_words(names: Sequence[str], model: str) -> list[str]:
    words = {aliases[0]: aliases[1] for aliases in imagenet_classes()} if any(map(is_synset, names)) else {}
    found = [words.get(name.lower(), name).replace("_", " ") for name in names]
    if all(name.isdecimal() or is_synset(name) for name in found):
        raise RobustcheckError(
            t"The classes have only numbers, such as {found[0]}, and the prompt of {model} needs words. Give "
            t"them in the order of the labels: {details(classes=[...])}."
        )
    return found
