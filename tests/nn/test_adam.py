import torch

from recns.nn.training.adam import BETA2, EPSILON, Adam


def test_adam_matches_torch_optim():
    actual, expected = ([torch.ones(3, 5), torch.ones(2)] for _ in range(2))
    reference = torch.optim.Adam(expected, 0.1, (0.5, BETA2), EPSILON, fused=True)
    adam = Adam([{"params": actual, "lr": 0.1}, {"params": [], "lr": 1}], momentum=0.5)
    for step in range(4):
        for parameter, reference_parameter in list(zip(actual, expected, strict=True))[: step + 1]:
            parameter.grad = reference_parameter.grad = torch.randn_like(parameter)
        adam.step()
        reference.step()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
