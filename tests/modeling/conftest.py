import pytest
import torch

from pipeline_lib.engine.devices import Devices
from tests.tiny_models import save_decoder, save_t5

LLAMA_3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
ARCHITECTURES = {
    "t5": save_t5,
    "gated-t5": lambda folder: save_t5(folder, feed_forward_proj="gated-gelu", tie_word_embeddings=False),
    "llama-2": lambda folder: save_decoder(folder, num_key_value_heads=4),
    "llama-3": lambda folder: save_decoder(folder, rope_parameters=dict(LLAMA_3_ROPE)),
    "mistral": lambda folder: save_decoder(folder, "mistral"),
    "qwen2": lambda folder: save_decoder(folder, "qwen2"),
}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture(scope="session", params=ARCHITECTURES)
def architecture(request, tmp_path_factory):
    return ARCHITECTURES[request.param](tmp_path_factory.mktemp(request.param))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def devices(request):
    return Devices(torch.device(request.param), "fp32")
