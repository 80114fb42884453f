"""A randomly initialised sentence encoder, laid out as sentence-transformers saves one."""

import json

import torch
import transformers

from tests.tiny_models import _tokenizer


def save_encoder(folder, model_type="bert", pooling=None, longest=None, prompts=None):
    tokenizer = _tokenizer("<s> $A </s>", pad_token="<pad>")
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 3, "num_attention_heads": 4}
    config = transformers.AutoConfig.for_model(
        model_type, vocab_size=len(tokenizer), max_position_embeddings=66, pad_token_id=0, **sizes
    )
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    files = {
        "1_Pooling/config.json": pooling,
        "sentence_bert_config.json": longest and {"max_seq_length": longest},
        "config_sentence_transformers.json": prompts,
    }
    for name, content in files.items():
        if content:
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(json.dumps(content))
    return folder
