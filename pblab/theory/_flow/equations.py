"""The flow's equations, for several replicas at once. docs/flow.md has them in words.

In group g a unit is Σ multiples·(a fixed vector's piece there) + a rest. The steps add only such pieces and noise, so
the multiples and the rests' overlaps have closed equations, and a small rest keeps its digits. V is the covariance over
runs of the units' overlaps with the basis of the centres.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pblab._core.problem import bias_length
from pblab._core.validation import Floats
from pblab._rule.setup import LearningSetup
from pblab._sources.teacher_model import problem_of
from pblab.theory._flow.averages import Averages, Code
from pblab.theory._flow.ensemble import Member
from pblab.theory._flow.packing import Packing, stacked
from pblab.theory._flow.panels import quadrature_for
from pblab.theory._flow.remedies import Maps

_RIDGE = 1e-14  # of a field's variance, so that a singular covariance has a root
_FIRST_Q = 1e-3  # of one example's η²/N, which stands in for a start at Q = 0
_TINY = 1e-290


class Equations:
    """A state is [..., replicas, size].

    Attributes:
        shares: Of the clusters.
        centres: Their coordinates in the basis, for each replica.
        rough_averages: Without refinement, for the Jacobian.
        pushes: For each cluster, how a unit's overlaps with the basis move with δ.
    """

    def __init__(
        self,
        setup: LearningSetup,
        code: Code,
        members: Sequence[Member],
        maps: Sequence[Maps],
        variants: list[int],
        shares: Floats,
        refinement: int,
    ) -> None:
        problem = problem_of(setup.source)
        self.setup = setup
        self.K, self.M = K, M = setup.K, setup.M
        self.shares = torch.from_numpy(shares)
        self.centres = stacked([each.centres for each in members])
        self.variances = stacked([each.variances for each in members])
        self.overlaps = stacked([each.overlaps for each in members])
        self._gains, self._along, scales = (
            stacked([getattr(each, name) for each in maps]) for name in ("gains", "along", "scales")
        )
        self._to_student = torch.where(scales != 0, scales**-2, 0)
        self._heat = stacked([each.traces for each in members]) * self._gains**2
        self._drift = problem.drift if setup.source.drift else 0.0
        self.noise_variance = self._heat[0].sum()
        whole = self.overlaps.sum(1)
        self.bias = bias_length(problem) * torch.eye(1, self.centres.shape[2], dtype=torch.float64)[0]
        self.teachers_means = self.centres @ whole[:, M:, :M]
        self.teachers_covariance = (self.variances[..., None, None] * self.overlaps[..., :M, :M]).sum(1)
        roots = torch.linalg.cholesky(
            self.teachers_covariance + _RIDGE * self.teachers_covariance.diagonal(0, 1, 2).diag_embed()
        )
        self._whitening = torch.linalg.inv(roots).mT
        self._cosines = whole[:, :M, M:]
        self.teachers_roots = roots
        self.lambda2 = self._cosines @ self.bias
        self.field_variance = (self._heat[0] / self._gains[0].clamp(min=_TINY)).sum()
        self._prepare_basis()

        law = (setup, self.teachers_means.numpy(), roots.numpy(), np.array(variants))
        self.averages = Averages(setup, code, quadrature_for(setup)(*law, refinement), self.lambda2)
        self.rough_averages = (
            Averages(setup, code, quadrature_for(setup)(*law, 0), self.lambda2) if refinement else self.averages
        )
        _, groups, fixed, _ = self.overlaps.shape
        memory = [
            each.initial
            for each, size in zip(code.rule.numbers, self.averages.memory_sizes, strict=True)
            for _ in range(size)
        ]
        self.state = Packing(
            multiples=(groups, K, fixed),
            rest=(groups, K, K),
            V=((fixed - M) * K,) * 2,
            memory=(len(memory),),
            losses=(),
        )
        first = {name: stacked([getattr(each, name) for each in members]) for name in ("multiples", "rest", "scatter")}
        scales = scales[..., None, None]
        first = {"multiples": scales * first["multiples"], "rest": scales**2 * first["rest"], "V": first["scatter"]}
        self.first = self.state.pack(
            whole.shape[:1], first | {"memory": whole.new_tensor(memory), "losses": whole.new_zeros(())}
        )
        starts_at_zero = self.order_parameters(self.first)[0].diagonal(0, 1, 2) == 0
        self._least_Q = starts_at_zero * _FIRST_Q * setup.eta.at(np.zeros(1)).item() ** 2 / setup.N + _TINY

    def order_parameters(self, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The means of Q, R and S."""
        state = self.state.unpack(y)
        with_fixed, among_units = self._in_groups(state)
        whole = with_fixed.sum(-3)
        return (
            among_units.sum(-3) + self._V(state).diagonal(0, -4, -2).sum(-1),
            whole[..., : self.M],
            whole[..., self.M :] @ self.bias,
        )

    def moments(self, y: Tensor) -> Tensor:
        """As `Averages` takes them."""
        M = self.M
        state = self.state.unpack(y)
        with_fixed, among_units = self._in_groups(state)
        whole = with_fixed.sum(-3)
        variances = self.variances[..., None, None]
        along = (variances * with_fixed[..., :M]).sum(-3) @ self._whitening
        covariance = (variances * among_units).sum(-3)
        V = self._V(state)
        scatter = torch.einsum("...bikjl,bcij->...bckl", V, self._centres_squared)
        ridge = (_RIDGE * covariance.diagonal(0, -2, -1) + self._least_Q).diag_embed()
        across = _root((covariance - along @ along.mT + ridge)[..., None, :, :] + scatter)
        Q = (self._to_student[..., None] * among_units.diagonal(0, -2, -1)).sum(-2) + V.diagonal(0, -4, -2).sum(
            -1
        ).diagonal(0, -2, -1)
        R = whole[..., 0, 0]
        theta = torch.atan2((Q[..., 0] * (1 + _RIDGE) - R * R).abs().clamp(min=_TINY).sqrt(), R)
        of_replicas = {"along": along, "J": (Q.abs() + self._least_Q).sqrt(), "theta": theta, "memory": state["memory"]}
        parts = {name: values.unsqueeze(y.ndim - 1) for name, values in of_replicas.items()}
        mean = self.centres @ whole[..., M:].mT
        return self.averages.moments.pack(mean.shape[:-1], parts | {"mean": mean, "across": across})

    def slope(self, t: float, y: Tensor) -> Tensor:
        return self.slope_with(self.averages(self.moments(y), t), y, self.averages.code.eta(t))

    def slope_with(self, results: Tensor, y: Tensor, eta: Tensor) -> Tensor:
        """With the averages given, it is linear in the state."""
        M = self.M
        state = self.state.unpack(y)
        multiples, rest = state["multiples"], state["rest"]
        found = self.averages.results.unpack(results * self.shares[:, None])
        G = found["G"].sum(-3)[..., None, :, :] * self.variances[..., None, None]
        pull = (found["delta"].mT @ self.centres)[..., None, :, :].expand(*G.shape[:-1], -1)
        mean_step = G[..., M:] @ multiples + torch.cat([G[..., :M], pull], -1)  # ⟨δξ⟩ in each group
        gains = self._gains[..., None, None]
        removed = (mean_step * self._with_v[..., None, :]).sum((-3, -1))
        d_multiples = eta * (gains * mean_step - removed[..., None, :, None] * self._v[..., None, :])
        pulled = eta * gains * G[..., M:] @ rest
        d_rest = pulled + pulled.mT + eta**2 * self._heat[..., None, None] * found["H"].sum(-3)[..., None, :, :]
        d_V = self._scatters_slope(found, state["V"], eta)
        if decay := self.setup.weight_decay:
            d_multiples = d_multiples - eta * decay * multiples
            d_rest = d_rest - 2 * eta * decay * rest
            d_V = d_V - 2 * eta * decay * state["V"]
        if self._drift:  # what a unit had of a teacher, beside the bias, passes into its rest
            lost = multiples[..., :M]
            d_multiples = d_multiples + self._drift * torch.cat([-lost, lost @ self._cosines[:, None]], -1)
            d_rest = (
                d_rest + 2 * self._drift * lost @ self.overlaps[..., :M, :M].diagonal(0, -2, -1).diag_embed() @ lost.mT
            )
        slopes = {
            "multiples": d_multiples,
            "rest": d_rest,
            "V": d_V,
            "memory": found["change"].sum(-2),
            "losses": found["loss"].sum(-1),
        }
        return self.state.pack(y.shape[:-1], slopes)

    def _scatters_slope(self, found: dict[str, Tensor], V: Tensor, eta: Tensor) -> Tensor:
        L = eta * torch.einsum("bcij,...bckl->...bikjl", self._feedback, found["G"][..., self.M :]).reshape(V.shape)
        kicks = torch.einsum("bcij,...bckl->...bikjl", self._kicks, found["H"]).reshape(V.shape)
        mean_kick = (self.pushes.mT @ found["delta"]).flatten(-2)
        moved = L @ V
        noise = eta**2 * (kicks - mean_kick[..., None] * mean_kick[..., None, :])
        return moved + moved.mT + (noise + (self.setup.batch_size - 1) * moved @ L.mT) / self.setup.N

    def _prepare_basis(self) -> None:
        """What a step does to the overlaps with the basis, through any remedy's maps."""
        M = self.M
        of_basis = self.overlaps[..., M:, M:]
        self._v = torch.nn.functional.pad(self._along[..., None] * (self.shares @ self.centres)[:, None], (M, 0))
        self._with_v = (self.overlaps @ self._v[..., None])[..., 0]
        removed = self._with_v.sum(1)[:, None, M:, None] * self._v[..., None, M:]
        mapped = self._gains[..., None, None] * torch.eye(of_basis.shape[2]) - removed
        self.pushes = self.centres @ (mapped @ of_basis).sum(1).mT
        spread = (self.variances[..., None, None] * mapped @ of_basis @ mapped.mT).sum(1)
        self._centres_squared = self.centres[..., None] * self.centres[..., None, :]
        in_bulk = (self.variances[..., None, None] * mapped @ of_basis).sum(1)
        self._feedback = self.pushes[..., None] * self.centres[..., None, :] + in_bulk[:, None]
        self._kicks = self.pushes[..., None] * self.pushes[..., None, :] + spread[:, None]

    def _in_groups(self, state: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The units' overlaps with the fixed vectors, and among themselves."""
        with_fixed = state["multiples"] @ self.overlaps
        return with_fixed, with_fixed @ state["multiples"].mT + state["rest"]

    def _V(self, state: dict[str, Tensor]) -> Tensor:
        return state["V"].reshape(*state["V"].shape[:-2], *(self.centres.shape[2], self.K) * 2)


def _root(covariance: Tensor) -> Tensor:
    """A lower triangle. A trial step may leave the covariance slightly indefinite."""
    if covariance.shape[-1] == 1:
        return covariance.abs().sqrt()
    covariance = (covariance + covariance.mT) / 2
    sizes = torch.linalg.eigvalsh(covariance.detach().nan_to_num(0, 0, 0))
    shift = _RIDGE * sizes[..., -1].abs() - 2 * sizes[..., 0].clamp(max=0)
    root: Tensor = torch.linalg.cholesky_ex(covariance + shift[..., None, None] * torch.eye(sizes.shape[-1])).L
    return root
