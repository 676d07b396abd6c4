"""SGD, Adam and AdamW, as PyTorch's update functions.

Its optimiser classes would add a fifth to a small step, and their imports two seconds to a run.
"""

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from clbench.api.network import Network
from clbench.api.training import Training


class Optimizer:
    def __init__(self, network: Network, parameters: list[Tensor], options: Training) -> None:
        self.options = options
        self.state: dict[Tensor, dict[str, Tensor]] = {parameter: {} for parameter in parameters}
        for name, parameter in network.named_parameters() if options.carry_optimizer else ():
            if parameter in self.state:
                self.state[parameter] = network.optimizer_state.setdefault(name, {})

    def clear_gradients(self) -> None:
        for parameter in self.state:
            parameter.grad = None

    def step(self, lr: float) -> None:
        """Update each parameter that has a gradient."""
        parameters = [parameter for parameter in self.state if parameter.grad is not None]
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        if parameters:
            with torch.no_grad():
                update = self._sgd if self.options.optimizer == "sgd" else self._adam
                update(parameters, gradients, lr)

    def _sgd(self, parameters: list[Tensor], gradients: list[Tensor], lr: float) -> None:
        momentum, decay = self.options.momentum, self.options.weight_decay
        if not (momentum or decay):
            torch._foreach_add_(parameters, gradients, alpha=-lr)
            return
        velocities = [self.state[parameter].get("momentum_buffer") for parameter in parameters]
        sgd(
            parameters,
            gradients,
            velocities,
            lr=lr,
            momentum=momentum,
            weight_decay=decay,
            dampening=0,
            nesterov=False,
            maximize=False,
        )
        for parameter, velocity in zip(parameters, velocities, strict=True):
            if velocity is not None:
                self.state[parameter]["momentum_buffer"] = velocity

    def _adam(self, parameters: list[Tensor], gradients: list[Tensor], lr: float) -> None:
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                state["step"] = parameter.new_zeros((), dtype=torch.float32)
                state["exp_avg"] = torch.zeros_like(parameter)
                state["exp_avg_sq"] = torch.zeros_like(parameter)
        adam(
            parameters,
            gradients,
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [],
            [state["step"] for state in states],
            lr=lr,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            weight_decay=self.options.weight_decay,
            decoupled_weight_decay=self.options.optimizer == "adamw",
            amsgrad=False,
            maximize=False,
            fused=True,
        )
