"""Sentence and token embeddings from all-MiniLM-L6-v2, on onnxruntime."""

import os
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.utils.tqdm import tqdm
from numpy.typing import NDArray
from tokenizers import Tokenizer

from monitor.errors import MonitorError

Floats = NDArray[np.float32]

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"  # the heads are fitted to these weights
FILES = ("tokenizer.json", "onnx/model_quantized.onnx")
FOLDER_VARIABLE = "MONITOR_LOCAL_MODEL_DIR"
DIMENSIONS = 384
MOST_CHARACTERS = 1500  # more than the 128 tokens that the tokenizer keeps

_loading = threading.Lock()


@dataclass(frozen=True, slots=True)
class Encoded:
    """Unit vectors for a text and for each of its words."""

    vector: Floats
    words: tuple[str, ...]
    word_vectors: Floats

    def features(self) -> dict[str, float]:
        return {f"e{place}": value for place, value in enumerate(self.vector.tolist())}


class _Model:
    def __init__(self, tokenizer: Path, weights: Path) -> None:
        self.tokenizer = Tokenizer.from_file(str(tokenizer)).compile()
        self.pieces = {number: piece for piece, number in self.tokenizer.get_vocab().items()}
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # inputs are too short to gain from more
        options.log_severity_level = 3
        self.session = onnxruntime.InferenceSession(str(weights), options, providers=["CPUExecutionProvider"])

    def encode(self, text: str) -> Encoded:
        # One text a run: the quantised model scales by the whole batch, so neighbours would change a vector.
        numbers = self.tokenizer.encode(text, padding=None, encode_special_tokens=True).ids
        ids = np.array([numbers], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        tokens = self.session.run(None, inputs)[0][0]
        pieces = [self.pieces[number] for number in numbers[1:-1]]
        starts = [place for place, piece in enumerate(pieces) if not piece.startswith("##")]
        words = tuple(" ".join(pieces).replace(" ##", "").split())
        return Encoded(_unit(tokens.mean(axis=0)), words, _unit(np.add.reduceat(tokens[1:-1], np.array(starts, int))))


def _unit(vectors: Floats) -> Floats:
    scaled: Floats = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
    return scaled


class _NoProgressBar(tqdm):
    def __init__(self, *args: object, **options: object) -> None:
        super().__init__(*args, **{**options, "disable": True})  # type: ignore[no-untyped-call]


def _from_hub(name: str) -> Path:
    cached = try_to_load_from_cache(REPOSITORY, name, revision=REVISION)
    if isinstance(cached, str):
        return Path(cached)
    return Path(hf_hub_download(REPOSITORY, name, revision=REVISION, tqdm_class=_NoProgressBar))


@cache
def _load(folder: str | None) -> _Model:
    try:
        return _Model(*(Path(folder).expanduser() / name if folder else _from_hub(name) for name in FILES))
    except Exception as error:  # the hub client, tokenizers and onnxruntime share no error class
        files = " and ".join(FILES)
        if folder:
            advice = f"{FOLDER_VARIABLE} is {folder}, which must hold {files} from {REPOSITORY}"
        else:
            advice = (
                f"Allow one download (23 MB) of {REPOSITORY} from huggingface.co, "
                f"or copy its {files} into a folder and set {FOLDER_VARIABLE} to that folder"
            )
        raise MonitorError(f"The local judge's model cannot be loaded. {advice}. Cause: {error}") from error


def load_model() -> _Model:
    """Load the model once a process, downloading it if need be. Raises MonitorError."""
    with _loading:
        return _load(os.environ.get(FOLDER_VARIABLE))


@lru_cache(maxsize=512)  # checks share texts, and traces share documents
def _encode(text: str) -> Encoded:
    return load_model().encode(text.encode(errors="replace").decode())  # the tokenizer refuses lone surrogates


def encode(text: str) -> Encoded:
    return _encode(text[:MOST_CHARACTERS])


def embed(texts: Iterable[str]) -> Floats:
    """One unit vector a text, from its first 128 tokens. A dot product of two is their cosine similarity."""
    return np.array([encode(text).vector for text in texts], dtype=np.float32).reshape(-1, DIMENSIONS)
