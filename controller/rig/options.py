"""The [learning] table of a rig file."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from qloop.drivers.section import Section

Rule = Literal["q", "double", "speedy", "watkins", "sarsa", "expected-sarsa"]
StepSize = Literal["rescaled", "1/n", "polynomial", "constant"]
Exploration = Literal["epsilon-greedy", "softmax"]


class UpdateOptions(Section):
    """The choices within model-free Q-learning, for the `online` method and the simulated solvers alike."""

    rule: Rule = "q"
    trace: float | None = Field(None, ge=0, le=1)  # Watkins's λ
    step_size: StepSize | None = None
    step_parameter: float | None = Field(None, gt=0, le=1)
    exploration: Exploration = "epsilon-greedy"
    epsilon: float | None = Field(None, ge=0, le=1)  # by default it falls as a state is visited
    temperature: PositiveFloat | None = None

    @model_validator(mode="after")
    def _all_used(self) -> Self:
        if self.trace is not None and self.rule != "watkins":
            raise ValueError('trace is the λ of rule = "watkins"; set that rule, or remove it')
        if self.temperature is not None and (self.exploration != "softmax" or self.epsilon is not None):
            raise ValueError('temperature needs exploration = "softmax" and no epsilon')
        if self.step_parameter is not None and self.step_size in (None, "1/n"):
            raise ValueError('step_parameter needs step_size = "rescaled", "polynomial" or "constant"')
        return self

    def schedule(self, discount: float) -> tuple[StepSize, float]:
        """The step size and its parameter, with defaults filled in."""
        kind = self.step_size or ("1/n" if self.rule == "speedy" else "rescaled")
        # With this rescaling the error of the first guess fades as 1/n; with 1/n itself, as 1/n^(1 − discount).
        usual = {"rescaled": 1 - discount, "1/n": 1.0, "polynomial": 0.6, "constant": 0.1}
        return kind, self.step_parameter or usual[kind]

    def step_converges(self, discount: float) -> bool:
        """Whether the step sizes sum to infinity while their squares do not."""
        kind, parameter = self.schedule(discount)
        return kind != "constant" and (kind != "polynomial" or parameter > 0.5)

    def step_note(self, discount: float) -> str:
        kind, parameter = self.schedule(discount)
        formula = {
            "rescaled": f"1/(1 + {parameter:.3g} (n − 1))",
            "1/n": "1/n",
            "polynomial": f"1/n^{parameter:.3g}",
            "constant": f"{parameter:.3g}",
        }[kind]
        if self.step_converges(discount):
            return f"Step size: {formula}, which meets the conditions for convergence."
        return (
            f"Step size: {formula}, which does not meet the conditions for convergence: its squares have no finite sum."
        )


class LearningOptions(UpdateOptions):
    method: Literal["auto", "online", "replay", "twin"] = "auto"
    discount: float | None = Field(None, ge=0, lt=1)
    band: PositiveFloat | None = None  # how far past its setpoints learning may take a tracked sensor, in its unit

    @model_validator(mode="before")
    @classmethod
    def _online_only(cls, table: Any) -> Any:
        """Whoever chooses an update rule, a step size or a way to explore gets the method that has them."""
        fields = UpdateOptions.model_fields
        chosen = [
            key for key in fields if isinstance(table, dict) and table.get(key) not in (None, fields[key].default)
        ]
        if chosen and table.get("method") in ("replay", "twin"):
            raise ValueError(f'{chosen[0]} belongs to method = "online"; choose that method, or remove it')
        return table | {"method": "online"} if chosen and table.get("method", "auto") == "auto" else table
