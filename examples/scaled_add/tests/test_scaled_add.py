import pytest
import torch
from scaled_add import scaled_add


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    return request.param


@pytest.mark.parametrize("shape", [(0,), (1,), (257,), (64, 1025)])
def test_matches_torch(device, shape):
    x, y = torch.randn(shape, device=device), torch.randn(shape, device=device)
    torch.testing.assert_close(scaled_add(x, y, 2.5), torch.add(x, y, alpha=2.5))


def test_takes_strided_inputs(device):
    x, y = torch.randn(8, 8, device=device).t(), torch.randn(8, 16, device=device)[:, ::2]
    torch.testing.assert_close(scaled_add(x, y), x + y)


def test_refuses_different_shapes(device):
    with pytest.raises(RuntimeError, match="same shape"):
        scaled_add(torch.ones(2, device=device), torch.ones(3, device=device))
