"""Every host, with settings that keep it quick on a tiny model."""

from pipeline_lib.spec.registry import registry

HOSTS = [name for name, method in registry().items() if not method.is_modifier]
_SMALL = {"prompt_tokens": 4, "pseudo_attempts": 2, "pseudo_tokens": 16, "pseudo_least": 1, "generator_steps": 1}
_SMALL |= {"random_features": 256}


def small(name):
    return {"name": name} | {
        key: value for key, value in _SMALL.items() if key in registry()[name].Settings.model_fields
    }
