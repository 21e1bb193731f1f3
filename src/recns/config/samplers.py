"""Settings of each sampler."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from recns.config.base import BaseConfig, Count, Fraction


class Uniform(BaseConfig):
    name: Literal["uniform"] = "uniform"
    negatives: Count = 1
    """Negatives per positive."""


class Shares(BaseConfig):
    """The relative sampling weight of each region."""

    adjacent: NonNegativeFloat = 0
    intermediate: NonNegativeFloat = 1
    distant: NonNegativeFloat = 0
    catalogue: NonNegativeFloat = 0
    """All items that are not positives of the user, in any region."""

    @model_validator(mode="after")
    def _check_positive_sum(self) -> Self:
        if not any(self.model_dump().values()):
            raise ValueError("at least one share must be above 0")
        return self


class RecNS(BaseConfig):
    name: Literal["recns"] = "recns"
    negatives: Count = 15
    """k: negatives per positive."""
    candidates: Count = 20
    """M: items drawn from the regions, from which the negatives are chosen."""
    hops: Literal[3, 5, 7] = 3
    """The distance of the intermediate region."""
    shares: Shares = Shares()
    bound: Annotated[float, Field(gt=0, le=1)] = 1
    """The maximum fraction of the catalog that an intermediate region keeps, by path score."""
    selection: Literal["assisted", "weighted", "band", "off"] = "assisted"
    """How negatives are selected. "weighted" weights all draws by their assisted probability."""
    assistance: Fraction = 1
    """Interpolates the weights of weighted selection from uniform (0) to assisted (1)."""
    alpha: Fraction | Literal["random"] = 0.5
    """The weight of the user, against the positive item, in assisted selection."""
    band: tuple[Fraction, Fraction] = (0.1, 0.2)
    """The rank range, in fractions of the candidates, from which band selection draws."""
    pseudo_positives: NonNegativeFloat = 0
    """The loss weight of a candidate ranked above the band, treated as a positive."""
    exposure: bool = True
    """Whether the user's hardest impression is merged into each negative."""
    beta: Literal["candidates", "all"] = "candidates"
    """Which impressions beta counts."""
    merge: Literal["each", "mean"] = "each"
    """Whether the loss sees each of the k negatives, or their mean."""
    weak_positives: NonNegativeFloat = 0
    """The loss weight of one of the user's impressions, treated as a positive."""
    weak_margin: NonNegativeFloat = 0
    """The amount by which the margin of that impression is lower than a positive's."""
    refill_every: PositiveInt = 1
    """Epochs between refills of the region pools."""

    def find_unused_settings(self) -> dict[str, str]:
        """Return the settings that have no effect, each with the condition that it requires."""
        selection, shares = self.selection, self.shares
        uses_alpha = selection == "assisted" or (selection == "weighted" and self.assistance > 0)
        uses_regions = any((shares.adjacent, shares.intermediate, shares.distant))
        conditions = {
            "candidates": (selection in ("assisted", "band"), "selection = 'assisted' or 'band'"),
            "alpha": (uses_alpha, "selection = 'weighted' or 'assisted'"),
            "assistance": (selection == "weighted", "selection = 'weighted'"),
            "band": (selection == "band", "selection = 'band'"),
            "beta": (self.exposure, "exposure = true"),
            "weak_margin": (self.weak_positives > 0, "weak_positives above 0"),
            "bound": (shares.intermediate > 0, "shares.intermediate above 0"),
            "hops": (uses_regions, "shares with a region in them"),
            "refill_every": (uses_regions, "shares with a region in them"),
        }
        return {name: condition for name, (is_met, condition) in conditions.items() if not is_met}

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.band[0] >= self.band[1]:
            raise ValueError(f"band must be increasing, not {self.band}")
        if self.bound < 1 and self.hops != 3:
            raise ValueError("bound ranks items by their 3-hop paths, so it needs hops = 3")
        if self.pseudo_positives and (self.selection != "band" or not self.band[0]):
            raise ValueError("pseudo_positives needs selection = 'band' and band[0] above 0")
        return self


class Popularity(BaseConfig):
    name: Literal["popularity"] = "popularity"
    negatives: Count = 1
    """Negatives per positive."""
    power: Annotated[float, Field(ge=0, le=2)] = 0.75
    """Items are drawn in proportion to their positive count raised to this power."""


class Exposure(BaseConfig):
    name: Literal["exposure"] = "exposure"
    negatives: Count = 1
    """Negatives per positive."""


class DNS(BaseConfig):
    name: Literal["dns"] = "dns"
    negatives: Count = 1
    """m: how many of the hardest candidates are kept."""
    candidates: Count = 16
    """n: uniform candidates per positive."""

    @model_validator(mode="after")
    def _check_candidate_count(self) -> Self:
        if self.negatives > self.candidates:
            raise ValueError("negatives cannot exceed candidates")
        return self


class MixGCF(BaseConfig):
    name: Literal["mixgcf"] = "mixgcf"
    candidates: Count = 16
    """Uniform candidates per positive."""


class AHNS(BaseConfig):
    name: Literal["ahns"] = "ahns"
    candidates: Count = 16
    """Uniform candidates per positive."""
    alpha: float = 1
    """Added to the positive's score."""
    beta: float = 0.1
    """Scales the target score."""
    power: Annotated[float, Field(le=-1)] = -2
    """p: how fast the target falls as the positive's score grows."""


class MCNS(BaseConfig):
    name: Literal["mcns"] = "mcns"
    steps: Count = 10
    """Metropolis-Hastings steps for each negative."""
    power: Annotated[float, Field(gt=0, le=1)] = 0.25
    """The target gives an item the weight sigmoid(score) ^ power."""


class Custom(BaseConfig):
    """The placeholder for a sampler that was passed as an object."""

    name: Literal["custom"] = "custom"


AnySampler = Annotated[
    RecNS | Uniform | Popularity | Exposure | DNS | MixGCF | AHNS | MCNS | Custom,
    Field(discriminator="name"),
]
