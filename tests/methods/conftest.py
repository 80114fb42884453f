from functools import cache

import pytest
import torch

from tests.methods.courses import Course


@pytest.fixture(scope="session", params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    """A GPU runs the models in bf16."""
    return request.param


@pytest.fixture(scope="session")
def plan(tmp_path_factory, device):
    """Makes a course that has not been trained."""

    def plan(model, method, **config):
        return Course(tmp_path_factory.mktemp("course"), model, method, device=device, **config)

    return plan


@pytest.fixture(scope="session")
def trained(plan):
    """Each model, method and settings is trained once, so tests must leave the course as they find it."""

    @cache
    def trained(model, name, tasks=3, **settings):
        return plan(model, {"name": name, **settings}, tasks=tasks).train()

    return trained


@pytest.fixture
def course(request, trained, tiny_model):
    """Three tasks of the module's `METHOD`."""
    return trained(tiny_model, request.module.METHOD)
