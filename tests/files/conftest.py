import pytest

import gaussgm as gm


@pytest.fixture(params=[".json", ".npz"])
def saved(request, tmp_path):
    def saved(model):
        gm.save(model, tmp_path / f"model{request.param}")
        return gm.load(tmp_path / f"model{request.param}")

    return saved
